package spool

import (
	"errors"
	"io"
	"slices"
	"sort"
	"syscall"

	"example.com/nbspd/feed"
)

// A Step is what Frames or Notices covered: a gap, or frames for WriteSome.
// It is valid until the reader's next call.
type Step struct {
	Gap *feed.Gap

	reader *Reader
	runs   []run
	copied []byte
}

// A run is a stretch of a segment that consists of whole records.
type run struct {
	offset int64
	size   int
}

func (r run) end() int64 { return r.offset + int64(r.size) }

// Empty reports whether there is nothing to write.
func (s *Step) Empty() bool { return len(s.runs) == 0 && len(s.copied) == 0 }

// WriteSome writes some or all of the step's frames, and returns how many
// bytes. A socket is given records by sendfile.
func (s *Step) WriteSome(w io.Writer) (n int, err error) {
	if len(s.copied) == 0 {
		s.gather()
	}
	if len(s.copied) > 0 {
		n, err = w.Write(s.copied)
		s.copied = s.copied[n:]
		return n, err
	}
	first, g := &s.runs[0], s.reader.walker.segment
	n, err = g.medium.send(w, first.offset, first.size)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EIO) {
		g.flawed.Store(true)
	}
	if first.offset, first.size = first.offset+int64(n), first.size-n; first.size == 0 {
		s.runs = s.runs[1:]
	}
	return n, err
}

// gather copies the next runs together if they are many and close, which is
// cheaper than a system call for each.
func (s *Step) gather() {
	start := s.runs[0].offset
	n := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].end() > start+windowSize })
	if n <= windowSize/directSize {
		return
	}
	r, span := s.reader, int(s.runs[n-1].end()-start)
	window := r.walker.bytes(start, span)
	if len(window) < span {
		return // sending them meets the same fault, and reports it
	}
	if r.out == nil {
		r.out = getBuffer()
	}
	s.copied = (*r.out)[:0]
	for _, run := range s.runs[:n] {
		s.copied = append(s.copied, window[run.offset-start:run.end()-start]...)
	}
	s.runs = s.runs[n:]
}

// Suspect makes Frames check its own copies up to the next product that it
// sends, because the receiver found that one damaged.
func (r *Reader) Suspect() { r.verify = true }

// Frames returns the next records that match, as frames. Their bodies are
// not checked: that is left to the receiver.
func (r *Reader) Frames() (Step, error) {
	gap, err := r.locate()
	w := &r.walker
	if w.segment == nil {
		return Step{Gap: gap}, err
	}
	r.runs = r.runs[:0]
	key, trusted := selectionKey{r.matcher, w.segment, r.seq}, r.trusts()
	if trusted && (r.match == nil && r.takeAll() || r.takeKnown(key)) {
		return Step{reader: r, runs: r.runs}, nil
	}
	filtered := r.filtered
	gap, err = r.walk(r.takeRecord)
	if trusted && r.matcher != "" && gap == nil && err == nil && w.seq == r.seq && r.seq > key.first {
		r.spool.selections.add(&selection{key, slices.Clone(r.runs), r.filtered - filtered, mark{Seq: w.seq, Offset: w.offset}})
	}
	return Step{Gap: gap, reader: r, runs: r.runs}, err
}

// trusts reports whether the located segment may be sent without looking at it.
func (r *Reader) trusts() bool {
	r.spool.mu.RLock()
	defer r.spool.mu.RUnlock()
	g := r.walker.segment
	return !r.verify && !r.InSnapshot() && len(g.damaged) == 0 && !g.flawed.Load()
}

func (r *Reader) takeRecord(rec record) verdict {
	if w := &r.walker; r.verify || w.segment.flawed.Load() {
		if _, intact := w.body(&rec); !intact {
			return damaged
		}
	}
	if n := len(r.runs); n > 0 && r.runs[n-1].end() == rec.offset {
		r.runs[n-1].size += rec.size()
	} else {
		r.runs = append(r.runs, run{rec.offset, rec.size()})
	}
	r.verify = false
	return taken
}

// takeAll takes the records up to a mark.
func (r *Reader) takeAll() bool {
	w, to := &r.walker, mark{Seq: r.endSeq, Offset: r.walker.end}
	if w.end-w.offset > 4*stepSize {
		r.spool.mu.RLock()
		to = w.segment.markBefore(func(m mark) bool { return m.Offset > w.offset+4*stepSize })
		r.spool.mu.RUnlock()
	}
	if w.seq != r.seq || to.Seq <= r.seq || to.Seq > r.endSeq {
		return false
	}
	r.runs = append(r.runs, run{w.offset, int(to.Offset - w.offset)})
	r.jump(to)
	return true
}

// takeKnown takes what a reader with the same matcher has selected here.
func (r *Reader) takeKnown(key selectionKey) bool {
	known := r.spool.selections.find(key)
	if known == nil || known.next.Seq > r.endSeq {
		return false
	}
	r.runs, r.filtered = append(r.runs, known.runs...), r.filtered+known.filtered
	r.jump(known.next)
	return true
}

func (r *Reader) jump(to mark) { r.walker.offset, r.walker.seq, r.seq = to.Offset, to.Seq, to.Seq }

// Notices is like Frames, but leaves out the bodies.
func (r *Reader) Notices() (Step, error) {
	gap, err := r.locate()
	if r.walker.segment == nil {
		return Step{Gap: gap}, err
	}
	r.out = getBuffer()
	copied := (*r.out)[:0]
	gap, err = r.walk(func(rec record) verdict {
		if len(copied)+len(rec.head) > cap(copied) {
			return later
		}
		copied = rec.head.AppendNotice(copied)
		return taken
	})
	return Step{Gap: gap, copied: copied}, err
}
