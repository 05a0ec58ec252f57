package peers

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

// A peer whose every session brings something and then ends at once would be
// redialled in a tight loop. After a burst, such redials are the policy's delay
// apart: at least leastSpacing, and never so far that longer sessions feel it.
const (
	redialBurst  = 20
	leastSpacing = 100 * time.Millisecond
)

var errClosed = errors.New("the peer closed the connection")

// endOf returns the cause of a session's end, given what the session returned.
func endOf(err error) error { return cmp.Or(err, errClosed) }

// A peer is the goroutine that dials one target, again and again.
type peer struct {
	address string
	link    *Link
	changed wait.Signal
	cancel  context.CancelFunc
	done    chan struct{}

	mu     sync.Mutex
	policy Policy
	target Target
}

func newPeer(log hclog.Logger, t Target) *peer {
	return &peer{
		address: t.Address,
		link:    newLink(log, t.Address, t.Discovered),
		changed: wait.NewSignal(),
		done:    make(chan struct{}),
	}
}

// continues reports whether the running session will do for t.
func (p *peer) continues(t Target) bool {
	_, old := p.current()
	return old.Options == t.Options && old.Discovered == t.Discovered
}

func (p *peer) update(policy Policy, t Target) {
	policy.Delay = cmp.Or(t.Delay, policy.Delay)
	p.mu.Lock()
	p.policy, p.target = policy, t
	p.mu.Unlock()
	p.changed.Raise()
}

func (p *peer) current() (Policy, Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.policy, p.target
}

func (p *peer) start(ctx context.Context) {
	ctx, p.cancel = context.WithCancel(ctx)
	go func() {
		defer close(p.done)
		p.run(ctx)
	}()
}

func (p *peer) run(ctx context.Context) {
	redials := rate.NewLimiter(rate.Every(leastSpacing), redialBurst)
	var past record
	var told news
	for ctx.Err() == nil {
		policy, target := p.current()
		redials.SetLimit(rate.Every(min(max(policy.Delay, leastSpacing), provingTime)))
		p.link.setState(report.Connecting, time.Time{})
		cause := endOf(target.Session(ctx, p.link))
		if ctx.Err() != nil {
			return
		}
		ended := time.Now()
		past.discovered = target.Discovered
		past.failures, past.established = p.link.ended(cause)
		if past.failures == 0 {
			past.retries = 0
			ended = ended.Add(redials.Reserve().Delay())
		}
		told = p.tell(past, cause, told)
		past.retries = p.wait(ctx, past, ended)
	}
}

// wait returns when the next attempt is due, with the number of that retry.
// It judges the peer anew at each update, so a changed policy applies at once.
func (p *peer) wait(ctx context.Context, past record, ended time.Time) int {
	for {
		policy, target := p.current()
		verdict, delay := judge(policy, past)
		var due <-chan time.Time
		switch {
		case verdict == blacklist:
			p.link.setState(report.Blacklisted, ended.Add(delay))
			due = time.After(time.Until(ended.Add(delay)))
		case verdict == retry:
			p.link.setState(report.Waiting, ended.Add(delay))
			due = time.After(time.Until(ended.Add(delay)))
		case target.Heard.After(ended):
			return 0
		default:
			p.link.setState(report.Failing, time.Time{})
		}
		select {
		case <-p.changed:
		case <-due:
			return past.retries + 1
		case <-ctx.Done():
			return 0
		}
	}
}

// news is what the log last said of a failing peer.
type news struct {
	verdict verdict
	cause   string
}

// tell logs the end of an attempt, unless the log says as much already.
func (p *peer) tell(past record, cause error, told news) news {
	log := p.link.log
	if past.failures == 0 {
		log.Warn("lost the connection to peer", "error", cause)
		return news{}
	}
	policy, _ := p.current()
	verdict, delay := judge(policy, past)
	now := news{verdict, rootCause(cause).Error()}
	switch {
	case now == told && !past.established:
		log.Debug("peer is still failing", "failures", past.failures, "error", cause)
	case verdict == blacklist:
		log.Warn("peer is blacklisted", "failures", past.failures, "probe_every", delay, "error", cause)
	case verdict == giveUp:
		log.Warn("gave up on peer until it is discovered again", "failures", past.failures, "error", cause)
	case past.established:
		log.Warn("connections to peer keep ending at once; backing off", "failures", past.failures, "error", cause)
	default:
		log.Warn("cannot connect to peer; will keep trying", "error", cause)
	}
	return now
}

// rootCause strips the wrappers of err, which name ports that differ each time.
func rootCause(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return rootCause(joined.Unwrap()[0])
	}
	if inner := errors.Unwrap(err); inner != nil {
		return rootCause(inner)
	}
	return err
}
