// Package nbs reads and writes Nbsp's formats: NBS1 (whole files), NBS2 (their
// paths), the line that a filter reads and the record of the infeed fifo.
//
// Integers are big-endian. Every NBS1 and NBS2 packet starts with an envelope:
//
//	0  4  protocol, 1 or 2
//	4  4  length of the payload
//	8  4  sum of the payload's bytes
//
// and every payload with the broadcast's numbers:
//
//	0  4  product sequence number
//	4  4  type, category, code and channel, a byte each
package nbs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"example.com/nbspd/feed"
)

// A Protocol is one of Nbsp's two streams. Its number is the one in the
// envelope and in masterservers.
type Protocol uint32

// The protocols.
const (
	NBS1 Protocol = 1
	NBS2 Protocol = 2
)

// Hello returns all that a client ever sends.
func (p Protocol) Hello() string { return fmt.Sprintf("NBS%d", uint32(p)) }

func (p Protocol) String() string { return fmt.Sprintf("nbs%d", uint32(p)) }

const (
	envelopeSize = 12
	numbersSize  = 8
	maxPayload   = blockHeaderSize + BlockSize
)

// ErrCorrupt marks a packet after which the stream cannot be trusted.
var ErrCorrupt = errors.New("corrupt packet")

// appendStart adds room for an envelope, and the numbers that begin a payload.
func appendStart(dst []byte, n feed.SBN) []byte {
	dst = append(dst, make([]byte, envelopeSize)...)
	dst = binary.BigEndian.AppendUint32(dst, n.Number)
	return append(dst, n.Type, n.Category, n.Code, n.Channel)
}

// seal fills in the envelope of a packet whose payload goes on with data of a size and a Sum.
func seal(packet []byte, protocol Protocol, size int, sum uint32) {
	head := packet[envelopeSize:]
	binary.BigEndian.PutUint32(packet, uint32(protocol))
	binary.BigEndian.PutUint32(packet[4:], uint32(len(head)+size))
	binary.BigEndian.PutUint32(packet[8:], Sum(head)+sum)
}

func parseNumbers(payload []byte) feed.SBN {
	return feed.SBN{
		Number: binary.BigEndian.Uint32(payload),
		Type:   payload[4], Category: payload[5], Code: payload[6], Channel: payload[7],
	}
}

// appendPadded adds text and then NULs, width bytes in all.
func appendPadded(dst []byte, text string, width int) []byte {
	return append(append(dst, text...), make([]byte, width-len(text))...)
}

func unpad(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}

// A Reader takes a stream apart into packets.
type Reader struct {
	in *bufio.Reader
}

// NewReader returns a Reader that does its own buffering.
func NewReader(r io.Reader) *Reader {
	return &Reader{bufio.NewReaderSize(r, 4*BlockSize)}
}

// Ready reports whether a whole packet can be had without waiting.
func (r *Reader) Ready() bool {
	if r.in.Buffered() < envelopeSize {
		return false
	}
	envelope, _ := r.in.Peek(envelopeSize)
	return uint32(r.in.Buffered()-envelopeSize) >= binary.BigEndian.Uint32(envelope[4:])
}

// payload returns the next packet's payload, which is valid until the next
// call. After an error of the underlying reader, nothing has been consumed.
func (r *Reader) payload(want Protocol, least int) ([]byte, error) {
	envelope, err := r.peek(envelopeSize)
	if err != nil {
		return nil, err
	}
	if got := Protocol(binary.BigEndian.Uint32(envelope)); got != want {
		return nil, fmt.Errorf("%w: it starts with %q, which is not %s", ErrCorrupt, envelope[:4], want.Hello())
	}
	size := binary.BigEndian.Uint32(envelope[4:])
	if size < uint32(least) || size > maxPayload {
		return nil, fmt.Errorf("%w: a payload of %d bytes", ErrCorrupt, size)
	}
	packet, err := r.peek(envelopeSize + int(size))
	if err != nil {
		return nil, err
	}
	if Sum(packet[envelopeSize:]) != binary.BigEndian.Uint32(packet[8:]) {
		return nil, fmt.Errorf("%w: wrong checksum", ErrCorrupt)
	}
	_, err = r.in.Discard(len(packet))
	return packet[envelopeSize:], err
}

func (r *Reader) peek(n int) ([]byte, error) {
	b, err := r.in.Peek(n)
	if errors.Is(err, io.EOF) && len(b) > 0 {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}
