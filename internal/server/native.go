package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// Heartbeats and acknowledgements come at least this often, and more often
// where a timeout is short.
const (
	maxHeartbeat = 5 * time.Second
	maxAckEvery  = 500 * time.Millisecond
	minAckEvery  = 10 * time.Millisecond
)

// chaseDelay is how far a heartbeat follows an urgent product. If a full router
// has dropped the product, TCP learns of it from the heartbeat in one round
// trip, where its own timer takes more than two.
const chaseDelay = 25 * time.Millisecond

// A native is the session of one subscriber. One goroutine sends, and owns
// all but the atomics; another hears the client.
type native struct {
	server  *Server
	log     hclog.Logger
	conn    *wire.Conn
	visitor *visitor
	request wire.Subscribe
	wish    netfilter.Matcher
	queue   *queue // nil for a client that only watches
	reader  *spool.Reader
	start   feed.Position // what the client asked for
	refused *feed.Gap     // the part of that which it may not have

	terms     terms
	heartbeat time.Duration
	ackEvery  time.Duration
	patience  atomic.Int64
	heard     atomic.Bool // the client has made progress since the last write

	out      io.Writer
	deflater *zstd.Encoder
	lastSent time.Time
	untold   bool // products have been passed over since the last heartbeat
	gossipAt time.Time
	chase    <-chan time.Time
}

func (n *native) apply(t terms) {
	n.terms = t
	matcher := ""
	if r := n.request; t.matcher != "" && len(r.Keys) == 0 && r.From != wire.FromLatest {
		matcher = fmt.Sprintf("%s %q", t.matcher, r.Match)
	}
	n.reader.SetMatch(netfilter.Both(t.match, n.wish), matcher)
	n.heartbeat = max(min(t.Stall()/4, cmp.Or(n.request.Silence, time.Hour)/4, maxHeartbeat), minAckEvery)
	n.ackEvery = min(n.heartbeat, maxAckEvery)
	n.patience.Store(int64(t.Stall() + n.ackEvery))
	if n.queue != nil {
		n.server.queues.setTerms(n.queue, t)
	}
}

func (n *native) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	// Closing is also what frees a write to a client that has stopped reading.
	defer context.AfterFunc(ctx, func() { _ = n.conn.Close() })()
	group.Go(n.listen)
	group.Go(func() error { return n.send(ctx) })
	return group.Wait()
}

// listen takes acknowledgements, and ends when they show no progress for too
// long. Heartbeats give even the client of a silent feed something to read.
func (n *native) listen() error {
	var last wire.Ack
	for progress := true; ; {
		if progress {
			n.restartTimeout()
			n.heard.Store(true)
		}
		f, err := n.conn.Next()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.New("it took nothing within the write timeout and its retries")
		} else if err != nil {
			return err
		}
		var ack wire.Ack
		var news wire.Announce
		if progress = false; f.Type == wire.TypeAnnounce {
			if gossip := n.server.hooks.Gossip; gossip != nil && f.Decode(&news) == nil {
				gossip.Hear(n.conn, news.Nodes)
			}
			continue
		}
		if err := f.Decode(&ack); err != nil {
			return err
		}
		progress, last = ack != last, ack
		if n.queue != nil && ack.Position.Spool == n.server.spool.ID() {
			n.server.queues.move(n.queue, ack.Position)
		}
	}
}

func (n *native) restartTimeout() {
	// On a closed connection the next read fails too.
	_ = n.conn.Net.SetReadDeadline(time.Now().Add(time.Duration(n.patience.Load())))
}

// writing keeps the time in which a client had nothing to read from counting against it.
func (n *native) writing() {
	if n.heard.Swap(false) {
		n.restartTimeout()
	}
}

