package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"example.com/nbspd/feed"
)

// A Reader's buffer starts small, since most connections carry little in one
// direction, and grows while reads fill it.
const (
	minBuffer   = 4 << 10
	largeFrame  = 32 << 10
	batchBuffer = 256 << 10
	keptBuffer  = 32 << 20
)

// A Frame has an intact head. Its bytes are valid until its Reader reads again.
type Frame struct {
	Header
	bytes []byte
}

// Meta returns the frame's meta.
func (f Frame) Meta() []byte { return f.bytes[HeaderSize:f.Head()] }

// Payload returns the frame's body.
func (f Frame) Payload() []byte { return f.bytes[f.Head():] }

// Decode fills in m, which must be what the frame is. A frame that is an
// Error is returned as one.
func (f Frame) Decode(m Message) error {
	if f.Type != m.frameType() {
		return f.Unexpected()
	}
	if err := json.Unmarshal(f.Meta(), m); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

// Unexpected returns the error for a frame that does not belong where it came.
func (f Frame) Unexpected() error {
	if refusal := new(Error); f.Type == TypeError && f.Decode(refusal) == nil {
		return refusal
	}
	return fmt.Errorf("%w: unexpected type %d", ErrMalformed, f.Type)
}

// Product fills in p from a product or a notice of that spool, and checks its body.
func (f Frame) Product(p *feed.Product, spool feed.SpoolID) error {
	head, err := checkProduct(f.Header, f.bytes)
	if err != nil {
		return err
	}
	if p.Body = nil; f.Type == TypeProduct {
		if p.Body = f.Payload(); !head.Matches(p.Body) {
			return ErrChecksum
		}
	}
	head.Decode(p, spool)
	return nil
}

// A Reader cuts a stream into frames without copying them.
type Reader struct {
	// MaxBody is the longest body that is read. A longer one is skipped, and
	// its frame returned with ErrTooLarge and no payload.
	MaxBody int

	source     io.Reader
	buf        []byte
	start, end int
	filled     bool
}

// ErrTooLarge means that a frame's body is longer than the reader allows.
var ErrTooLarge = errors.New("a product is larger than max_product_size")

// NewReader returns a reader that allows no bodies until MaxBody is raised.
func NewReader(source io.Reader) *Reader { return &Reader{source: source} }

// Buffered reports whether Next can return a frame without reading, which
// leaves the frames before it valid.
func (r *Reader) Buffered() bool {
	h, err := ParseHeader(r.buf[r.start:r.end])
	return err == nil && h.Len() <= r.end-r.start && (h.Type == TypeNotice || h.Body <= r.MaxBody)
}

// Next returns the next frame.
func (r *Reader) Next() (Frame, error) {
	if err := r.need(HeaderSize); err != nil {
		return Frame{}, err
	}
	h, err := ParseHeader(r.buf[r.start:r.end])
	if err != nil {
		return Frame{}, err
	}
	if err := r.need(h.Head()); err != nil {
		return Frame{}, err
	}
	if !h.Intact(r.buf[r.start:r.end]) {
		return Frame{}, ErrChecksum
	}
	if h.Len()-h.Head() > r.MaxBody {
		return r.skip(h)
	}
	if err := r.need(h.Len()); err != nil {
		return Frame{}, err
	}
	end := r.start + h.Len()
	f := Frame{h, r.buf[r.start:end:end]}
	r.start = end
	return f, nil
}

// skip turns a product that is too large into a notice.
func (r *Reader) skip(h Header) (Frame, error) {
	if h.Type != TypeProduct || r.MaxBody == 0 {
		return Frame{}, fmt.Errorf("%w: a body of %d bytes", ErrMalformed, h.Body)
	}
	head := append([]byte(nil), r.buf[r.start:r.start+h.Head()]...)
	buffered := min(h.Len(), r.end-r.start)
	r.start += buffered
	if _, err := io.CopyN(io.Discard, r.source, int64(h.Len()-buffered)); errors.Is(err, io.EOF) {
		return Frame{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Frame{}, err
	}
	h.Type = TypeNotice
	return Frame{h, head}, ErrTooLarge
}

// need reads until the buffer has n bytes.
func (r *Reader) need(n int) error {
	for r.end-r.start < n {
		r.makeRoom(n)
		// Reading little past a large frame lets the next one start at the front
		// again, in memory that is still in the processor's cache.
		limit := r.start + n + minBuffer
		if n < largeFrame {
			limit = r.start + batchBuffer
		}
		got, err := r.source.Read(r.buf[r.end:min(limit, len(r.buf))])
		r.end += got
		r.filled = r.end == len(r.buf)
		if err != nil && r.end-r.start < n {
			if errors.Is(err, io.EOF) && r.end > r.start {
				return io.ErrUnexpectedEOF
			}
			return err
		}
	}
	return nil
}

// makeRoom moves the unread bytes to the front, in a buffer that suits a frame
// of n bytes. A large buffer grows only as the bytes arrive.
func (r *Reader) makeRoom(n int) {
	have, size := r.end-r.start, len(r.buf)
	switch {
	case n > size && (have == size || size < batchBuffer):
		size = min(max(n+minBuffer, min(2*size, keptBuffer)), max(8*size, batchBuffer))
	case r.filled && size < batchBuffer:
		size *= 4
	case size > keptBuffer && n < batchBuffer && have < batchBuffer:
		size = batchBuffer
	}
	if size = max(size, minBuffer); size != len(r.buf) {
		r.buf = append(make([]byte, 0, size), r.buf[r.start:r.end]...)[:size]
	} else if r.start > 0 && (have <= largeFrame || r.start+n > size) {
		copy(r.buf, r.buf[r.start:r.end])
	} else {
		return
	}
	r.start, r.end, r.filled = 0, have, false
}

// Rest returns all that has not been returned as frames.
func (r *Reader) Rest() io.Reader { return (*rest)(r) }

type rest Reader

func (r *rest) Read(b []byte) (int, error) {
	if r.start == r.end {
		return r.source.Read(b)
	}
	n := copy(b, r.buf[r.start:r.end])
	r.start += n
	return n, nil
}
