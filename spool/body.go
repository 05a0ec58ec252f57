package spool

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"example.com/nbspd/feed/wire"
)

// ErrDamaged means that a Body is not what was stored.
var ErrDamaged = errors.New("its copy in the spool is damaged")

// A Body is a product's body that a reader has left in the log, unchecked. It
// is valid as long as the bodies of its batch.
type Body struct {
	// Index is the place of its product in the batch.
	Index int

	spool   *Spool
	segment *segment
	seq     uint64
	run     run
	check   wire.BodyCheck
}

// ReadUpTo is like Read, but bodies of more than limit bytes are as a rule left
// in the log, to be read in parts. Their products have no Body.
func (r *Reader) ReadUpTo(limit int) (Batch, []Body, error) {
	clear(r.products)
	r.products = r.products[:0]
	var left []Body
	gap, err := r.locate()
	if w := &r.walker; w.segment != nil {
		gap, err = r.walk(func(rec record) verdict {
			if size := rec.head.Size(); size > limit && !w.segment.flawed.Load() {
				left = append(left, Body{
					Index: len(r.products), spool: r.spool, segment: w.segment, seq: rec.head.Seq(),
					run: run{rec.offset + int64(len(rec.head)), size}, check: rec.head.BodyCheck(),
				})
				r.scratch.Body = nil
			} else if v := r.load(rec); v != taken {
				return v
			}
			r.products = append(r.products, r.scratch)
			return taken
		})
	}
	return Batch{gap, r.products, r.Position()}, left, err
}

// load gives r.scratch the whole body of rec, which pins the window.
func (r *Reader) load(rec record) verdict {
	w := &r.walker
	if w.pinned && !w.has(rec.offset, rec.size()) {
		return later
	}
	body, intact := w.body(&rec)
	if !intact {
		return damaged
	}
	r.scratch.Body, w.pinned = body, true
	return taken
}

// Size returns the length of the body.
func (b Body) Size() int { return b.run.size }

// WriteTo writes the body in pieces that stay in the processor's cache. What it
// wrote is to be trusted only if the error is nil.
func (b Body) WriteTo(w io.Writer) (written int64, err error) {
	err = b.Check(windowSize, func(piece []byte) error {
		n, err := w.Write(piece)
		written += int64(n)
		return err
	})
	return written, err
}

// Check shows visit the body in pieces of a size, of which the last may be
// shorter. What it saw is to be trusted only if the error is nil.
func (b Body) Check(pieceSize int, visit func([]byte) error) error {
	w := walker{segment: b.segment, end: b.run.offset + int64(b.run.size)}
	defer w.close()
	for at := b.run.offset; at < w.end && w.err == nil; at += int64(pieceSize) {
		piece := w.bytes(at, pieceSize)
		b.check.Add(piece)
		if err := visit(piece); err != nil {
			return err
		}
	}
	if w.err != nil {
		return fmt.Errorf("read the spool: %w", w.err)
	}
	if !b.check.Matches() {
		b.spool.noteDamage(b.segment, b.seq, b.seq)
		return ErrDamaged
	}
	return nil
}

// AppendPart adds the body from an offset on, and at most size bytes of it, to dst.
func (b Body) AppendPart(dst []byte, from, size int) ([]byte, error) {
	size = min(size, b.run.size-from)
	dst = slices.Grow(dst, size)
	room := dst[len(dst):]
	part, err := b.segment.medium.view(&room, b.run.offset+int64(from), size)
	if err != nil {
		b.segment.flawed.Store(true)
		return dst, fmt.Errorf("read the spool: %w", err)
	}
	return append(dst, part...), nil // which moves nothing if a file was read into the room
}
