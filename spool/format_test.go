package spool

import (
	"bytes"
	"testing"

	"example.com/nbspd/feed"
)

// The fuzzer cannot find a checksum, so these targets add it.

func FuzzSegmentHead(f *testing.F) {
	head := encodeHead(feed.Position{Spool: 7, Epoch: 8, Seq: 9})
	f.Add(head[:len(head)-4])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = withChecksum(bytes.Clone(b))
		if first, err := decodeHead(b); err == nil && !bytes.Equal(encodeHead(first), b) {
			t.Errorf("%x was read as %v", b, first)
		}
	})
}

func FuzzIndex(f *testing.F) {
	g := &segment{epoch: 8, base: 9}
	g.noteRead(&feed.Product{Key: "key", Size: 5, Position: feed.Position{Seq: 9}}, 1, segmentHead, 100)
	index := encodeIndex(g, g.keys)
	f.Add(index[:len(index)-4])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = withChecksum(bytes.Clone(b))
		if read := (&segment{epoch: 8, base: 9}); decodeIndex(read, b) == nil && !bytes.Equal(encodeIndex(read, read.keys), b) {
			t.Errorf("%x was read as %+v", b, read.summary)
		}
	})
}
