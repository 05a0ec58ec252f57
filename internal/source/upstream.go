package source

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

// ackPause spaces out the syncs that acknowledgements need.
const ackPause = 250 * time.Millisecond

var errSelf = errors.New("that is this node, or has its node_name; a node does not feed from itself")

// An Upstream feeds the spool from one master over the native protocol. It
// runs one session at a time.
type Upstream struct {
	Log   hclog.Logger
	Spool *spool.Spool
	// Name is this node's, and Queue tells it from others of that name.
	Name, Queue string
	// Source is what the position in the master's spool is kept under.
	Source  string
	Slave   conf.Slave
	Silence time.Duration
	// Accept, if set, applies acceptpatt to a key.
	Accept func(key string) bool
	Gossip wire.Gossip // may be nil

	expressed feed.Position // how far the express lane has come
}

// A Connector opens a connection to a master.
type Connector func(context.Context) (*wire.Conn, error)

// Session dials the master, stores what it sends, and returns why that ended.
func (u *Upstream) Session(ctx context.Context, link Link, connect Connector) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	return u.Feed(ctx, link, conn, connect)
}

// Feed is Session on a connection that exists, which it closes. Without
// connect there can be no express lane.
func (u *Upstream) Feed(ctx context.Context, link Link, conn *wire.Conn, connect Connector) error {
	if conn.Peer.Spool == u.Spool.ID() || conn.Peer.Name == u.Name {
		return errors.Join(errSelf, conn.Close())
	}
	request := u.request(u.Spool.Upstream(u.Source, conn.Peer.Spool))
	express := u.Slave.Express != "" && connect != nil
	request.Queue, request.Lane = u.Queue, express && conn.Peer.Offer

	group, ctx := errgroup.WithContext(ctx)
	stream, err := client.Open(ctx, conn, request, u.Spool.MaxProductSize())
	if err != nil {
		return err
	}
	defer stream.Close()
	link.Established(conn.Peer.Name)

	acks := &acker{stream: stream, acked: request.After, wake: wait.NewSignal()}
	live := make(chan feed.Position, 1)
	group.Go(func() error { return u.receive(ctx, link, conn, stream, acks, live) })
	group.Go(func() error { return acks.run(ctx) })
	if u.Gossip != nil {
		group.Go(func() error { return announce(ctx, stream, u.Gossip) })
	}
	if express {
		group.Go(func() error { return u.runExpress(ctx, connect, live) })
	}
	if err = group.Wait(); acks.failed {
		// What came after may not be on disk, so it is asked for again.
		u.Spool.SetUpstream(u.Source, acks.acked)
	}
	return err
}

func (u *Upstream) request(after feed.Position) wire.Subscribe {
	// The last session may have ended at a damaged product, and checking one costs little.
	r := wire.Subscribe{After: after, Suspect: true, Compress: u.Slave.Compress, Silence: u.Silence}
	switch u.Slave.Start.From {
	case conf.FromOldest:
		r.From = wire.FromOldest
	case conf.FromLatest:
		r.From = wire.FromLatest
	case conf.FromAge:
		r.From, r.Age = wire.FromTime, u.Slave.Start.Age
	case conf.FromNow:
	}
	if u.Slave.Match != "" {
		r.Match = []string{u.Slave.Match}
	}
	return r
}

// receive stores what comes. It tells live, which has room for one, where the
// stream stands once any snapshot is over.
func (u *Upstream) receive(ctx context.Context, link Link, conn *wire.Conn, stream *client.Stream, acks *acker, live chan<- feed.Position) error {
	for {
		stream.SetMaxProduct(u.Spool.MaxProductSize())
		batch, err := stream.Next()
		if err != nil {
			return err
		}
		switch {
		case live != nil && batch.Heartbeat != nil && !batch.Heartbeat.Snapshot:
			live <- batch.Position
			live = nil
		case batch.Gap != nil:
			link.Gap(*batch.Gap)
		case batch.Announce != nil && u.Gossip != nil:
			u.Gossip.Hear(conn, batch.Announce.Nodes)
		case batch.Oversize != nil:
			batch.Products = []feed.Product{*batch.Oversize}
		}
		bytes := 0
		for i := range batch.Products {
			bytes += len(batch.Products[i].Body)
		}
		link.Count(len(batch.Products), bytes)
		receipt, err := u.store(ctx, batch.Products)
		if err != nil {
			return err
		}
		u.Spool.SetUpstream(u.Source, batch.Position)
		link.Position(batch.Position)
		acks.add(receipt, batch.Position)
	}
}

func (u *Upstream) store(ctx context.Context, products []feed.Product) (spool.Receipt, error) {
	if u.Accept != nil {
		products = slices.DeleteFunc(products, func(p feed.Product) bool { return !u.Accept(p.Key) })
	}
	return u.Spool.Append(ctx, spool.Wait, products)
}

func announce(ctx context.Context, stream *client.Stream, gossip wire.Gossip) error {
	for {
		nodes, pause := gossip.Tell()
		if err := stream.Announce(nodes); err != nil {
			return err
		}
		if !wait.For(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// An acker tells the master of each position once it is durable here.
type acker struct {
	stream *client.Stream
	wake   wait.Signal
	acked  feed.Position
	failed bool

	mu sync.Mutex
	// The first receipt shows whether a sync has failed since; the last covers them all.
	receipts []spool.Receipt
	position feed.Position
}

func (a *acker) add(receipt spool.Receipt, position feed.Position) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.receipts, a.position = append(a.receipts[:min(len(a.receipts), 1)], receipt), position
	a.wake.Raise()
}

func (a *acker) run(ctx context.Context) error {
	for {
		select {
		case <-a.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		a.mu.Lock()
		receipts, position := a.receipts, a.position
		a.receipts = nil
		a.mu.Unlock()
		for _, receipt := range receipts {
			if err := receipt.Sync(ctx); err != nil {
				a.failed = ctx.Err() == nil
				return err
			}
		}
		a.stream.Ack(position)
		a.acked = position
		wait.For(ctx, ackPause)
	}
}
