package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// The fault tests share one shape: a supplier offers numbered samples, harm is
// done, and rig.Check compares what each witness got with what was acknowledged.
// docs/reliability.md lists them.

// A supplier publishes samples in order, for one goroutine at a time.
type supplier struct {
	t    testing.TB
	to   *client.Client
	size func(n int) int
	sent rig.Ledger
	// names and paths are those of the samples offered so far, from number 1.
	names, paths []string
	acknowledged atomic.Int64 // the samples up to this number are
}

func newSupplier(t testing.TB, node *rig.Node, size func(n int) int) *supplier {
	return &supplier{t: t, to: client.Local(node.StateDir), size: size}
}

func sampleSize(size int) func(int) int { return func(int) int { return size } }

// mixedSampleSizes are mostly bulletins, with some that take the paths for large bodies.
func mixedSampleSizes(n int) int {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	if n%20 == 0 {
		return 30_000 + random.IntN(120_000)
	}
	return 40 + random.IntN(4000)
}

// next returns sample n, and enters it in the ledger.
func (s *supplier) next(n int) feed.Product {
	p := rig.Sample(n, s.size(n))
	if s.sent.Offer(p.Name, p.Body); n > len(s.names) {
		s.names, s.paths = append(s.names, p.Name), append(s.paths, p.Path())
	}
	return p
}

func (s *supplier) count() int { return int(s.acknowledged.Load()) }

// try offers the samples after the last acknowledged one, once.
func (s *supplier) try(count int) error {
	publisher, err := s.to.Publisher(s.t.Context())
	if err != nil {
		return err
	}
	for n, last := s.count()+1, s.count()+count; n <= last && err == nil; n++ {
		p, number := s.next(n), int64(n)
		name := p.Name
		err = publisher.Publish(&p, func(r feed.Result) {
			if r.Outcome.Accepted() {
				s.sent.Acknowledge(name, r.Seq)
				s.acknowledged.CompareAndSwap(number-1, number)
			} else {
				s.sent.Refuse(name)
			}
		})
	}
	return errors.Join(err, publisher.Close())
}

// send offers count samples until all are acknowledged.
func (s *supplier) send(count int) {
	s.t.Helper()
	var err error
	last := s.count() + count
	if !need.Within(need.Patience, func() bool { err = s.try(last - s.count()); return err == nil }) {
		s.t.Fatalf("sample %d was never acknowledged: %v", s.count()+1, err)
	}
}

// stream sends batches until stop is called. It stays at most two batches
// ahead of the witnesses, so a spool of a few batches wraps and evicts nothing
// that they need.
func (s *supplier) stream(batch int, pause time.Duration, witnesses ...*witness) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			far := func(w *witness) bool { return s.count() > batch && !w.has(s.names[s.count()-batch-1]) }
			if !slices.ContainsFunc(witnesses, far) {
				_ = s.try(batch) // the next round offers the rest again
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}

// progress waits until count more samples of a stream are acknowledged.
func (s *supplier) progress(count int) {
	s.t.Helper()
	goal := s.count() + count
	need.Eventually(s.t, "the stream to go on", func() bool { return s.count() >= goal })
}

// conclude has all that was offered acknowledged, and then sends one more sample.
func (s *supplier) conclude() {
	s.t.Helper()
	if open := len(s.names) - s.count(); open > 0 {
		s.send(open)
	}
	s.send(1)
}

// judge concludes, and gives the verdict once the last sample has arrived.
func (s *supplier) judge(w *witness) rig.Verdict {
	s.t.Helper()
	s.conclude()
	return s.judgeSoFar(w)
}

// judgeSoFar gives the verdict once the last acknowledged sample has arrived.
func (s *supplier) judgeSoFar(w *witness) rig.Verdict {
	s.t.Helper()
	if last := s.names[s.count()-1]; !need.Within(need.Patience, func() bool { return w.has(last) }) {
		s.t.Fatalf("%s never got %s: %v; its last error: %v", w.name, last, rig.Check(&s.sent, &w.got, w.allowed), w.failure.Load())
	}
	return rig.Check(&s.sent, &w.got, w.allowed)
}

// wantAll requires that each witness got everything, with no gap notice.
func (s *supplier) wantAll(witnesses ...*witness) {
	s.t.Helper()
	s.conclude()
	for _, w := range witnesses {
		if got := s.judgeSoFar(w); !got.Complete() {
			s.t.Errorf("%s: %v", w.name, got)
		} else if rig.Scale(false, true) {
			s.t.Logf("%s: %v", w.name, got)
		}
	}
}

