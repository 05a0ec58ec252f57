package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/natsfeed"
)

// A place in a stream is kept as a feed.Position. Seq is the stream's sequence
// number. The rest depends on who remembers how far the slave has come.
//
// A slave on its own does, and its consumer lasts for one session. Spool stands
// for the stream, and Epoch for the message's timestamp, which shows up a
// stream that was restored or cut short and has reused the number.
//
// For a group, the cluster does, and the position serves only to notice gaps.
// Spool stands for the group's consumer, and Epoch counts its deliveries.

const (
	// natsGroupPrefetch is small, so that no member hoards work.
	natsGroupPrefetch = 64
	natsPrefetchBytes = 16 << 20
	// natsAckWait is how soon the products of a member that died go to another.
	natsAckWait = 30 * time.Second
	// natsLeftover is how long the consumer of a session that has ended stays.
	natsLeftover = time.Minute
)

func (r *natsReceiver) source() string { return r.Master.NATS.Servers + "/" + r.name() }

func natsIdentity(name string, created time.Time) feed.SpoolID {
	return feed.SpoolID(xxh3.HashStringSeed(name, uint64(created.UnixNano())))
}

// natsStamp is never 0, which stands for a message that was not seen.
func natsStamp(stored time.Time) uint32 { return uint32(stored.UnixNano()) | 1 }

func (r *natsReceiver) subscribe(ctx context.Context) (jetstream.MessagesContext, error) {
	stream, err := r.conn.JetStream.Stream(ctx, r.conn.Stream)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("there is no stream %s yet; a master with a nats action creates it", r.conn.Stream)
	case err != nil:
		return nil, fmt.Errorf("stream %s: %w", r.conn.Stream, err)
	case !natsfeed.IsCurrent(stream.CachedInfo()):
		return nil, fmt.Errorf("stream %s has no leader; check that most of its servers are up", r.conn.Stream)
	}
	open, prefetch := r.openOwn, jetstream.PullMessagesOpt(jetstream.PullMaxBytes(max(natsPrefetchBytes, 4*r.conn.MaxPayload())))
	if r.inGroup() {
		open, prefetch = r.joinGroup, jetstream.PullMaxMessages(natsGroupPrefetch)
	}
	consumer, err := open(ctx, stream)
	if err != nil {
		return nil, fmt.Errorf("cannot read stream %s: %w", r.conn.Stream, err)
	}
	// At once, or a slave that starts "now" would skip what comes while it redials.
	if err := r.flush(ctx); err != nil {
		return nil, err
	}
	// Two heartbeats may be missed. The bounds are the library's.
	heartbeat := min(max(r.Master.ReadTimeout/2, 500*time.Millisecond), 15*time.Second)
	return consumer.Messages(prefetch, jetstream.PullHeartbeat(heartbeat))
}

// startConfig says where a consumer with no past starts.
func (r *natsReceiver) startConfig() jetstream.ConsumerConfig {
	switch r.Start.From {
	case conf.FromNow:
		return jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy}
	case conf.FromAge:
		return jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: new(time.Now().Add(-r.Start.Age))}
	default: // also for latest: a stream knows nothing of keys, and all of it has their values
		return jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverAllPolicy}
	}
}

func (r *natsReceiver) openOwn(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	info := stream.CachedInfo()
	id := natsIdentity(r.name(), info.Created)
	saved := r.Spool.Upstream(r.source(), id)
	resumes, err := stillHolds(ctx, stream, id, saved)
	if err != nil {
		return nil, err
	}
	var config jetstream.ConsumerConfig // from the oldest
	if resumes {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, saved.Seq+1
	} else if saved.IsZero() {
		config = r.startConfig()
	}
	config.AckPolicy, config.InactiveThreshold = jetstream.AckNonePolicy, natsLeftover
	config.Replicas, config.MemoryStorage = 1, true
	consumer, err := stream.CreateConsumer(ctx, config)
	switch {
	case err != nil:
		return nil, err
	case resumes:
		r.at = saved
		r.skipTo(info.State.FirstSeq)
		return consumer, nil
	case !saved.IsZero():
		r.link.Gap(feed.Gap{Reason: feed.GapBreak})
	}
	r.at = feed.Position{Spool: id, Seq: consumer.CachedInfo().Delivered.Stream}
	return consumer, nil
}

// stillHolds reports whether the stream is the one in which saved was taken.
func stillHolds(ctx context.Context, stream jetstream.Stream, id feed.SpoolID, saved feed.Position) (bool, error) {
	if saved.Spool != id || saved.Seq > stream.CachedInfo().State.LastSeq {
		return false, nil
	}
	if saved.Epoch == 0 {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, natsfeed.TransferPatience)
	defer cancel()
	message, err := stream.GetMsg(ctx, saved.Seq)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return true, nil
	}
	return err == nil && natsStamp(message.Time) == saved.Epoch, err
}

// skipTo reports any messages before seq that a slave on its own has not had.
func (r *natsReceiver) skipTo(seq uint64) {
	if seq > r.at.Seq+1 {
		r.link.Gap(feed.Gap{Reason: feed.GapEvicted, First: r.at.Seq + 1, Last: seq - 1})
		r.at.Epoch, r.at.Seq = 0, seq-1
	}
}

func (r *natsReceiver) joinGroup(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	config := r.startConfig()
	config.Durable, config.AckPolicy = r.Master.NATS.Group, jetstream.AckExplicitPolicy
	config.AckWait, config.MaxAckPending = natsAckWait, 16*natsBatch
	consumer, err := stream.Consumer(ctx, config.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = stream.CreateConsumer(ctx, config)
	}
	if err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	if info.Config.AckPolicy != jetstream.AckExplicitPolicy || info.Config.FilterSubject+strings.Join(info.Config.FilterSubjects, "") != "" {
		return nil, fmt.Errorf("the consumer %s belongs to something else; give the group another name", config.Durable)
	}
	id := natsIdentity(r.name(), info.Created)
	if r.at = r.Spool.Upstream(r.source(), id); r.at.Spool != id {
		if !r.at.IsZero() {
			r.link.Gap(feed.Gap{Reason: feed.GapBreak})
		}
		r.at = feed.Position{Spool: id, Epoch: uint32(info.Delivered.Consumer), Seq: info.Delivered.Stream}
	}
	return consumer, nil
}

// advance reports any gap before a message, and returns the position after it.
func (r *natsReceiver) advance(meta *jetstream.MsgMetadata) (feed.Position, error) {
	next := feed.Position{Spool: r.at.Spool, Seq: meta.Sequence.Stream}
	if !r.inGroup() {
		if r.delivered++; meta.Sequence.Consumer != r.delivered {
			return next, errors.New("a message was lost on its way from NATS, and will be asked for again")
		}
		r.skipTo(next.Seq)
		next.Epoch = natsStamp(meta.Timestamp)
		return next, nil
	}
	if next.Seq <= r.at.Seq || meta.NumDelivered > 1 {
		return r.at, nil
	}
	// If the stream has moved on by more than the whole group was given, some
	// products went to nobody.
	next.Epoch = uint32(meta.Sequence.Consumer)
	if next.Seq-r.at.Seq > uint64(next.Epoch-r.at.Epoch) {
		r.link.Gap(feed.Gap{Reason: feed.GapEvicted, First: r.at.Seq + 1, Last: next.Seq - 1})
	}
	return next, nil
}
