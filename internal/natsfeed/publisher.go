package natsfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
)

const (
	// messagesAtOnce stays below the library's limit on unanswered messages.
	messagesAtOnce = 2048

	// codeInProcess answers a message that another master has sent too, while
	// the cluster is still replicating that copy.
	codeInProcess  jetstream.ErrorCode = 10158
	inProcessPause                     = 5 * time.Millisecond
)

// ErrTooLarge marks a product that can never be published to these streams.
var ErrTooLarge = errors.New("the product is too large for the stream")

var errNoAnswer = errors.New("it does not answer; check that most of its servers are up")

// A Publisher stores products in the streams of a feed.
type Publisher struct {
	*Conn
	room room
}

// NewPublisher connects to a cluster until ctx ends, and creates the streams
// that are missing.
func NewPublisher(ctx context.Context, cluster conf.NATS, limits Limits) (*Publisher, error) {
	conn, err := Dial(ctx, cluster)
	if err != nil {
		return nil, err
	}
	room, err := conn.ensureStreams(limits)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Publisher{conn, room}, nil
}

// Publish returns how many of the products, from the first, the stream has
// acknowledged. An error is about the next.
func (p *Publisher) Publish(products []feed.Product) (done int, err error) {
	for done < len(products) && err == nil {
		var flight []*nats.Msg
		if flight, err = p.nextFlight(products[done:]); err == nil {
			var n int
			n, err = p.send(flight)
			done += n
		}
	}
	if err != nil {
		err = p.Blame(fmt.Errorf("cannot publish to stream %s: %w", p.Stream, err))
	}
	return done, err
}

// nextFlight returns the messages of the first products that can be on their
// way together, after storing any parts that the first one has.
//
// When a leader fails, a message can be lost while the next is stored, and so
// the two change places. Bulletins can bear that; the history of a value cannot.
func (p *Publisher) nextFlight(products []feed.Product) (flight []*nats.Msg, err error) {
	onlyBulletins := map[string]bool{} // by key
	for i := range min(len(products), messagesAtOnce) {
		product := &products[i]
		bulletin := product.IsWhole() && !product.Heading.IsZero()
		if only, inFlight := onlyBulletins[product.Key]; inFlight && (!only || !bulletin) {
			break
		}
		onlyBulletins[product.Key] = bulletin
		message, parts := p.Encode(product, p.room.message)
		if len(parts) > 0 && i > 0 {
			break
		}
		if err := p.storeParts(parts); err != nil {
			return nil, err
		}
		flight = append(flight, message)
	}
	return flight, nil
}

func (p *Publisher) storeParts(parts []*nats.Msg) error {
	var size int64
	for _, part := range parts {
		size += int64(len(part.Data) + headroom)
	}
	if p.room.parts > 0 && size > p.room.parts {
		return fmt.Errorf("%w: %s holds only %d bytes; raise its limit", ErrTooLarge, p.PartStream, p.room.parts)
	}
	// A server drops what reaches it much faster than it can be stored.
	for flight := range slices.Chunk(parts, 2*partsAtOnce) {
		if _, err := p.send(flight); err != nil {
			return err
		}
	}
	return nil
}

// send returns how many of the messages, from the first, are stored.
func (p *Publisher) send(messages []*nats.Msg) (int, error) {
	unstored := slices.Clone(messages)
	deadline := time.Now().Add(answerPatience)
	for {
		err := p.sendOnce(unstored)
		first := slices.IndexFunc(unstored, func(m *nats.Msg) bool { return m != nil })
		switch {
		case first < 0:
			return len(messages), nil
		case err != nil:
			return first, err
		case time.Now().After(deadline):
			return first, errNoAnswer
		}
		time.Sleep(inProcessPause)
	}
}

// sendOnce sends the messages that are not nil, and sets to nil those that are
// then stored. Without an error, any others are in process.
func (p *Publisher) sendOnce(messages []*nats.Msg) (err error) {
	acks := make([]jetstream.PubAckFuture, len(messages))
	for i, message := range messages {
		if message == nil {
			continue
		}
		// The library's own retries would change the order.
		if acks[i], err = p.JetStream.PublishMsgAsync(message, jetstream.WithRetryAttempts(0)); err != nil {
			return err
		}
	}
	// However slow the link is, the clock starts only when all has crossed it.
	if err := p.Flush(); err != nil {
		return err
	}
	for i, ack := range acks {
		if ack == nil {
			continue
		}
		select {
		case <-ack.Ok():
			messages[i] = nil
		case err := <-ack.Err():
			if answer, ok := errors.AsType[*jetstream.APIError](err); !ok || answer.ErrorCode != codeInProcess {
				return err
			}
		case <-time.After(answerPatience):
			return errNoAnswer
		case <-p.life.Done():
			return p.life.Err()
		}
	}
	return nil
}
