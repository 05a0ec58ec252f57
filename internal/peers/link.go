package peers

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
)

// A Session is one attempt at one peer. It resolves the peer's name, dials,
// works until the connection or ctx ends, and returns the cause.
type Session func(ctx context.Context, link *Link) error

// A Link is where a session tells how it is getting on. It outlives the
// session, and is safe for concurrent use.
type Link struct {
	log hclog.Logger

	mu    sync.Mutex
	state report.Peer
	// before is the state that the latest established session started from.
	before report.Peer
	futile int // sessions in a row
}

// A session is futile if it ends this soon after it was established, and has
// brought nothing. A few are bad luck. More mean that something fails each
// time, such as the disk at either end, and they count as failures.
const (
	provingTime    = time.Second
	futileForgiven = 3
)

func newLink(log hclog.Logger, address string, discovered bool) *Link {
	return &Link{
		log:   log.With("peer", address),
		state: report.Peer{Address: address, Discovered: discovered, State: report.Connecting, Since: time.Now()},
	}
}

// rename gives the link another address, between sessions.
func (l *Link) rename(log hclog.Logger, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.log, l.state.Address = log.With("peer", address), address
}

// Established says that the session works, which clears the peer's failures.
// The name is the peer's own, or empty if its protocol has none.
func (l *Link) Established(name string) {
	l.mu.Lock()
	changed := l.state.State != report.Connected
	if changed {
		l.before = l.state
	}
	l.enter(report.Connected, time.Time{})
	l.state.Name, l.state.Failures, l.state.Error = name, 0, ""
	l.mu.Unlock()
	if changed {
		l.log.Info("connected to peer", "name", name)
	}
}

// Count adds to the products and bytes that have crossed the link.
func (l *Link) Count(products, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.Products += uint64(products)
	l.state.Bytes += uint64(bytes)
}

// Gap counts and logs products that the peer could not deliver.
func (l *Link) Gap(gap feed.Gap) {
	l.mu.Lock()
	l.state.Gaps++
	l.state.Lost += gap.Count()
	l.mu.Unlock()
	l.log.Warn("gap in the feed from peer", "gap", gap.Error())
}

// Position records how far the session has come in the peer's spool.
func (l *Link) Position(p feed.Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.Position = p
}

func (l *Link) report() report.Peer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// ended records the end of a session. It returns the failures in a row, which
// are 0 if the session worked, and whether it was established.
func (l *Link) ended(cause error) (failures int, established bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	established = l.state.State == report.Connected
	switch {
	case !established:
		l.state.Failures++
	case time.Since(l.state.Since) >= provingTime || l.advanced():
		l.futile = 0
	case l.futile < futileForgiven:
		l.futile++
	default:
		l.state.Failures = l.before.Failures + 1
	}
	l.state.Error = cause.Error()
	return l.state.Failures, established
}

// advanced reports whether the session has brought anything. A position is the
// better sign, since products that could not be stored are sent again.
func (l *Link) advanced() bool {
	if l.state.Position.IsZero() {
		return l.state.Products > l.before.Products
	}
	return l.state.Position != l.before.Position
}

func (l *Link) setState(state report.State, next time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enter(state, next)
}

func (l *Link) enter(state report.State, next time.Time) {
	if l.state.State != state {
		l.state.State, l.state.Since = state, time.Now()
	}
	l.state.NextAttempt = next
}
