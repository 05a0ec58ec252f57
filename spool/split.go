package spool

import (
	"errors"
	"io"
	"os"
	"slices"

	"example.com/nbspd/feed"
	"example.com/nbspd/spool/disk"
)

// splitAtLimit keeps a lowered limit from dropping more than it must. Segments
// leave whole, and those made under the old limit may be larger than all of the
// new one. So the one that the limit runs through has its newer records copied
// to small segments before it goes. The caller holds writing.
func (s *Spool) splitAtLimit() {
	s.mu.Lock()
	g, excess := s.atLimit()
	size := s.segmentSize()
	s.mu.Unlock()
	if g == nil {
		return
	}
	pieces, err := s.copyTail(g, excess, size)
	if err == nil {
		err = s.publish(pieces)
	}
	if err != nil {
		s.log.Warn("cannot keep the newer part of a segment under the lower limit", "cause", err)
		for _, piece := range pieces {
			_ = piece.medium.remove() // Open copes with what is left
			piece.discard()
		}
		return
	}
	if len(pieces) == 0 {
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	g.movedFrom = pieces[0].base
	s.segments = slices.Insert(s.segments, slices.Index(s.segments, g)+1, pieces...)
	for _, piece := range pieces {
		s.used[g.place()].add(piece.usage())
	}
	for evicted := (*segment)(nil); evicted != g; {
		i := s.oldestIn(g.place())
		evicted = s.segments[i]
		s.evict(i, s.progress(evicted))
	}
}

// atLimit returns the segment that is worth splitting, if there is one, and
// how much of it is over the limit.
func (s *Spool) atLimit() (_ *segment, excess int64) {
	// A disk that is short of room has none for a copy.
	if s.shrunk() {
		return nil, 0
	}
	excess = -s.limit()
	for _, g := range slices.Backward(s.segments) {
		if g.place() != s.place() {
			continue
		}
		if excess += g.usage().bytes; excess <= 0 {
			continue
		}
		if g.usage().bytes > 2*s.segmentSize() && !s.keeps(g, s.progress(g)) {
			return g, excess
		}
		break
	}
	return nil, 0
}

// copyTail copies g's records, but for the first skip bytes of its usage, to new segments of that size.
func (s *Spool) copyTail(g *segment, skip, size int64) (pieces []*segment, err error) {
	if err := g.acquire(); err != nil {
		return nil, err
	}
	defer g.release()
	var p feed.Product
	var piece *segment
	walkErr := g.walk(g.markOf(g.base), g.Size, func(w *walker, r record) bool {
		w.decode(r, &p, s.id)
		length, arrived := r.size(), r.head.Stamp().Arrived // the head does not outlast the reading of the body
		need := g.need(length, p.Size).bytes
		if skip > 0 {
			skip -= need
			return true
		}
		// A hole that damage has left must lie between segments, where readers are told of it.
		if seq := p.Position.Seq; piece == nil || seq != piece.Next || piece.usage().bytes+need > size {
			piece = &segment{
				tariff: g.tariff, epoch: g.epoch, base: seq, start: g.start + r.offset - segmentHead,
				capacity: max(size, segmentHead+need), summary: summary{Next: seq, Size: segmentHead},
			}
			if err = s.create(piece, draftExt); err != nil {
				return false
			}
			pieces = append(pieces, piece)
		}
		if frame := w.bytes(r.offset, length); len(frame) < length {
			err = io.ErrUnexpectedEOF
		} else {
			_, err = piece.medium.WriteAt(frame, piece.Size)
		}
		piece.noteRead(&p, arrived, piece.Size, length)
		return err == nil
	})
	for _, piece := range pieces {
		err = errors.Join(err, piece.medium.sync())
		piece.medium.finish()
		piece.restamp(s.now())
	}
	return pieces, errors.Join(err, walkErr)
}

// publish gives the pieces their names, the last one first. Open ends a segment
// where the next begins, so the log is whole wherever a crash stops this.
func (s *Spool) publish(pieces []*segment) error {
	for _, piece := range slices.Backward(pieces) {
		if f, ok := piece.medium.(*file); ok {
			path := segmentPath(s.logDir(), piece.base)
			if err := os.Rename(f.path, path); err != nil {
				return err
			}
			f.path = path
			if err := disk.Sync(s.logDir()); err != nil {
				return err
			}
			s.index(piece)
		}
		piece.keys = nil
	}
	return nil
}
