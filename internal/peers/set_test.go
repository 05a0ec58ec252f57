package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
)

var (
	defaults    = Policy{Delay: 500 * time.Millisecond, Multiplier: 2, Count: 6, FailureThreshold: 10, BlacklistInterval: time.Minute}
	noBlacklist = Policy{Delay: 500 * time.Millisecond, Multiplier: 2, Count: 6}
	errRefused  = errors.New("connection refused")
)

// A logbook collects the messages of a logger.
type logbook struct {
	mu  sync.Mutex
	out bytes.Buffer
}

func (b *logbook) logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: &b.out, Mutex: &b.mu, DisableTime: true})
}

func (b *logbook) check(t *testing.T, want ...string) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.EqualFunc(slices.Collect(strings.Lines(b.out.String())), want, strings.Contains) {
		t.Errorf("the log has\n%swant a line for each of %q", &b.out, want)
	}
}

// A fakePeer refuses connections, but for the attempts that it is told to accept.
type fakePeer struct {
	// accept gives, by attempt from 1, how long the connection lasts.
	accept map[int]time.Duration

	mu       sync.Mutex
	attempts int
	ended    time.Time
	waits    []float64 // seconds from the end of each attempt to the start of the next
}

func (f *fakePeer) session(ctx context.Context, link *Link) error {
	f.mu.Lock()
	f.attempts++
	n := f.attempts
	if n > 1 {
		f.waits = append(f.waits, time.Since(f.ended).Seconds())
	}
	f.ended = time.Now().Add(f.accept[n])
	f.mu.Unlock()

	lasts, ok := f.accept[n]
	if !ok {
		return errors.Join(fmt.Errorf("dial from port %d: %w", 40000+n, errRefused))
	}
	link.Established("far")
	select {
	case <-time.After(lasts):
	case <-ctx.Done():
	}
	return nil
}

func (f *fakePeer) target(address string) Target { return Target{Address: address, Session: f.session} }

func (f *fakePeer) checkWaits(t *testing.T, want ...float64) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.waits, want) {
		t.Errorf("waited %v s, want %v", f.waits, want)
	}
}

