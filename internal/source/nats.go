package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/natsfeed"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

const (
	natsBatch      = 1024
	natsBatchBytes = 4 << 20
	// natsLinger is how long a batch waits for a message that is known to be coming.
	natsLinger = 2 * time.Millisecond
)

// NATS is a slave of a JetStream stream, alone or as one of a group.
type NATS struct {
	Log    hclog.Logger
	Spool  *spool.Spool
	Master conf.Master
	Start  conf.Start
	// Match is slave_match. A stream cannot apply it, so it is applied here.
	Match *netfilter.Terms
	// Accept, if set, applies acceptpatt to a key.
	Accept func(key string) bool
}

// Session dials the cluster once, stores what it sends, and returns why that ended.
func (s NATS) Session(ctx context.Context, link Link) error {
	// The connection outlives ctx, so that what was stored can be acknowledged.
	// Until there is any such thing, nothing is gained by waiting.
	lasting, stop := wait.WithGrace(ctx, grace)
	defer stop()
	keepGrace := context.AfterFunc(ctx, stop)
	conn, err := natsfeed.Dial(lasting, s.Master.NATS)
	if err != nil {
		return err
	}
	defer conn.Close()
	r := &natsReceiver{NATS: s, conn: conn, link: link, match: s.Match.Matcher()}
	messages, err := r.subscribe(conn.Context())
	if err != nil {
		return conn.Blame(err)
	}
	defer messages.Stop()
	keepGrace()
	link.Established(r.name())

	receiving, cancel := context.WithCancel(conn.Context())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	for err == nil {
		err = r.receive(receiving, messages)
		err = errors.Join(err, r.flush(lasting))
	}
	if ctx.Err() != nil {
		_ = conn.Flush() // an acknowledgement that is lost costs a repeat, not a product
		return ctx.Err()
	}
	return conn.Blame(err)
}

// A natsReceiver is the state of one session.
type natsReceiver struct {
	NATS
	conn  *natsfeed.Conn
	link  Link
	match netfilter.Matcher

	// at is the last message dealt with; see nats_position.go.
	at, saved feed.Position
	// delivered is the number of messages that a slave on its own has had.
	delivered uint64

	batch    []feed.Product
	messages []jetstream.Msg // all that the batch came from
	bytes    int
}

func (r *natsReceiver) inGroup() bool { return r.Master.NATS.Group != "" }

func (r *natsReceiver) name() string {
	if r.inGroup() {
		return r.conn.Stream + "/" + r.Master.NATS.Group
	}
	return r.conn.Stream
}

// receive waits for one message, and adds to the batch those that follow at once.
func (r *natsReceiver) receive(ctx context.Context, messages jetstream.MessagesContext) error {
	patience := jetstream.NextContext(ctx)
	for len(r.messages) < natsBatch && r.bytes < natsBatchBytes && ctx.Err() == nil {
		message, err := messages.Next(patience)
		switch {
		case errors.Is(err, nats.ErrTimeout):
			return nil
		case errors.Is(err, jetstream.ErrNoHeartbeat):
			return fmt.Errorf("stream %s has fallen silent; check that most of its servers are up", r.conn.Stream)
		case err != nil:
			return err
		}
		meta, err := message.Metadata()
		if err == nil {
			err = r.take(message, meta)
		}
		if err != nil || meta.NumPending == 0 {
			return err
		}
		patience = jetstream.NextMaxWait(natsLinger)
	}
	return ctx.Err()
}

// take adds a message's product to the batch, or accounts for its loss.
func (r *natsReceiver) take(message jetstream.Msg, meta *jetstream.MsgMetadata) error {
	next, err := r.advance(meta)
	if err != nil {
		return err
	}
	seq := meta.Sequence.Stream
	e, err := natsfeed.Decode(message.Subject(), message.Headers(), message.Data())
	wanted := err == nil && (r.Accept == nil || r.Accept(e.Key))
	// One that is too large goes on without its parts, for the spool to refuse and count.
	if wanted && e.Size <= r.Spool.MaxProductSize() {
		err = r.conn.Complete(&e)
	}
	switch {
	case errors.Is(err, natsfeed.ErrEvicted):
		r.link.Gap(feed.Gap{Reason: feed.GapEvicted, First: seq, Last: seq})
	case errors.Is(err, natsfeed.ErrDamaged):
		r.Log.Error("cannot take a product from a stream", "stream", r.conn.Stream, "sequence", seq, "error", err)
		r.link.Gap(feed.Gap{Reason: feed.GapDamaged, First: seq, Last: seq})
	case err != nil:
		return err
	case wanted && (r.match == nil || r.match(&e.Product)):
		e.Position = next
		r.batch, r.bytes = append(r.batch, e.Product), r.bytes+len(e.Body)
	}
	r.at, r.messages = next, append(r.messages, message)
	return nil
}

// flush stores the batch and the position after it.
func (r *natsReceiver) flush(ctx context.Context) error {
	if len(r.batch) > 0 {
		receipt, err := r.Spool.Append(ctx, spool.Wait, r.batch)
		if err == nil && r.inGroup() {
			// Once acknowledged, a product is sent to no member again.
			err = receipt.Sync(ctx)
		}
		if err != nil {
			return err
		}
		r.link.Count(len(r.batch), r.bytes)
	}
	if r.at != r.saved {
		r.Spool.SetUpstream(r.source(), r.at)
		r.link.Position(r.at)
		r.saved = r.at
	}
	for _, message := range r.messages {
		if !r.inGroup() {
			break
		}
		if err := message.Ack(); err != nil {
			return err
		}
	}
	clear(r.batch)
	clear(r.messages)
	r.batch, r.messages, r.bytes = r.batch[:0], r.messages[:0], 0
	return nil
}
