package spool

import (
	"fmt"
	"math"

	"example.com/nbspd/feed"
)

// stepSize bounds how much of the log one call covers, so that a reader's
// owner gets to look up, and an evicted segment is soon let go.
const stepSize = 1 << 20

// A Reader follows the log from a position. It is for one goroutine.
type Reader struct {
	spool *Spool
	match func(*feed.Product) bool // nil passes everything
	// matcher is the same for readers whose match is, or else empty.
	matcher string

	seq    uint64 // of the next product
	epoch  uint32 // of the position before it
	broken bool   // a break is still to be reported
	// picks, while there are any, are the only records to read before resume.
	picks  []uint64
	resume uint64

	walker   walker // its segment is nil or acquired
	endSeq   uint64 // the sequence number at the walker's end
	lastSeen *segment
	scratch  feed.Product
	products []feed.Product
	runs     []run
	out      *[]byte // holds the frames of the last Step
	filtered uint64
	verify   bool
}

// A Batch is one step of a Reader. At most one of Gap and Products is set.
type Batch struct {
	Gap      *feed.Gap
	Products []feed.Product
	// Next is the position after all that the step covered, passed or not.
	Next feed.Position
}

// NewReader returns a reader of the products after a position that match.
// The zero position is the oldest. Match sees only the first feed.HeadSize
// bytes of a body; nil matches everything.
func (s *Spool) NewReader(after feed.Position, match func(*feed.Product) bool) *Reader {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := &Reader{spool: s, match: match}
	r.seq, r.broken = s.resolve(after)
	r.epoch = s.before(r.seq).Epoch
	return r
}

// NewLatestReader returns a reader that starts with the records that make up
// the current values of the keys, or of all keys for none, and goes on with
// every product that is stored from now on.
func (s *Spool) NewLatestReader(keys []string, match func(*feed.Product) bool) *Reader {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := &Reader{spool: s, match: match, picks: s.current(keys), seq: s.next, resume: s.next}
	if len(r.picks) > 0 {
		r.seq = r.picks[0]
	}
	r.epoch = s.before(r.seq).Epoch
	return r
}

// SetMatch changes which products pass from here on. Readers that give the same
// name, unless it is empty, must pass the same products, and share the work.
func (r *Reader) SetMatch(match func(*feed.Product) bool, name string) {
	r.match, r.matcher = match, name
}

// Position returns the position after all that has been read or passed over.
func (r *Reader) Position() feed.Position {
	return feed.Position{Spool: r.spool.id, Epoch: r.epoch, Seq: r.seq - 1}
}

// Broken reports whether the next step is a gap for a break in the log.
func (r *Reader) Broken() bool { return r.broken }

// InSnapshot reports whether the reader has yet to finish the current values.
func (r *Reader) InSnapshot() bool { return len(r.picks) > 0 }

// Filtered returns how many products have failed to match since the last call.
func (r *Reader) Filtered() (n uint64) {
	n, r.filtered = r.filtered, 0
	return n
}

var closed = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

// Ready returns a channel that is closed when there is something to read.
// Like the next read, it ends the life of the last batch.
func (r *Reader) Ready() <-chan struct{} {
	r.Close()
	r.spool.mu.RLock()
	defer r.spool.mu.RUnlock()
	if r.broken || r.seq < r.spool.next {
		return closed
	}
	return r.spool.appended.c
}

// Close lets go of the segment and the buffer in use.
func (r *Reader) Close() {
	if r.out != nil {
		putBuffer(r.out)
		r.out = nil
	}
	if r.walker.segment != nil {
		r.walker.close()
		r.walker.segment.release()
		r.walker.segment = nil
	}
}

// Read returns the next products, whole and checked, or the next gap. It
// never waits: a batch may be empty. Bodies are valid until the reader's next
// call of Read, Ready or Close.
func (r *Reader) Read() (Batch, error) {
	batch, _, err := r.ReadUpTo(math.MaxInt)
	return batch, err
}

// A verdict is what a walk's visitor made of a record that matched.
type verdict uint8

const (
	taken verdict = iota
	later         // the walk ends before it
	damaged
)

