// Package spool is the append-only log of products, with its retention.
//
// The log is a list of segments, each on disk or in memory. Writers append in
// batches; every client and local consumer is a Reader at its own position.
package spool

import (
	"context"
	"errors"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/spool/disk"
	"example.com/nbspd/spool/seen"
	"example.com/nbspd/spool/state"
)

// Options say where a spool is and how it behaves.
type Options struct {
	// Dir holds log/ and db/. The caller makes sure that nobody else uses it.
	Dir      string
	Settings conf.Spool
	// Files says that each product also has a plain file, which counts toward the limit.
	Files bool
	// Origin is the name given to products that are first stored here.
	Origin string
	Log    hclog.Logger

	// FS and Now replace the file system and the wall clock, where set.
	FS  disk.FS
	Now func() time.Time
}

// A Spool is safe for concurrent use. Run must be running while it is written to.
type Spool struct {
	dir    string
	id     feed.SpoolID
	origin string
	fs     disk.FS
	now    func() time.Time
	log    hclog.Logger
	state  *state.DB
	saved  *state.Table[checkpoint]
	seen   *seen.Set

	// writing serialises changes to the log, so that readers, who only take
	// mu, never wait for a write. It is taken before mu.
	writing sync.Mutex
	encoder encoder
	keys    keyIndex
	pruneAt int

	selections selections

	mu       sync.RWMutex
	settings conf.Spool
	files    bool
	epoch    uint32
	epochs   []epochStart // oldest first; the last is epoch
	segments []*segment   // oldest first
	active   *segment     // the last segment, while it takes records
	next     uint64       // the next sequence number
	last     uint32       // the epoch of the newest position
	// brokenBefore is the first sequence number after a loss of unknown extent.
	brokenBefore uint64
	upstreams    upstreams
	appended     signal
	retention
	syncer
	stats report.Spool
}

// A signal wakes all who wait for it. Spool.mu guards it.
type signal struct{ c chan struct{} }

func newSignal() signal { return signal{make(chan struct{})} }

func (s *signal) broadcast() {
	close(s.c)
	s.c = make(chan struct{})
}

// ID returns the spool's identity.
func (s *Spool) ID() feed.SpoolID { return s.id }

// State returns the database for the small records of the node's other parts.
func (s *Spool) State() *state.DB { return s.state }

// MaxProductSize returns the size of the largest body that is accepted.
func (s *Spool) MaxProductSize() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return int(s.settings.MaxProductSize)
}

// Run syncs, saves state and applies retention until ctx ends.
func (s *Spool) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() { s.syncLoop(ctx) })
	workers.Go(func() { s.saveLoop(ctx) })
	workers.Go(func() { s.reapLoop(ctx) })
	s.retainLoop(ctx)
	workers.Wait()
	return nil
}

// Close makes everything durable. Run must have returned, and all readers be closed.
func (s *Spool) Close() error {
	s.mu.Lock()
	s.retire()
	s.mu.Unlock()
	err := errors.Join(s.syncOnce(), s.save(context.Background(), true), s.state.Close())
	s.seen.Close()
	for _, g := range slices.Concat(s.doomed, s.segments) {
		g.discard()
	}
	return err
}

// Oldest returns the position just before the oldest product.
func (s *Spool) Oldest() feed.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.before(s.first())
}

// Newest returns the position of the newest product.
func (s *Spool) Newest() feed.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.before(s.next)
}

// Before returns the position from which a reader gets product seq first.
func (s *Spool) Before(seq uint64) feed.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.before(min(max(seq, s.first()), s.next))
}

// At returns the position just before the first product that arrived at t or later.
func (s *Spool) At(t time.Time) feed.Position {
	if t.Before(time.Unix(0, 0)) {
		return s.Oldest()
	}
	s.mu.RLock()
	i := sort.Search(len(s.segments), func(i int) bool { return !time.Unix(0, s.segments[i].LastArrive).Before(t) })
	if i == len(s.segments) {
		defer s.mu.RUnlock()
		return s.before(s.next)
	}
	g, nanos := s.segments[i], t.UnixNano()
	from, end := g.markBefore(func(m mark) bool { return m.Arrived >= nanos }), g.Size
	err := g.acquire()
	s.mu.RUnlock()

	// What cannot be read is left for the reader to report.
	found := feed.Position{Spool: s.id, Epoch: g.epoch, Seq: from.Seq - 1}
	if err == nil {
		defer g.release()
		_ = g.walk(from, end, func(_ *walker, r record) bool {
			if r.head.Stamp().Arrived >= nanos {
				return false
			}
			found.Seq = r.head.Seq()
			return true
		})
	}
	return found
}

// Backlog returns how far behind a reader at p is. Bytes and Secs are taken
// from the nearest mark, so that asking reads nothing.
func (s *Spool) Backlog(p feed.Position) report.Backlog {
	s.mu.RLock()
	defer s.mu.RUnlock()
	seq, _ := s.resolve(p)
	g := s.find(seq)
	if g == nil {
		return report.Backlog{}
	}
	seq = max(seq, g.base)
	from, to := g.markOf(seq), mark{g.Next, g.Size, g.LastArrive}
	if i := sort.Search(len(g.marks), func(i int) bool { return g.marks[i].Seq > seq }); i < len(g.marks) {
		to = g.marks[i]
	}
	part := float64(seq-from.Seq) / float64(to.Seq-from.Seq)
	offset := from.Offset + int64(part*float64(to.Offset-from.Offset))
	arrived := from.Arrived + int64(part*float64(to.Arrived-from.Arrived))
	if seq == s.next-1 {
		arrived = g.LastArrive
	}
	last := s.segments[len(s.segments)-1]
	return report.Backlog{
		Products: s.next - seq,
		Bytes:    last.start + last.Size - g.start - offset,
		Secs:     max(s.now().Sub(time.Unix(0, arrived)).Seconds(), 0),
	}
}

// Report returns the spool's state.
func (s *Spool) Report() report.Spool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := s.stats
	r.FirstSeq, r.LastSeq = s.first(), s.next-1
	if g := s.find(0); g != nil {
		r.Oldest, r.Newest = time.Unix(0, g.firstArrive()).UTC(), time.Unix(0, s.lastArrive()).UTC()
	}
	s.reportRetention(&r)
	return r
}

// The methods below need mu.

func (s *Spool) first() uint64 {
	if len(s.segments) == 0 {
		return s.next
	}
	return s.segments[0].base
}

func (s *Spool) lastArrive() int64 {
	if len(s.segments) == 0 {
		return 0
	}
	return s.segments[len(s.segments)-1].LastArrive
}

// find returns the segment with the first record from seq on, or nil.
func (s *Spool) find(seq uint64) *segment {
	i := len(s.segments) - 1 // where nearly all readers are
	if i < 0 || seq < s.segments[i].base {
		i = sort.Search(len(s.segments), func(i int) bool { return s.segments[i].Next > seq })
	}
	for ; i < len(s.segments); i++ {
		if g := s.segments[i]; g.Next > seq && !g.empty() {
			return g
		}
	}
	return nil
}

func (s *Spool) holds(seq uint64) bool {
	g := s.find(seq)
	return g != nil && seq >= g.base
}

// before returns the position whose next product is seq.
func (s *Spool) before(seq uint64) feed.Position {
	epoch := s.last
	if g := s.find(seq); g != nil {
		epoch = g.epoch
	}
	return feed.Position{Spool: s.id, Epoch: epoch, Seq: seq - 1}
}
