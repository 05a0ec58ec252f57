package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// docs/formats.md gives the bytes of these files.
const (
	segmentExt   = ".seg"
	segmentMagic = "NBSPSEG"
	segmentHead  = 32
	draftExt     = ".new" // added to the name of a segment that a split has not finished

	indexExt   = ".idx"
	indexMagic = "NBSPIDX\x01"
)

var (
	be = binary.BigEndian

	errBadFile = errors.New("its header or checksum is wrong")
	errNewer   = errors.New("it was written by a newer release; upgrade this node")
)

func segmentPath(dir string, base uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", base, segmentExt))
}

func segmentBase(name string) (uint64, bool) {
	digits, ok := strings.CutSuffix(name, segmentExt)
	base, err := strconv.ParseUint(digits, 10, 64)
	return base, ok && err == nil && base > 0
}

func indexPath(segment string) string { return strings.TrimSuffix(segment, segmentExt) + indexExt }

func withChecksum(b []byte) []byte { return be.AppendUint32(b, crc32.ChecksumIEEE(b)) }

func withoutChecksum(b []byte) ([]byte, bool) {
	n := len(b) - 4
	if n < 0 {
		return nil, false
	}
	return b[:n], be.Uint32(b[n:]) == crc32.ChecksumIEEE(b[:n])
}

// encodeHead returns the start of a segment whose first record will be at first.
func encodeHead(first feed.Position) []byte {
	b := be.AppendUint64(append([]byte(segmentMagic), wire.Version), uint64(first.Spool))
	return withChecksum(be.AppendUint64(be.AppendUint32(b, first.Epoch), first.Seq))
}

func decodeHead(b []byte) (feed.Position, error) {
	b, ok := withoutChecksum(b)
	if !ok || len(b) != segmentHead-4 || string(b[:7]) != segmentMagic {
		return feed.Position{}, errBadFile
	}
	if b[7] != wire.Version {
		return feed.Position{}, errNewer
	}
	return feed.Position{Spool: feed.SpoolID(be.Uint64(b[8:])), Epoch: be.Uint32(b[16:]), Seq: be.Uint64(b[20:])}, nil
}

// An index saves reading a finished segment at start-up. It is only a cache:
// one that is missing or damaged is made again from the segment.
type indexHead struct {
	Epoch       uint32
	Base        uint64
	Summary     summary
	Marks, Keys uint32
}

const keyChangeSize = 25

func encodeIndex(g *segment, keys []keyChange) []byte {
	head := indexHead{g.epoch, g.base, g.summary, uint32(len(g.marks)), uint32(len(keys))}
	b := append(make([]byte, 0, 128+24*len(g.marks)+keyChangeSize*len(keys)), indexMagic...)
	b, _ = binary.Append(b, be, head) // both have a fixed size, so cannot fail
	b, _ = binary.Append(b, be, g.marks)
	for _, k := range keys {
		b = be.AppendUint64(be.AppendUint64(b, k.key.Hi), k.key.Lo)
		b = append(be.AppendUint64(b, k.seq), byte(k.event))
	}
	return withChecksum(b)
}

// decodeIndex fills in g, if b is its index.
func decodeIndex(g *segment, b []byte) error {
	b, intact := withoutChecksum(b)
	b, ours := bytes.CutPrefix(b, []byte(indexMagic))
	var head indexHead
	n, err := binary.Decode(b, be, &head)
	if !intact || !ours || err != nil || head.Epoch != g.epoch || head.Base != g.base ||
		len(b)-n != int(head.Marks)*binary.Size(mark{})+int(head.Keys)*keyChangeSize {
		return errBadFile
	}
	g.summary, g.marks, g.keys = head.Summary, make([]mark, head.Marks), make([]keyChange, head.Keys)
	m, _ := binary.Decode(b[n:], be, g.marks) // the length has been checked
	b = b[n+m:]
	for i := range g.keys {
		g.keys[i] = keyChange{keyHash{Hi: be.Uint64(b), Lo: be.Uint64(b[8:])}, be.Uint64(b[16:]), feed.Event(b[24])}
		b = b[keyChangeSize:]
	}
	return nil
}

func readIndex(g *segment, segment string) error {
	b, err := os.ReadFile(indexPath(segment))
	if err != nil {
		return err
	}
	return decodeIndex(g, b)
}

// writeIndex needs no sync and no rename, as a torn index fails its checksum.
func writeIndex(f *file, index []byte) error { return os.WriteFile(indexPath(f.path), index, 0o640) }