// walk goes on through the located segment, and calls visit for each record
// that matches, decoded in r.scratch. A gap that follows a record that was
// taken is left for the next walk.
func (r *Reader) walk(visit func(record) verdict) (*feed.Gap, error) {
	w, busy := &r.walker, false
	// Steps end at fixed places, so that readers fall into step wherever they began.
	for stop := (w.offset/stepSize + 1) * stepSize; r.seq < r.endSeq && w.offset < stop; {
		offset, seq := w.offset, w.seq
		rec, ok := w.next()
		found, v := r.endSeq, damaged
		if ok {
			found = rec.head.Seq()
		}
		if found < r.seq {
			continue
		}
		if found == r.seq {
			found++
			if w.decode(rec, &r.scratch, r.spool.id); r.match != nil && !r.match(&r.scratch) {
				r.filtered++
				r.advance(found)
				continue
			}
			v = visit(rec)
		}
		if v == taken {
			busy = true
			r.advance(found)
			continue
		}
		w.offset, w.seq = offset, seq
		switch {
		case busy || v == later:
			return nil, nil
		case w.err != nil:
			return nil, fmt.Errorf("read the spool: %w", w.err)
		}
		return r.damage(found), nil
	}
	return nil, nil
}

// advance moves on to the next record that is wanted from seq on.
func (r *Reader) advance(seq uint64) {
	if r.seq = seq; !r.InSnapshot() {
		return
	}
	for len(r.picks) > 0 && r.picks[0] < seq {
		r.picks = r.picks[1:]
	}
	if len(r.picks) > 0 {
		if r.seq = r.picks[0]; r.seq >= r.endSeq {
			r.retag()
		}
		return
	}
	r.picks, r.seq = nil, max(seq, r.resume)
	r.retag()
}

// skip returns the gap from the reader's place to just before next, and moves there.
func (r *Reader) skip(reason feed.GapReason, next uint64) *feed.Gap {
	gap := &feed.Gap{Reason: reason, First: r.seq, Last: next - 1}
	if reason == feed.GapBreak {
		gap = &feed.Gap{Reason: reason}
	}
	r.advance(next)
	r.retag()
	return gap
}

// retag finds the epoch that goes with r.seq after a jump.
func (r *Reader) retag() {
	r.spool.mu.RLock()
	defer r.spool.mu.RUnlock()
	r.epoch = r.spool.before(r.seq).Epoch
}

func (r *Reader) damage(next uint64) *feed.Gap {
	r.spool.noteDamage(r.walker.segment, r.seq, next-1)
	return r.skip(feed.GapDamaged, next)
}

// locate points the walker at or shortly before product r.seq, or returns the
// gap that is there. It leaves the walker without a segment at the log's end.
func (r *Reader) locate() (*feed.Gap, error) {
	r.Close()
	if r.broken {
		r.broken = false
		return &feed.Gap{Reason: feed.GapBreak}, nil
	}
	s, w := r.spool, &r.walker
	s.mu.RLock()
	g, next, reason := s.find(r.seq), s.next, s.lostAtEnd
	var err error
	if g != nil {
		if next, reason = g.base, g.lostBefore; g == s.segments[0] {
			reason = feed.GapEvicted
		}
		if r.seq >= g.base {
			err = r.enter(g)
		}
	}
	s.mu.RUnlock()

	switch {
	case r.seq < next:
		if reason == "" {
			reason = feed.GapDamaged
		}
		return r.skip(reason, next), nil
	case missing(err):
		s.noteDamage(g, r.seq, r.endSeq-1)
		return r.skip(feed.GapDamaged, r.endSeq), nil
	case err != nil:
		return nil, fmt.Errorf("read the spool: %w", err)
	case g != nil:
		w.segment, w.err = g, nil
	}
	return nil, nil
}

// enter acquires g, and keeps the walker's place in it unless a mark is nearer.
func (r *Reader) enter(g *segment) error {
	w, m := &r.walker, g.markOf(r.seq)
	if g != r.lastSeen || w.seq > r.seq || w.seq < m.Seq {
		w.offset, w.seq = m.Offset, m.Seq
	}
	r.lastSeen, r.epoch, r.endSeq, w.end = g, g.epoch, g.Next, g.Size
	return g.acquire()
}

// noteDamage counts a damaged stretch once, however many readers meet it.
func (s *Spool) noteDamage(g *segment, first, last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.damaged == nil {
		g.damaged = map[uint64]bool{}
	}
	if !g.damaged[first] {
		g.damaged[first] = true
		s.stats.Damaged += last - first + 1
		s.log.Error("products in the spool are damaged; readers are told of the gap",
			"file", segmentPath(s.logDir(), g.base), "first", first, "last", last)
	}
}
