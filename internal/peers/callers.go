package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

// maxCallers bounds the sessions that are held, since one listed host can call under any number of names.
const maxCallers = 1024

var errReplaced = errors.New("the peer has dialled again")

// Callers keeps the sessions of the masters that dial this node. Such a
// master cannot be redialled, so its session is held until it calls again.
type Callers struct {
	log hclog.Logger

	mu      sync.Mutex
	callers []*caller
}

// A Call says who has dialled. A master is known again by either field, since
// NAT can give it another address, and a wipe another spool.
type Call struct {
	// Key is its name and address, as shown in logs and status.
	Key   string
	Spool feed.SpoolID
}

type caller struct {
	Call
	link *Link
	// While a connection is up, hangUp ends it and done is then closed. Between
	// connections both are nil, and expiry is running.
	hangUp context.CancelCauseFunc
	done   chan struct{}
	expiry *time.Timer
	lanes  chan *wire.Conn
}

// NewCallers returns an empty list of callers.
func NewCallers(log hclog.Logger) *Callers { return &Callers{log: log} }

// Answer runs the session of a master that has dialled, and then holds its
// state for as long as policy says. A connection that the master has given up
// on, and that still looks alive from here, is ended first.
func (c *Callers) Answer(ctx context.Context, policy Policy, call Call, session Session) error {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	caller, err := c.claim(call, hangUp)
	if err != nil {
		return err
	}
	err = session(ctx, caller.link)
	cause := context.Cause(ctx)
	if cause == nil {
		cause = endOf(err)
	}
	caller.link.ended(cause)
	if !errors.Is(cause, context.Canceled) {
		caller.link.log.Warn("lost the connection from a master that dials this node", "held_for", policy.SessionHold(), "error", cause)
	}
	c.hold(caller, policy.SessionHold())
	return err
}

// index returns where in c.callers the master that made a call is, or -1.
func (c *Callers) index(call Call) int {
	i := slices.IndexFunc(c.callers, func(other *caller) bool { return other.Key == call.Key })
	if i < 0 {
		i = slices.IndexFunc(c.callers, func(other *caller) bool { return other.Spool == call.Spool })
	}
	return i
}

// running returns the channels of a master's session, which are nil if it has none.
func (c *Callers) running(call Call) (lanes chan *wire.Conn, done <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.index(call); i >= 0 && c.callers[i].done != nil {
		return c.callers[i].lanes, c.callers[i].done
	}
	return nil, nil
}

// OfferLane hands a master's second connection to its session, and returns once that has ended.
func (c *Callers) OfferLane(call Call, conn *wire.Conn) {
	lanes, done := c.running(call)
	if done == nil {
		return
	}
	select {
	case lanes <- conn:
		<-done
	case <-done:
	}
}

// AwaitLane is how a session, which cannot dial, gets the connection of OfferLane.
func (c *Callers) AwaitLane(ctx context.Context, call Call) (*wire.Conn, error) {
	lanes, _ := c.running(call)
	select {
	case conn := <-lanes:
		return conn, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Callers) claim(call Call, hangUp context.CancelCauseFunc) (*caller, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		i := c.index(call)
		if i < 0 {
			if len(c.callers) >= maxCallers {
				return nil, fmt.Errorf("%d masters have dialled this node already; forward to another", maxCallers)
			}
			i = len(c.callers)
			c.callers = append(c.callers, &caller{link: newLink(c.log, call.Key, false), lanes: make(chan *wire.Conn)})
		}
		caller := c.callers[i]
		if caller.done == nil {
			caller.stopExpiry()
			caller.Call, caller.hangUp, caller.done = call, hangUp, make(chan struct{})
			caller.link.rename(c.log, call.Key)
			caller.link.setState(report.Connecting, time.Time{})
			return caller, nil
		}
		caller.hangUp(errReplaced)
		done := caller.done
		c.mu.Unlock()
		<-done
		c.mu.Lock()
	}
}

func (c *Callers) hold(held *caller, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(held.done)
	held.hangUp, held.done = nil, nil
	held.link.setState(report.Waiting, time.Time{})
	var expiry *time.Timer
	expiry = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// The master may have called just as the timer fired.
		if held.expiry == expiry {
			c.callers = slices.DeleteFunc(c.callers, func(other *caller) bool { return other == held })
			held.link.log.Warn("master has not dialled again; its session is dropped")
		}
	})
	held.expiry = expiry
}

func (c *caller) stopExpiry() {
	if c.expiry != nil {
		c.expiry.Stop()
		c.expiry = nil
	}
}

// Close drops the sessions that are held. Call it once every Answer has returned.
func (c *Callers) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, caller := range c.callers {
		caller.stopExpiry()
	}
	c.callers = nil
}

// Report returns the state of each caller, in the order of their first calls.
func (c *Callers) Report() []report.Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	reports := make([]report.Peer, len(c.callers))
	for i, caller := range c.callers {
		reports[i] = caller.link.report()
	}
	return reports
}
