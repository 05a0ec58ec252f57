package nbs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"example.com/nbspd/feed"
)

// A record of the infeed fifo is a 4-byte length, that many bytes of text, and
// a line feed. The text is
//
//	seq type category code channel fname fpath
const (
	lengthSize = 4
	minRecord  = lengthSize + len("0 0 0 0 0 a b\n")
	// maxRecord is what Linux writes to a pipe in one piece.
	maxRecord = 4096
)

// ErrBadRecord marks input that a RecordReader has passed over.
var ErrBadRecord = errors.New("bad record")

// ParseFields returns the notice that the seven fields of a record describe.
func ParseFields(fields []string) (Notice, error) {
	if len(fields) != 7 {
		return Notice{}, fmt.Errorf("got %d fields, need 7: seq type cat code channel fname fpath", len(fields))
	}
	seq, err := strconv.ParseUint(fields[0], 10, 32)
	if err != nil {
		return Notice{}, fmt.Errorf("seq is %q: give a number from 0 to 4294967295", fields[0])
	}
	n := Notice{SBN: feed.SBN{Number: uint32(seq)}, FName: fields[5], Path: fields[6]}
	names := [...]string{"type", "cat", "code", "channel"}
	for i, small := range [...]*uint8{&n.SBN.Type, &n.SBN.Category, &n.SBN.Code, &n.SBN.Channel} {
		// A filter may pass on the signed bytes of its own input.
		v, err := strconv.Atoi(fields[1+i])
		if err != nil || v < -128 || v > 255 {
			return Notice{}, fmt.Errorf("%s is %q: give a number from 0 to 255", names[i], fields[1+i])
		}
		*small = uint8(v)
	}
	for _, text := range fields[5:] {
		if text == "" || strings.ContainsAny(text, " \n\x00") {
			return Notice{}, fmt.Errorf("%q: fname and fpath must each be one word", text)
		}
	}
	if len(n.FName) > feed.MaxText || len(n.AppendRecord(nil)) > maxRecord {
		return Notice{}, fmt.Errorf("fname may have %d bytes, and the whole record %d: use shorter names", feed.MaxText, maxRecord)
	}
	return n, nil
}

// AppendRecord adds the record for the infeed fifo.
func (n Notice) AppendRecord(dst []byte) []byte {
	text := fmt.Sprintf("%d %d %d %d %d %s %s", n.SBN.Number,
		n.SBN.Type, n.SBN.Category, n.SBN.Code, n.SBN.Channel, n.FName, n.Path)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(text)))
	return append(append(dst, text...), '\n')
}

// A RecordReader reads the infeed fifo. A record starts with two NULs and its
// text has none, so the reader finds the next one after any damage, a writer
// that died half-way included.
type RecordReader struct {
	in *bufio.Reader
	// astray is set from the start of damage to the next well-framed record,
	// so that one stretch of it gives one error.
	astray bool
}

// NewRecordReader returns a RecordReader that does its own buffering.
func NewRecordReader(r io.Reader) *RecordReader {
	return &RecordReader{in: bufio.NewReaderSize(r, 16*maxRecord)}
}

// Ready reports whether a whole record can be had without waiting.
func (r *RecordReader) Ready() bool {
	size, _ := frame(r.buffered())
	return size > 0
}

// Read returns the next record. After an ErrBadRecord, reading can go on.
func (r *RecordReader) Read() (Notice, error) {
	for {
		data := r.buffered()
		size, possible := frame(data)
		switch {
		case size > 0:
			r.astray = false
			_, _ = r.in.Discard(size) // it is buffered
			return parseRecord(data[:size])
		case possible:
			if _, err := r.in.Peek(len(data) + 1); err != nil {
				return Notice{}, err
			}
		default:
			junk, _, _ := bytes.Cut(data[1:], []byte{0})
			_, _ = r.in.Discard(1 + len(junk))
			if !r.astray {
				r.astray = true
				return Notice{}, fmt.Errorf("%w: the length does not fit the text at %.60q", ErrBadRecord, data)
			}
		}
	}
}

func (r *RecordReader) buffered() []byte {
	data, _ := r.in.Peek(r.in.Buffered())
	return data
}

// frame returns the size of the record that data starts with or, failing that,
// whether more data could complete one.
func frame(data []byte) (size int, possible bool) {
	if len(data) < lengthSize {
		return 0, true
	}
	claimed := int64(binary.BigEndian.Uint32(data)) + lengthSize + 1
	if claimed < int64(minRecord) || claimed > maxRecord {
		return 0, false
	}
	size = int(claimed)
	text := data[lengthSize:min(size, len(data))]
	end := bytes.IndexAny(text, "\n\x00")
	if end < 0 {
		return 0, len(data) < size
	}
	if lengthSize+end+1 != size || text[end] != '\n' {
		return 0, false
	}
	return size, true
}

func parseRecord(record []byte) (Notice, error) {
	text := strings.TrimSpace(string(record[lengthSize:]))
	n, err := ParseFields(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' }))
	if err != nil {
		return Notice{}, fmt.Errorf("%w %.200q: %w", ErrBadRecord, text, err)
	}
	return n, nil
}
