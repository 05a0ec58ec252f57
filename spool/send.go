package spool

import (
	"errors"
	"io"
	"syscall"

	"example.com/nbspd/feed"
)

// A Step is what Frames or Notices covered: a gap, or frames for WriteSome.
// It is valid until the reader's next call.
type Step struct {
	Gap *feed.Gap

	segment *segment
	runs    []run
	copied  []byte
}

// A run is a stretch of a segment that consists of whole records.
type run struct {
	offset int64
	size   int
}

// Empty reports whether there is nothing to write.
func (s *Step) Empty() bool { return len(s.runs) == 0 && len(s.copied) == 0 }

// WriteSome writes some or all of the step's frames, and returns how many
// bytes. A socket is given records by sendfile.
func (s *Step) WriteSome(w io.Writer) (n int, err error) {
	if len(s.copied) > 0 {
		n, err = w.Write(s.copied)
		s.copied = s.copied[n:]
		return n, err
	}
	first := &s.runs[0]
	n, err = s.segment.medium.send(w, first.offset, first.size)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EIO) {
		s.segment.flawed.Store(true)
	}
	if first.offset, first.size = first.offset+int64(n), first.size-n; first.size == 0 {
		s.runs = s.runs[1:]
	}
	return n, err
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
	step := Step{segment: w.segment}
	if stretch, ok := r.stretch(); ok {
		step.runs = []run{stretch}
		return step, nil
	}

	step.Gap, err = r.walk(func(rec record) verdict {
		size := rec.size()
		if r.verify || w.segment.flawed.Load() {
			if w.pinned && !w.has(rec.offset, size) {
				return later
			}
			if _, intact := w.body(&rec); !intact {
				return damaged
			}
		}
		if n := len(r.runs); n > 0 && r.runs[n-1].offset+int64(r.runs[n-1].size) == rec.offset {
			r.runs[n-1].size += size
		} else {
			r.runs = append(r.runs, run{rec.offset, size})
		}
		r.verify, w.pinned = false, true
		return taken
	})
	step.runs, r.runs = r.runs, r.runs[:0]
	if len(step.runs) > windowSize/directSize {
		r.gather(&step)
	}
	return step, err
}

// gather copies many short runs out of the window, where they were read for
// their heads, which is cheaper than a system call for each.
func (r *Reader) gather(step *Step) {
	r.out = getBuffer()
	step.copied = (*r.out)[:0]
	for w := &r.walker; len(step.runs) > 0 && w.has(step.runs[0].offset, step.runs[0].size); step.runs = step.runs[1:] {
		step.copied = append(step.copied, w.bytes(step.runs[0].offset, step.runs[0].size)...)
	}
}

// stretch returns the records up to a mark without looking at them, where all
// are wanted and none is in doubt.
func (r *Reader) stretch() (run, bool) {
	w, g := &r.walker, r.walker.segment
	if r.match != nil || r.verify || r.InSnapshot() || w.seq != r.seq {
		return run{}, false
	}
	r.spool.mu.RLock()
	defer r.spool.mu.RUnlock()
	to := mark{Seq: r.endSeq, Offset: w.end}
	if w.end-w.offset > 4*stepSize {
		if m := g.markBefore(func(m mark) bool { return m.Offset > w.offset+4*stepSize }); m.Seq > r.seq {
			to = m
		} else {
			return run{}, false
		}
	}
	if len(g.damaged) > 0 || g.flawed.Load() || to.Seq > r.endSeq {
		return run{}, false
	}
	stretch := run{w.offset, int(to.Offset - w.offset)}
	w.offset, w.seq, r.seq = to.Offset, to.Seq, to.Seq
	return stretch, true
}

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