func (n *native) send(ctx context.Context) error {
	if err := n.open(); err != nil {
		return err
	}
	timer := time.NewTimer(n.ackEvery)
	defer timer.Stop()
	for caughtUp := false; ; {
		ready := n.reader.Ready()
		idle := !wait.IsClosed(ready)
		var err error
		if idle && !caughtUp {
			caughtUp, err = true, n.beat(true)
		}
		if idle && err == nil && n.deflater != nil {
			err = n.deflater.Flush()
		}
		if err != nil {
			return err
		}
		ticked, untold := false, n.untold
		select {
		case <-ready:
		case <-timer.C:
			ticked = true
		case <-n.terms.config.replaced:
			ticked = true
		case <-n.chase:
			ticked, n.untold = true, true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if config := n.server.config.Load(); config != n.terms.config {
			if err := n.renew(ctx, config); err != nil {
				return err
			}
			ticked = true
		}
		if ticked {
			err = n.tick(idle)
		} else {
			err = n.step()
		}
		if err != nil {
			return err
		}
		if ticked || n.untold && !untold {
			timer.Reset(n.nextTick())
		}
	}
}

// open accepts the subscription. Its heartbeat repeats the client's own
// position, so that nothing is passed over before its gap has been told.
func (n *native) open() (err error) {
	n.out = n.conn.Net
	first := wire.Heartbeat{Position: n.reader.Position(), Snapshot: n.reader.InSnapshot(), AckEvery: n.ackEvery}
	if n.refused != nil || n.reader.Broken() {
		first.Position = n.start
	}
	if err := n.message(first); err != nil {
		return err
	}
	if n.request.Compress {
		n.deflater, err = zstd.NewWriter(n.out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		n.out = n.deflater
	}
	if err != nil || n.refused == nil {
		return err
	}
	return n.gap(*n.refused)
}

// renew applies a reloaded configuration.
func (n *native) renew(ctx context.Context, config *Config) error {
	t, err := config.termsFor(ctx, n.visitor)
	if err != nil {
		_ = n.message(&wire.Error{Code: wire.CodeDenied, Message: err.Error()}) // the connection ends either way
		return err
	}
	n.apply(t)
	return n.beat(false)
}

// nextTick returns how long tick can wait. Waking is most of what an idle client costs.
func (n *native) nextTick() time.Duration {
	if n.untold || n.server.hooks.Gossip != nil {
		return n.ackEvery
	}
	return time.Until(n.lastSent.Add(n.heartbeat))
}

func (n *native) tick(idle bool) error {
	if gossip := n.server.hooks.Gossip; gossip != nil && n.queue != nil && time.Now().After(n.gossipAt) {
		nodes, pause := gossip.Tell()
		n.gossipAt = time.Now().Add(pause)
		if err := n.message(wire.Announce{Nodes: nodes}); err != nil {
			return err
		}
	}
	if !n.untold && time.Since(n.lastSent) < n.heartbeat-n.ackEvery/2 {
		return nil
	}
	if err := n.beat(idle); err != nil || n.deflater == nil {
		return err
	}
	return n.deflater.Flush()
}

// step sends the next run of products, or the next gap.
func (n *native) step() error {
	next, snapshot := n.reader.Frames, n.reader.InSnapshot()
	if n.request.NoBodies {
		next = n.reader.Notices
	}
	step, err := next()
	if err != nil {
		n.log.Error("cannot read the spool for a client", "cause", err)
		return err
	}
	if filtered := n.reader.Filtered(); filtered > 0 {
		if n.untold = true; n.queue != nil {
			n.server.filtered.Add(filtered)
		}
	}
	if n.request.Urgent && !step.Empty() {
		n.chase = time.After(chaseDelay)
	}
	for !step.Empty() {
		n.writing()
		size, err := step.WriteSome(n.out)
		if n.count(size); err != nil {
			return err
		}
	}
	if step.Gap != nil {
		err = n.gap(*step.Gap)
	}
	if err == nil && snapshot && !n.reader.InSnapshot() {
		return n.beat(false)
	}
	return err
}

func (n *native) count(size int) {
	n.lastSent = time.Now()
	n.server.sent.Add(uint64(size))
	if n.queue != nil {
		n.queue.sent.Add(uint64(size))
	}
}

func (n *native) gap(gap feed.Gap) error {
	if n.queue != nil {
		n.queue.lost.Add(gap.Count())
		n.log.Warn("a client has lost products", "gap", gap)
	}
	return n.message(wire.Gap{Gap: gap, Position: n.reader.Position()})
}

func (n *native) beat(caughtUp bool) error {
	// The reader's position is already past a break, which must be told first.
	if n.reader.Broken() {
		return n.step()
	}
	n.untold = false
	return n.message(wire.Heartbeat{Position: n.reader.Position(), CaughtUp: caughtUp, Snapshot: n.reader.InSnapshot(), AckEvery: n.ackEvery})
}

func (n *native) message(m wire.Message) error {
	frame, err := wire.Append(nil, m)
	if err != nil {
		return fmt.Errorf("encode a message: %w", err)
	}
	n.writing()
	n.lastSent = time.Now()
	_, err = n.out.Write(frame)
	return err
}
