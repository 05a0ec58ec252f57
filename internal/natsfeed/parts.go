package natsfeed

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// partsAtOnce is how many parts are asked for before the first has come.
const partsAtOnce = 4

// ErrEvicted marks a product whose parts have left their stream.
var ErrEvicted = errors.New("the product's parts are no longer in the stream")

// Complete fetches e's body if it is in parts. The caller has checked e.Size.
func (c *Conn) Complete(e *Envelope) error {
	if e.parts == "" {
		return nil
	}
	stream, err := c.JetStream.Stream(c.life, c.PartStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return ErrEvicted
	} else if err != nil {
		return err
	}
	body := make([]byte, e.Size)
	group, ctx := errgroup.WithContext(c.life)
	group.SetLimit(partsAtOnce)
	for i, from := 0, 0; from < len(body) && ctx.Err() == nil; i++ {
		space := body[from : from+min(e.partSize, len(body)-from)]
		from += len(space)
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, TransferPatience)
			defer cancel()
			subject := partSubject(e.parts, i)
			part, err := stream.GetLastMsgForSubject(ctx, subject)
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return c.confirmMissing(stream, subject)
			} else if err != nil {
				return err
			}
			copy(space, part.Data)
			return nil
		})
	}
	if err := errors.Join(group.Wait(), c.life.Err()); err != nil {
		return err
	}
	return e.setBody(body)
}

// confirmMissing asks the stream's leader, since any replica answers a request
// for a message, and one that lags must not cost a product.
func (c *Conn) confirmMissing(stream jetstream.Stream, subject string) error {
	info, err := stream.Info(c.life, jetstream.WithSubjectFilter(subject))
	switch {
	case err != nil:
		return err
	case !IsCurrent(info) || len(info.State.Subjects) > 0:
		return fmt.Errorf("a server of stream %s is still catching up", c.PartStream)
	}
	return ErrEvicted
}

// IsCurrent reports whether info can be relied on. While a stream has no leader,
// a replica that lags may answer for it.
func IsCurrent(info *jetstream.StreamInfo) bool {
	return info.Config.Replicas <= 1 || info.Cluster != nil && info.Cluster.Leader != ""
}
