package sink

import (
	"context"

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

// step delivers the reader's next batch, and returns the position after it.
func (c *cursor) step(ctx context.Context, reader *spool.Reader, to consumer) (feed.Position, error) {
	batch, err := reader.Read()
	if err == nil {
		err = c.deliver(ctx, batch, to)
	}
	return batch.Next, err
}

// deliver returns once the consumer has had all of a batch, or ctx ends.
func (c *cursor) deliver(ctx context.Context, batch spool.Batch, to consumer) error {
	h := c.env.health
	if batch.Gap != nil {
		h.missed(*batch.Gap)
	}
	_, judgesItself := to.(judge)
	var t tries
	for products := batch.Products; len(products) > 0; {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n, err := to.deliver(ctx, products)
		if n > 0 {
			c.move(products[n-1].Position)
			products, t = products[n:], tries{}
			if !judgesItself {
				h.done.Add(uint64(n))
				h.succeeded()
			}
		}
		if err == nil {
			continue
		}
		if p := &products[0]; h.failed(ctx, &t, newParcel(p, p.Body), err) {
			c.move(p.Position)
			products = products[1:]
		}
	}
	c.move(batch.Next)
	return ctx.Err()
}
