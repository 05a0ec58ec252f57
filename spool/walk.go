package spool

import (
	"errors"
	"io"
	"sync"
	"syscall"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// windowSize is how much of a segment is read at once.
const windowSize = 256 << 10

// Buffers are pooled, since most of a thousand readers are idle at any moment.
var buffers = sync.Pool{New: func() any { b := make([]byte, windowSize); return &b }}

func getBuffer() *[]byte { return buffers.Get().(*[]byte) }

func putBuffer(b *[]byte) {
	if cap(*b) <= 16*windowSize {
		buffers.Put(b)
	}
}

// A record is a product frame in a segment.
type record struct {
	head   wire.Head
	offset int64
}

func (r record) size() int { return len(r.head) + r.head.Size() }

// A walker reads the records of one acquired segment in order, stepping over damage.
type walker struct {
	segment *segment
	offset  int64  // of the next record
	seq     uint64 // that it should have
	end     int64

	buf    *[]byte
	window []byte
	at     int64 // the window's offset
	// sparse is set while records are large, when it pays to read heads alone.
	sparse bool
	// pinned is set while the window's bytes are lent out. The walk then ends with the window.
	pinned bool
	err    error
}

func (w *walker) close() {
	if w.buf != nil {
		putBuffer(w.buf)
	}
	w.buf, w.window, w.pinned = nil, nil, false
}

// has reports whether bytes can return this range without reading, which
// leaves valid all that it returned before.
func (w *walker) has(offset int64, n int) bool {
	return offset >= w.at && offset+int64(n) <= w.at+int64(len(w.window))
}

// bytes returns n bytes at offset, or fewer where the segment ends or cannot be read.
func (w *walker) bytes(offset int64, n int) []byte {
	n = int(min(int64(n), w.end-offset))
	if !w.has(offset, n) {
		if w.pinned {
			return nil
		}
		w.fill(offset, n)
	}
	b := w.window[offset-w.at:]
	return b[:min(n, len(b))]
}

func (w *walker) fill(offset int64, n int) {
	if w.buf == nil {
		w.buf = getBuffer()
	}
	if w.sparse {
		n = max(n, blockSize)
	} else {
		n = max(n, windowSize)
	}
	var err error
	w.at = offset
	w.window, err = w.segment.medium.view(w.buf, offset, int(min(int64(n), w.end-offset)))
	// A short file or a bad sector is damage, which the checksums will show.
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EIO) {
		w.err = err
	}
}

// next returns the next record whose head is intact. If its sequence number
// is not the one that w.seq had, the records between are damaged.
func (w *walker) next() (record, bool) {
	for w.offset < w.end && w.err == nil {
		// A mark or the record before led here, so a frame must start here.
		// If none does, any later byte may be where the next good one starts.
		if r, ok := w.parse(); ok {
			w.offset, w.seq = w.offset+int64(r.size()), r.head.Seq()+1
			w.sparse = r.size() > windowSize/16
			return r, true
		}
		if w.pinned {
			break
		}
		w.sparse = false
		if len(w.bytes(w.offset, wire.HeaderSize)) < wire.HeaderSize {
			w.offset += blockSize - 1 - w.offset%blockSize
		}
		w.offset++
	}
	return record{}, false
}

func (w *walker) parse() (record, bool) {
	h, err := wire.ParseHeader(w.bytes(w.offset, wire.HeaderSize))
	if err != nil || h.Type != wire.TypeProduct || h.Head() > wire.MaxHead || w.offset+int64(h.Len()) > w.end {
		return record{}, false
	}
	head, err := wire.ParseHead(h, w.bytes(w.offset, h.Head()+min(h.Body, feed.HeadSize)))
	// A body may itself hold frames, but not with this epoch and a later number.
	ok := err == nil && head.Epoch() == w.segment.epoch && head.Seq() >= w.seq
	return record{head, w.offset}, ok
}

// decode fills in p with the first HeadSize bytes of its body.
func (w *walker) decode(r record, p *feed.Product, spool feed.SpoolID) {
	r.head.Decode(p, spool)
	body := w.window[r.offset-w.at+int64(len(r.head)):]
	p.Body = body[:min(len(body), p.Size, feed.HeadSize)]
}

// body returns the whole body of r, if it is intact. It renews r.head, since it may read.
func (w *walker) body(r *record) ([]byte, bool) {
	size := r.size()
	b := w.bytes(r.offset, size)
	if len(b) < size {
		return nil, false
	}
	r.head = b[:len(r.head)]
	body := b[len(r.head):size:size]
	return body, r.head.Matches(body)
}

// walk calls visit for each record of g from m to end, until it returns false.
func (g *segment) walk(m mark, end int64, visit func(*walker, record) bool) error {
	w := walker{segment: g, offset: m.Offset, seq: m.Seq, end: end}
	defer w.close()
	for {
		if r, ok := w.next(); !ok || !visit(&w, r) {
			return w.err
		}
	}
}