// background runs a part until the test ends.
func background(t *testing.T, run func(context.Context) error) {
	t.Helper()
	done := make(chan error)
	go func() { done <- run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func startSet(t *testing.T, policy Policy, targets ...Target) (*Set, *logbook) {
	t.Helper()
	book := new(logbook)
	set := NewSet(book.logger(), policy)
	set.Update(policy, targets)
	background(t, set.Run)
	synctest.Wait()
	return set, book
}

// pass moves the fake clock on, and lets all that is due happen.
func pass(seconds float64) {
	time.Sleep(time.Duration(seconds * float64(time.Second)))
	synctest.Wait()
}

// checkPeer expects the next attempt after next, or none if that is 0.
func checkPeer(t *testing.T, got report.Peer, state report.State, failures int, next time.Duration) {
	t.Helper()
	var wait time.Duration
	if !got.NextAttempt.IsZero() {
		wait = time.Until(got.NextAttempt)
	}
	if got.State != state || got.Failures != failures || wait != next {
		t.Errorf("%s after %d failures, next attempt in %v; want %s, %d, %v", got.State, got.Failures, wait, state, failures, next)
	}
}

func TestWaits(t *testing.T) {
	const s = time.Second
	droppedAtOnce := map[int]time.Duration{}
	for attempt := range 100 {
		droppedAtOnce[attempt] = 0
	}
	tests := []struct {
		name   string
		policy Policy
		target Target
		accept map[int]time.Duration
		span   float64
		want   []float64
	}{
		{name: "configured", policy: noBlacklist, span: 230,
			want: []float64{.5, 1, 2, 4, 8, 16, 32, 32, 32, 32, 32, 32}},
		{name: "configured, blacklisted", policy: defaults, span: 310,
			want: []float64{.5, 1, 2, 4, 8, 16, 32, 32, 32, 60, 60, 60}},
		{name: "configured, redialled at once", policy: defaults, accept: map[int]time.Duration{4: 10 * s}, span: 16,
			want: []float64{.5, 1, 2, 0, .5, 1}},
		{name: "configured, established and dropped at once", policy: defaults, accept: droppedAtOnce, span: 250,
			want: []float64{0, 0, 0, .5, 1, 2, 4, 8, 16, 32, 32, 32, 60, 60}},
		{name: "configured, dropped at once until it works", policy: defaults, accept: map[int]time.Duration{1: 0, 2: 0, 3: 0, 4: 0, 6: 0, 7: s, 8: 0}, span: 5,
			want: []float64{0, 0, 0, .5, 1, 2, 0, 0, .5}},
		{name: "discovered, established and dropped at once", policy: defaults, target: Target{Discovered: true}, accept: droppedAtOnce, span: 3600,
			want: []float64{0, 0, 0, .5, 1, 2, 4, 8}},
		{name: "configured, own delay", policy: defaults, target: Target{Delay: 3 * s}, span: 21,
			want: []float64{3, 6, 12}},
		{name: "configured, no growth", policy: Policy{Delay: s, Multiplier: 2, Count: -1}, span: 3,
			want: []float64{1, 1, 1}},
		{name: "configured, other multiplier", policy: Policy{Delay: s, Multiplier: 1.5, Count: 2}, span: 7,
			want: []float64{1, 1.5, 2.25, 2.25}},
		{name: "discovered", policy: defaults, target: Target{Discovered: true}, span: 3600,
			want: []float64{0, .5, 1, 2, 4, 8}},
		{name: "discovered, lost", policy: defaults, target: Target{Discovered: true}, accept: map[int]time.Duration{3: s}, span: 3600,
			want: []float64{0, .5, 0, .5, 1, 2, 4, 8}},
		{name: "discovered, count 0", policy: Policy{Delay: s, Multiplier: 2}, target: Target{Discovered: true}, span: 3600},
		{name: "discovered, count below 0", policy: Policy{Delay: s, Multiplier: 2, Count: -3}, target: Target{Discovered: true}, span: 3600},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				far := &fakePeer{accept: tt.accept}
				tt.target.Session = far.session
				startSet(t, tt.policy, tt.target)
				pass(tt.span)
				far.checkWaits(t, tt.want...)
			})
		})
	}
}

func TestBlacklistTransitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far := &fakePeer{accept: map[int]time.Duration{12: time.Minute}}
		set, book := startSet(t, defaults, far.target("a"))
		checkPeer(t, set.Report()[0], report.Waiting, 1, 500*time.Millisecond)
		pass(127)
		checkPeer(t, set.Report()[0], report.Waiting, 9, 500*time.Millisecond)
		pass(.5)
		checkPeer(t, set.Report()[0], report.Blacklisted, 10, time.Minute)
		pass(60)
		checkPeer(t, set.Report()[0], report.Blacklisted, 11, time.Minute)
		pass(60)
		checkPeer(t, set.Report()[0], report.Connected, 0, 0)
		if got := set.Report()[0]; got.Error != "" || got.Name != "far" {
			t.Errorf("once connected: %+v", got)
		}
		pass(60)
		checkPeer(t, set.Report()[0], report.Waiting, 1, 500*time.Millisecond)
		book.check(t, "cannot connect", "blacklisted", "connected to", "lost the connection", "cannot connect")
	})
}

func TestDiscoveredPeerReturnsWithNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far := new(fakePeer)
		target := Target{Address: "a", Session: far.session, Discovered: true, Heard: time.Now()}
		set, book := startSet(t, defaults, target)
		pass(20.5)
		set.Update(defaults, []Target{target})
		pass(5)
		checkPeer(t, set.Report()[0], report.Failing, 7, 0)

		// The failures are kept, so a node that announces itself and never answers is blacklisted.
		target.Heard = time.Now()
		set.Update(defaults, []Target{target})
		pass(.5)
		checkPeer(t, set.Report()[0], report.Blacklisted, 10, time.Minute)
		target.Heard = time.Now().Add(time.Millisecond)
		set.Update(defaults, []Target{target})
		pass(60)
		far.checkWaits(t, 0, .5, 1, 2, 4, 8, 10, 0, .5, 60)
		book.check(t, "cannot connect", "gave up", "cannot connect", "blacklisted")
	})
}

func TestUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		forever := map[int]time.Duration{1: time.Hour, 2: time.Hour}
		kept, changed, dead := &fakePeer{accept: forever}, &fakePeer{accept: forever}, new(fakePeer)
		set, _ := startSet(t, defaults, kept.target("kept"), changed.target("changed"), dead.target("dead"), dead.target("kept"))
		pass(130)
		checkPeer(t, set.Report()[2], report.Blacklisted, 10, 57500*time.Millisecond)

		other := changed.target("changed")
		other.Options = "compress"
		set.Update(defaults, []Target{kept.target("kept"), other})
		synctest.Wait()
		if got := set.Report(); len(got) != 2 || kept.attempts != 1 || changed.attempts != 2 {
			t.Errorf("dialled %d and %d times, want 1 and 2; report: %+v", kept.attempts, changed.attempts, got)
		}

		set.Update(defaults, []Target{dead.target("dead")})
		synctest.Wait()
		checkPeer(t, set.Report()[0], report.Waiting, 1, 500*time.Millisecond)
	})
}

func TestNewPolicyAppliesToWaitingPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := new(fakePeer).target("a")
		set, _ := startSet(t, defaults, target)
		pass(129.5)
		set.Update(noBlacklist, []Target{target})
		synctest.Wait()
		checkPeer(t, set.Report()[0], report.Waiting, 10, 30*time.Second)
	})
}

func TestFlappingPeerIsNotRedialledInALoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, _ := startSet(t, defaults, Target{Session: func(_ context.Context, link *Link) error {
			link.Established("")
			link.Count(1, 0)
			return nil
		}})
		pass(10.25)
		if got, want := set.Report()[0].Products, uint64(1+redialBurst+20); got != want {
			t.Errorf("%d sessions in 10 s, want %d", got, want)
		}
	})
}

func TestProductsThatAreNotStoredAreNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, _ := startSet(t, defaults, Target{Session: func(_ context.Context, link *Link) error {
			link.Established("")
			link.Position(feed.Position{Spool: 1, Epoch: 1, Seq: 7})
			link.Count(1, 100)
			return errors.New("write to the spool: input/output error")
		}})
		pass(127.5)
		checkPeer(t, set.Report()[0], report.Blacklisted, 10, time.Minute)
	})
}

func TestLinkCounts(t *testing.T) {
	book := new(logbook)
	link := newLink(book.logger(), "a", false)
	link.Count(2, 100)
	link.Count(1, 50)
	link.Gap(feed.Gap{Reason: feed.GapEvicted, First: 5, Last: 9})
	link.Gap(feed.Gap{Reason: feed.GapBreak})
	link.Position(feed.Position{Seq: 12})
	if got := link.report(); got.Products != 3 || got.Bytes != 150 || got.Gaps != 2 || got.Lost != 5 || got.Position.Seq != 12 {
		t.Errorf("got %+v", got)
	}
	book.check(t, "5 to 9", "wiped")
}

func TestPolicyLimits(t *testing.T) {
	if got := defaults.SessionHold(); got != 64*time.Second {
		t.Errorf("a session is held for %v, want 64s", got)
	}
	wild := Policy{Delay: time.Hour, Multiplier: 1000, Count: math.MaxInt}
	if got := wild.SessionHold(); got < 24*time.Hour {
		t.Errorf("the wait overflowed to %v", got)
	}
}