// wantGap requires that the promise was kept, with at least one notice, all for this reason.
func (s *supplier) wantGap(w *witness, reason feed.GapReason) rig.Verdict {
	s.t.Helper()
	got := s.judge(w)
	if !got.Kept() || len(got.Gaps) == 0 || slices.ContainsFunc(got.Gaps, func(g feed.Gap) bool { return g.Reason != reason }) {
		s.t.Errorf("%s, which should be told of a gap (%s): %v", w.name, reason, got)
	}
	return got
}

// wantFiles requires that a node has a whole plain file for each sample, and no other.
func (s *supplier) wantFiles(node *rig.Node) {
	s.t.Helper()
	// A node that never lived to flush its files writes them all again, which may take long.
	for done, behind := uint64(0), true; behind; {
		node.WaitStatus("more plain files", func(n report.Node) bool {
			files, before := n.Sinks[0], done
			done, behind = files.Done, files.Backlog.Products > 0
			return done > before || !behind
		})
	}
	var verdict rig.Verdict
	var extra int
	if !need.Within(need.Patience, func() bool {
		var got rig.Record
		for i, path := range s.paths {
			if body, err := os.ReadFile(node.Path("spool", path)); err == nil {
				got.Product(s.names[i], body)
			}
		}
		verdict = rig.Check(&s.sent, &got, nil)
		extra = len(rig.FileNames(s.t, node.Path("spool"))) - verdict.Delivered
		return verdict.Complete() && extra == 0
	}) {
		s.t.Errorf("the plain files of %s: %v, and %d other files", node.Program, verdict, extra)
	}
}

// A witness is a client that records what it gets, and redials at once.
type witness struct {
	name    string
	allowed func(name string) bool
	got     rig.Record
	seen    sync.Map // the names of the products
	failure atomic.Pointer[error]
	dials   atomic.Int64 // the connections that were accepted
	sub     *client.Subscription
	leave   func()
}

// witnessAt follows a node from its oldest product without a queue, so retention does not know of it.
func witnessAt(t testing.TB, node *rig.Node) *witness {
	return newWitness(t, "a reader at "+node.Program, client.Local(node.StateDir), client.Request{})
}

// witnessOf is a client with a queue, which starts with the oldest product that matches.
func witnessOf(t testing.TB, address, name, match string) *witness {
	from := client.New(address)
	from.Name = name
	return newWitness(t, name, from, client.Request{Queue: name, Match: match})
}

// newWitness returns once the node has accepted the subscription.
func newWitness(t testing.TB, name string, from *client.Client, request client.Request) *witness {
	t.Helper()
	w := &witness{name: name}
	request.From = client.Oldest()
	request.OnDisconnect = func(err error) error { return err }
	w.sub = from.Subscribe(request)
	w.attend(t)
	need.Eventually(t, name+" to connect", func() bool { return !w.sub.Position().IsZero() })
	return w
}

// attend reads on until leave is called.
func (w *witness) attend(t testing.TB) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			for sample, err := range w.sub.Samples(ctx) {
				w.note(sample, err)
			}
		}
	})
	w.leave = func() { cancel(); running.Wait() }
	t.Cleanup(w.leave)
}

func (w *witness) note(sample *client.Sample, err error) {
	if gap, ok := errors.AsType[feed.Gap](err); ok {
		w.got.Gap(gap)
	} else if err != nil {
		w.failure.Store(&err)
	} else {
		w.got.Product(sample.Name, sample.Body)
		w.dials.Store(int64(sample.Session.Number))
		w.seen.Store(sample.Name, nil)
	}
}

func (w *witness) has(name string) bool {
	_, ok := w.seen.Load(name)
	return ok
}

// eagerSlave starts a slave that redials at once.
func eagerSlave(t testing.TB, master string, settings ...string) *rig.Node {
	t.Helper()
	return rig.Slave(t, master, slices.Concat(rig.Eager, settings)...)
}

// newFaultDisk returns a file system of its own, or skips the test.
func newFaultDisk(t testing.TB, size int64, inodes int) *rig.Disk {
	t.Helper()
	need.Root(t)
	need.Program(t, "mkfs.ext4")
	return rig.NewDisk(t, size, inodes)
}
