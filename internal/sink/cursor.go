package sink

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// A plan describes one consumer.
type plan struct {
	kind, name string
	// text changes with the consumer's configuration. A reload restarts those
	// whose text is different, or empty.
	text string
	// matcher makes a new Matcher for the products that the consumer wants.
	matcher func() netfilter.Matcher
	// terms, if any, hold for all that it wants, and let the scanner find them.
	terms *netfilter.Terms
	// open must not wait for the destination. It is tried again after an error.
	open func(env) (consumer, error)
	// moved, if set, is told each position that the cursor reaches.
	moved func(feed.Position)
}

// id names a consumer in what is stored. An action keeps it when its kind changes.
func (p plan) id() string {
	switch p.kind {
	case kindFiles:
		return kindFiles
	case kindFilter:
		return "filter-" + p.name
	}
	return "action-" + foldName(p.name)
}

// An env is what the node gives a consumer that is being opened.
type env struct {
	log            hclog.Logger // names the consumer
	maxProductSize int
	start          feed.Position // after which products will be delivered
	health         *health
	flusher        *flusher
	ledgerDir      string
}

// slowAfter is how long a consumer may keep a product waiting before it is called slow.
const slowAfter = 10 * time.Second

// A prompt worker has done its work on a product when deliver returns. What it
// calls unfinished is only not safe from a crash yet, and so is no backlog.
type prompt interface {
	worker
	prompt()
}

// A cursor feeds one consumer from the spool.
type cursor struct {
	plan
	env   env
	spool *spool.Spool
	hold  *spool.Hold
	watch *watch // nil unless the plan has terms

	stop    context.CancelFunc // nil until started
	stopped chan struct{}

	mu     sync.Mutex
	at     feed.Position // all up to here is delivered
	worker worker        // the consumer, while it is open and if it is one
	slow   bool
}

func (c *cursor) start() {
	ctx, cancel := context.WithCancel(context.Background())
	c.stop, c.stopped = cancel, make(chan struct{})
	go func() {
		defer close(c.stopped)
		for t := (tries{}); ctx.Err() == nil; {
			c.env.health.failed(ctx, &t, nil, c.session(ctx))
		}
	}()
}

// session opens the consumer, and feeds it until ctx ends or its work fails.
func (c *cursor) session(ctx context.Context) error {
	c.env.start = c.position()
	to, err := c.open(c.env)
	if err != nil {
		return err
	}
	defer to.close()
	group, groupCtx := errgroup.WithContext(ctx)
	if w, ok := to.(worker); ok {
		c.mu.Lock()
		c.worker = w
		c.mu.Unlock()
		group.Go(func() error { return w.work(groupCtx) })
	}
	group.Go(func() error {
		if c.watch != nil {
			return c.feedSpans(groupCtx, to)
		}
		return c.feedAll(groupCtx, to)
	})
	err = group.Wait()

	safe := c.safe()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at, c.worker = safe, nil
	if c.watch != nil {
		c.watch.rewind(safe)
	}
	return err
}

func (c *cursor) move(to feed.Position) {
	c.mu.Lock()
	c.at = to
	c.mu.Unlock()
	if c.watch == nil {
		c.hold.Move(c.done())
	}
	if c.moved != nil {
		c.moved(to)
	}
}

// position returns how far the consumer has been given its products.
func (c *cursor) position() feed.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reached()
}

func (c *cursor) reached() feed.Position {
	if c.watch != nil {
		return c.watch.advance(c.at)
	}
	return c.at
}

// safe returns the position from which to start after a crash.
func (c *cursor) safe() feed.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.finished()
}

// done returns the position up to which the consumer has done its work.
func (c *cursor) done() feed.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.worker.(prompt); ok {
		return c.reached()
	}
	return c.finished()
}

func (c *cursor) finished() feed.Position {
	// In this order: a worker knows of a product before the cursor passes it.
	at := c.reached()
	if c.worker != nil {
		if first := c.worker.unfinished(); !first.IsZero() {
			return before(first)
		}
	}
	return at
}

// review is called now and then, for what an idle or stuck cursor cannot do itself.
func (c *cursor) review(newest feed.Position) {
	at := c.done()
	c.hold.Move(at)
	var behind time.Duration
	if at.Seq != newest.Seq {
		behind = report.Seconds(c.spool.Backlog(at).Secs)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	slow := behind > slowAfter
	if slow && !c.slow {
		c.env.log.Warn("a consumer is slow or stuck; its products wait in the spool", "behind", report.Span(behind))
	}
	c.slow = slow
}

func (c *cursor) report(newest feed.Position) report.Sink {
	h := c.env.health
	r := report.Sink{
		Name: c.name, Kind: c.kind, State: report.Running,
		Done: h.done.Load(), SetAside: h.setAside.Load(), Lost: h.lost.Load(),
	}
	c.mu.Lock()
	slow := c.slow
	c.mu.Unlock()
	if at := c.done(); at.Seq != newest.Seq {
		r.Backlog = c.spool.Backlog(at)
	}
	if err := h.failure(); err != nil {
		r.State, r.Error = report.Failing, err.Error()
	} else if slow {
		r.State = report.Slow
	}
	return r
}
