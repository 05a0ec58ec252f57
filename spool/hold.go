package spool

import (
	"math"
	"sync/atomic"

	"example.com/nbspd/feed"
)

// A HoldKind says what a Hold's owner is.
type HoldKind uint8

// The kinds of hold.
const (
	// Consumer is a client's queue, a filter or an action. Products that it
	// has not had are undelivered.
	Consumer HoldKind = iota
	// Files is the writer of plain files. Sources that can wait do so for it.
	Files
)

// A Hold tells retention how far a consumer has come.
type Hold struct {
	spool *Spool
	kind  HoldKind
	seq   atomic.Uint64
}

// Hold registers a consumer that has had everything up to after.
func (s *Spool) Hold(after feed.Position, kind HoldKind) *Hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &Hold{spool: s, kind: kind}
	seq, _ := s.resolve(after)
	h.seq.Store(seq - 1)
	s.holders[h] = struct{}{}
	return h
}

// Move records that the consumer has had everything up to p, a position that
// a Reader returned.
func (h *Hold) Move(p feed.Position) {
	// A thousand clients move all the time, but only one point matters.
	if wanted := h.spool.wanted.Load(); h.seq.Swap(p.Seq) < wanted && p.Seq >= wanted {
		h.spool.roomChanged()
	}
}

// Release forgets the consumer.
func (h *Hold) Release() {
	h.spool.mu.Lock()
	delete(h.spool.holders, h)
	h.spool.mu.Unlock()
	h.spool.roomChanged()
}

func (s *Spool) roomChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freed.broadcast()
	if s.draining() > 0 {
		s.checkNow.Raise()
	}
}

// progress is the last product that all holds of each kind have had.
type progress struct {
	consumers, files uint64
	anyConsumer      bool
}

// delivered is the last product that may leave under drop_new. With no
// consumer at all, none may.
func (p progress) delivered() uint64 {
	if !p.anyConsumer {
		return 0
	}
	return min(p.consumers, p.files)
}

// progress looks at the holds, and has them call when they get past g.
func (s *Spool) progress(g *segment) progress {
	s.wanted.Store(g.Next - 1)
	p := progress{consumers: math.MaxUint64, files: math.MaxUint64}
	for h := range s.holders {
		if h.kind == Files {
			p.files = min(p.files, h.seq.Load())
		} else {
			p.consumers, p.anyConsumer = min(p.consumers, h.seq.Load()), true
		}
	}
	return p
}
