package sink

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"example.com/nbspd/feed"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// A cursor that is more than farBehind products behind reads ahead of its
// consumer, by up to so many batches and bytes.
const (
	farBehind    = 8
	aheadBatches = 16
	aheadBytes   = 4 << 20
)

// feedAll reads the whole spool.
func (c *cursor) feedAll(ctx context.Context, to consumer) error {
	match := c.matcher()
	for {
		if err := c.follow(ctx, match, to); err != nil {
			return err
		}
		if err := c.catchUp(ctx, match, to); err != nil {
			return err
		}
	}
}

// follow delivers products as they come, until it is far behind.
func (c *cursor) follow(ctx context.Context, match netfilter.Matcher, to consumer) error {
	reader := c.spool.NewReader(c.position(), match)
	defer reader.Close()
	for {
		at, err := c.step(ctx, reader, to)
		if err != nil || at.Seq+farBehind < c.spool.Newest().Seq {
			return err
		}
		select {
		case <-reader.Ready():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp delivers a backlog while another goroutine reads and checks it.
func (c *cursor) catchUp(ctx context.Context, match netfilter.Matcher, to consumer) error {
	type fetched struct {
		spool.Batch
		reader *spool.Reader // which owns the bodies
		size   int64
	}
	var (
		fetcher errgroup.Group
		queue   = make(chan fetched, aheadBatches)
		room    = semaphore.NewWeighted(aheadBytes)
	)
	fetcher.Go(func() (err error) {
		defer close(queue)
		for at := c.position(); at.Seq < c.spool.Newest().Seq; {
			next := fetched{reader: c.spool.NewReader(at, match)}
			next.Batch, err = next.reader.Read()
			for i := range next.Products {
				next.size = min(next.size+int64(next.Products[i].Size), aheadBytes)
			}
			if err == nil {
				err = room.Acquire(ctx, next.size)
			}
			if err != nil {
				next.reader.Close()
				return err
			}
			at = next.Next
			queue <- next
		}
		return nil
	})
	var err error
	for next := range queue {
		if err == nil {
			err = c.deliver(ctx, next.Batch, to)
		}
		next.reader.Close()
		room.Release(next.size)
	}
	return cmp.Or(fetcher.Wait(), err)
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
