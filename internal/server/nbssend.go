package server

import (
	"context"
	"errors"
	"os"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/spool"
)

const (
	// smallBody is the largest body that each session checks and sums for itself.
	smallBody = 16 << 10
	// writeSize is enough to make system calls cheap, and still fits the processor's cache.
	writeSize = 256 << 10
)

var errTooLargeForNBS1 = errors.New("it is too large for NBS1; use the native protocol")

func (n *nbsSession) keepAlive(ctx context.Context) error {
	if time.Since(n.wrote) < keepAliveEvery {
		return nil
	}
	n.out = nil // an idle client has no use for the room that its last backlog took
	if n.protocol == nbs.NBS1 {
		n.out = nbs.KeepAlive()
		n.flight.add(len(n.out), n.reader.Position())
	}
	return n.flush(ctx)
}

// step sends the next batch of products.
func (n *nbsSession) step(ctx context.Context) error {
	batch, large, err := n.reader.ReadUpTo(smallBody)
	if err != nil {
		n.log.Error("cannot read the spool for a client", "cause", err)
		return err
	}
	n.server.filtered.Add(n.reader.Filtered())
	if batch.Gap != nil {
		n.queue.lost.Add(batch.Gap.Count())
		n.log.Warn("a client has lost products", "gap", *batch.Gap)
	}
	if n.protocol == nbs.NBS1 {
		err = n.addFiles(ctx, batch.Products, large)
	} else {
		err = n.addPaths(ctx, batch.Products)
	}
	if err != nil {
		return err
	}
	n.flight.add(0, batch.Next)
	return n.flush(ctx)
}

// addFiles adds the NBS1 packets of products.
func (n *nbsSession) addFiles(ctx context.Context, products []feed.Product, large []spool.Body) error {
	for i := range products {
		var body *spool.Body
		if len(large) > 0 && large[0].Index == i {
			body, large = &large[0], large[1:]
		}
		switch p := &products[i]; {
		case !p.IsWhole():
		case int64(p.Size) > nbs.MaxProductSize:
			n.lose(p, errTooLargeForNBS1)
		case body == nil:
			n.flight.add(nbs.PacketsSize(p.Size), p.Position)
			n.out = nbs.AppendProduct(n.out, p)
		default:
			if err := n.addLarge(ctx, p, *body); err != nil {
				return err
			}
		}
	}
	return nil
}

// addLarge adds a product block by block and writes as it goes, so that its size costs no memory.
func (n *nbsSession) addLarge(ctx context.Context, p *feed.Product, body spool.Body) error {
	sums, err := n.server.sums.of(p, body)
	if errors.Is(err, spool.ErrDamaged) {
		n.lose(p, err)
		return nil
	} else if err != nil {
		return err
	}
	n.flight.add(nbs.PacketsSize(p.Size), p.Position)
	for i, sum := range sums {
		n.out, err = body.AppendPart(nbs.AppendHeader(n.out, p, i, sum), i*nbs.BlockSize, nbs.BlockSize)
		if err == nil && len(n.out) >= writeSize {
			err = n.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addPaths adds the NBS2 packets of products, once their files are there.
func (n *nbsSession) addPaths(ctx context.Context, products []feed.Product) error {
	for i := range products {
		p := &products[i]
		if !p.IsWhole() {
			continue
		}
		path, err := n.server.hooks.AwaitFile(ctx, p)
		if err == nil {
			path, err = n.links.fit(n.terms.config.spoolDir, path, p)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			n.lose(p, err)
			continue
		}
		before := len(n.out)
		n.out = nbs.NewNotice(p, path).AppendPacket(n.out, n.terms.config.spoolDir)
		n.flight.add(len(n.out)-before, p.Position)
	}
	return nil
}

func (n *nbsSession) lose(p *feed.Product, cause error) {
	n.queue.lost.Add(1)
	n.log.Warn("a product cannot be sent to a client", "product", p.Name, "cause", cause)
}

// flush writes all that has been added, however slowly the client takes it.
func (n *nbsSession) flush(ctx context.Context) error {
	rest := n.out
	n.out = n.out[:0]
	for len(rest) > 0 {
		n.wrote = time.Now()
		if n.acknowledged == n.written {
			n.progressed = n.wrote
		}
		if err := n.conn.SetWriteDeadline(n.wrote.Add(n.period())); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		size, err := n.conn.Write(rest)
		rest = rest[size:]
		n.written += int64(size)
		n.server.sent.Add(uint64(size))
		n.queue.sent.Add(uint64(size))
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = n.observe()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// observe moves the queue by what TCP has acknowledged, and fails if the client has stalled.
func (n *nbsSession) observe() error {
	unacknowledged, err := sendQueue(n.conn)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	now := time.Now()
	if acknowledged := n.written - unacknowledged; acknowledged > n.acknowledged || acknowledged == n.flight.encoded {
		n.acknowledged, n.progressed = acknowledged, now
	}
	n.flight.acknowledge(n.acknowledged, now)
	n.server.queues.move(n.queue, n.flight.safe)
	received := n.flight.received
	n.queue.received.Store(&received)
	if now.Sub(n.progressed) > n.terms.Stall() {
		return errors.New("it took nothing within the write timeout and its retries")
	}
	return nil
}
