package sink

import (
	"bytes"
	"context"
	"errors"
	"math"

	"example.com/nbspd/feed"
	"example.com/nbspd/spool"
)

// feedAll reads the whole spool.
func (c *cursor) feedAll(ctx context.Context, to consumer) error {
	reader := c.spool.NewReader(c.position(), c.matcher())
	defer reader.Close()
	for {
		if _, err := c.step(ctx, reader, to); err != nil {
			return err
		}
		select {
		case <-reader.Ready():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// feedSpans reads only where the scanner has found something.
func (c *cursor) feedSpans(ctx context.Context, to consumer) error {
	match := c.matcher()
	for {
		next, err := c.watch.next(ctx)
		if err != nil {
			return err
		}
		if from, wanted := next.resume(c.position()); wanted {
			c.move(from)
			if err := c.feedThrough(ctx, c.spool.NewReader(from, match), next.last, to); err != nil {
				return err
			}
		}
		c.watch.finish()
	}
}

func (c *cursor) feedThrough(ctx context.Context, reader *spool.Reader, last feed.Position, to consumer) error {
	defer reader.Close()
	for {
		if at, err := c.step(ctx, reader, to); err != nil || at.Seq >= min(last.Seq, c.spool.Newest().Seq) {
			return err
		}
	}
}

// streamSize is the size above which a body goes to a streamer in pieces.
const streamSize = 256 << 10

// step delivers the reader's next batch, and returns the position after it.
func (c *cursor) step(ctx context.Context, reader *spool.Reader, to consumer) (feed.Position, error) {
	limit := math.MaxInt
	streams, ok := to.(streamer)
	if ok {
		limit = streamSize
	}
	batch, large, err := reader.ReadUpTo(limit)
	if err != nil {
		return batch.Next, err
	}
	if batch.Gap != nil {
		c.env.health.missed(*batch.Gap)
	}
	next := 0
	for _, body := range large {
		if err := c.deliver(ctx, batch.Products[next:body.Index], to); err != nil {
			return batch.Next, err
		}
		if err := c.stream(ctx, batch.Products[body.Index], body, streams); err != nil {
			return batch.Next, err
		}
		next = body.Index + 1
	}
	if err := c.deliver(ctx, batch.Products[next:], to); err != nil {
		return batch.Next, err
	}
	c.move(batch.Next)
	return batch.Next, ctx.Err()
}

// stream delivers a product whose body is in the log. It leaves all trouble to
// deliver, which needs the body to compare it or to set it aside.
func (c *cursor) stream(ctx context.Context, p feed.Product, body spool.Body, to streamer) error {
	if to.stream(ctx, &p, body) == nil {
		c.delivered(to, 1, p.Position)
		return nil
	}
	whole := bytes.NewBuffer(make([]byte, 0, p.Size))
	if _, err := body.WriteTo(whole); errors.Is(err, spool.ErrDamaged) {
		c.env.health.missed(feed.Gap{Reason: feed.GapDamaged, First: p.Position.Seq, Last: p.Position.Seq})
		c.move(p.Position)
		return nil
	} else if err != nil {
		return err
	}
	p.Body = whole.Bytes()
	return c.deliver(ctx, []feed.Product{p}, to)
}

// deliver returns once the consumer has had all of products, or ctx ends.
func (c *cursor) deliver(ctx context.Context, products []feed.Product, to consumer) error {
	for t := (tries{}); len(products) > 0; {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n, err := to.deliver(ctx, products)
		if n > 0 {
			c.delivered(to, n, products[n-1].Position)
			products, t = products[n:], tries{}
		}
		if err == nil {
			continue
		}
		if p := &products[0]; c.env.health.failed(ctx, &t, newParcel(p, p.Body), err) {
			c.move(p.Position)
			products = products[1:]
		}
	}
	return nil
}

func (c *cursor) delivered(to consumer, count int, last feed.Position) {
	c.move(last)
	if _, judgesItself := to.(judge); !judgesItself {
		c.env.health.done.Add(uint64(count))
		c.env.health.succeeded()
	}
}
