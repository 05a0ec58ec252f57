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
}

func newLink(log hclog.Logger, address string, discovered bool) *Link {
	return &Link{
		log:   log.With("peer", address),
		state: report.Peer{Address: address, Discovered: discovered, State: report.Connecting, Since: time.Now()},
	}
}

// Established says that the session works, which clears the peer's failures.
// The name is the peer's own, or empty if its protocol has none.
func (l *Link) Established(name string) {
	l.mu.Lock()
	changed := l.state.State != report.Connected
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

// ended records the end of a session, and returns the failures in a row: 0 if it had worked.
func (l *Link) ended(cause error) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state.State != report.Connected {
		l.state.Failures++
	}
	l.state.Error = cause.Error()
	return l.state.Failures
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
