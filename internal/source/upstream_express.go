package source

import (
	"context"
	"errors"
	"fmt"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
)

// runExpress keeps a second subscription, to the few products that may
// overtake a backlog. The main one brings them again, as duplicates, so the
// lane need keep nothing on disk and can lose nothing. It starts from live:
// overtaking a snapshot would leave a key with its older value.
func (u *Upstream) runExpress(ctx context.Context, connect Connector, live <-chan feed.Position) error {
	select {
	case start := <-live:
		if u.expressed.Spool != start.Spool || u.expressed.Seq < start.Seq {
			u.expressed = start
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	conn, err := connect(ctx)
	if err != nil {
		return fmt.Errorf("express lane: %w", err)
	}
	request := u.request(u.expressed)
	request.Match, request.Urgent = append(request.Match, u.Slave.Express), true
	stream, err := client.Open(ctx, conn, request, u.Spool.MaxProductSize())
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeBusy {
		u.Log.Warn("the master has no room for the express lane; products arrive in order", "master", u.Source)
		return nil
	} else if err != nil {
		return fmt.Errorf("express lane: %w", err)
	}
	defer stream.Close()
	for {
		batch, err := stream.Next()
		if err != nil {
			return fmt.Errorf("express lane: %w", err)
		}
		// Their positions must not pass for that of the main subscription.
		for i := range batch.Products {
			batch.Products[i].Position = feed.Position{}
		}
		if _, err := u.store(ctx, batch.Products); err != nil {
			return err
		}
		u.expressed = batch.Position
	}
}
