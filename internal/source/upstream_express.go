package source

import (
	"context"
	"errors"
	"fmt"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
)

// An expressLane is a second subscription, to the few products that may
// overtake a backlog. The main one brings them again, as duplicates, so the
// lane need keep nothing on disk and can lose nothing.
type expressLane struct {
	position feed.Position
	suspect  bool
}

func (u *Upstream) runExpress(ctx context.Context, connect Connector, start feed.Position) error {
	lane := &u.express
	if lane.position.Spool != start.Spool || lane.position.Seq < start.Seq {
		*lane = expressLane{position: start}
	}
	conn, err := connect(ctx)
	if err != nil {
		return fmt.Errorf("express lane: %w", err)
	}
	request := u.request(lane.position)
	request.Match, request.Suspect = append(request.Match, u.Slave.Express), lane.suspect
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
		if lane.suspect = errors.Is(err, wire.ErrChecksum); err != nil {
			return fmt.Errorf("express lane: %w", err)
		}
		// Their positions must not pass for that of the main subscription.
		for i := range batch.Products {
			batch.Products[i].Position = feed.Position{}
		}
		if _, err := u.store(ctx, batch.Products); err != nil {
			return err
		}
		lane.position = batch.Position
	}
}
