package client

import (
	"context"
	"errors"
	"iter"
	"net"
	"sync"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// A Request says which products a subscription gets, and from where.
type Request struct {
	// Match holds terms as in netfilter.conf, such as "awips=^TOR size<100kB".
	// It can only narrow what the node's rules allow.
	Match string
	// Keys, if there are any, are the only keys wanted.
	Keys []string
	From Start
	// Queue names a queue that the node keeps for this client. Products then
	// count as undelivered until the client has had them, and a client that
	// returns within the reconnect window needs no position of its own.
	// Without a queue the client only watches.
	Queue string
	// NoBodies asks for everything about a product but its body.
	NoBodies bool
	// Compress asks for zstd, which pays on a slow link.
	Compress bool
	// OnDisconnect, if set, is told why a connection failed or ended. It can
	// return an error to end the subscription, or nil to have it reconnect.
	OnDisconnect func(error) error
	// OnHeartbeat, if set, is told how the stream stands: at its start, when it
	// first catches up, and every few seconds.
	OnHeartbeat func(wire.Heartbeat)
}

// A Start is where a subscription begins. The zero value is [Now].
type Start struct{ request wire.Subscribe }

// Now starts with the next product to arrive.
func Now() Start { return Start{} }

// Oldest starts with the oldest product that the node has.
func Oldest() Start { return Start{wire.Subscribe{From: wire.FromOldest}} }

// Latest starts with each key's current value, and goes on live with no gap between.
func Latest() Start { return Start{wire.Subscribe{From: wire.FromLatest}} }

// Since starts with the first product that arrived at the node at t or later.
func Since(t time.Time) Start {
	if t.IsZero() {
		return Oldest() // on the wire it would stand for an age of zero
	}
	return Start{wire.Subscribe{From: wire.FromTime, Time: t}}
}

// Ago starts that long ago by the node's clock.
func Ago(age time.Duration) Start { return Start{wire.Subscribe{From: wire.FromTime, Age: age}} }

// After resumes from a saved position. For the zero position it is [Oldest].
func After(p feed.Position) Start { return Start{wire.Subscribe{After: p, From: wire.FromOldest}} }

func (r Request) subscribe() wire.Subscribe {
	s := r.From.request
	s.Queue, s.Keys, s.NoBodies, s.Compress = r.Queue, r.Keys, r.NoBodies, r.Compress
	if r.Match != "" {
		s.Match = []string{r.Match}
	}
	return s
}

// A Sample is a product as a reader gets it.
type Sample struct {
	feed.Product
	// Session is the connection that it came over.
	Session *Session
}

// A Session is one connection of a subscription.
type Session struct {
	// Number counts the subscription's connections from 1.
	Number int
	// Node is the name of the node at the other end.
	Node          string
	Local, Remote net.Addr
	Started       time.Time
}

// A Subscription is a stream of samples that outlives its connections.
type Subscription struct {
	client   *Client
	request  Request
	sessions int
	suspect  bool

	mu       sync.Mutex
	position feed.Position
}

// Subscribe returns a subscription. It connects when its samples are asked for.
func (c *Client) Subscribe(request Request) *Subscription {
	return &Subscription{client: c, request: request, position: request.From.request.After}
}

// Position returns the position of the last sample handed out, or a later one
// if only unwanted products have come since. Save it once that sample is dealt
// with, and resume with [After].
func (s *Subscription) Position() feed.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.position
}

func (s *Subscription) moveTo(p feed.Position) {
	s.mu.Lock()
	s.position = p
	s.mu.Unlock()
}

// The delay before reconnecting doubles between these.
const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
)

var errStopped = errors.New("the loop has ended")

// Samples yields each sample once and in order, reconnecting for as long as it
// takes. A sample and its body are valid until the loop goes on; copy what you
// keep.
//
// An error that is a [feed.Gap] reports products that are lost, and the samples
// go on after it. Any other error is the last: ctx has ended, or the node has
// refused the request. Ranging again resumes.
func (s *Subscription) Samples(ctx context.Context) iter.Seq2[*Sample, error] {
	return func(yield func(*Sample, error) bool) {
		for delay := time.Duration(0); ; delay = min(max(2*delay, firstRetry), lastRetry) {
			before := s.Position()
			err := s.session(ctx, yield)
			if errors.Is(err, errStopped) {
				return
			}
			if s.Position() != before {
				delay = 0
			}
			s.suspect = errors.Is(err, wire.ErrChecksum) || s.suspect && s.Position() == before
			if err = s.pause(ctx, err, delay); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// pause waits to reconnect after an error, unless that error is the end.
func (s *Subscription) pause(ctx context.Context, err error, delay time.Duration) error {
	refusal, refused := errors.AsType[*wire.Error](err)
	if ctx.Err() != nil || refused && refusal.Code != wire.CodeBusy && refusal.Code != wire.CodeFailed {
		return cause(ctx, err)
	}
	if s.request.OnDisconnect != nil {
		if err := s.request.OnDisconnect(err); err != nil {
			return err
		}
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Subscription) session(ctx context.Context, yield func(*Sample, error) bool) error {
	conn, err := s.client.Connect(ctx, wire.Hello{})
	if err != nil {
		return err
	}
	request := s.request.subscribe()
	request.After, request.Suspect = s.Position(), s.suspect
	stream, err := Open(ctx, conn, request, 0)
	if err != nil {
		return err
	}
	defer stream.Close()
	s.sessions++
	sample := Sample{Session: &Session{s.sessions, conn.Peer.Name, conn.Net.LocalAddr(), conn.Net.RemoteAddr(), time.Now()}}
	for ctx.Err() == nil {
		batch, err := stream.Next()
		if err != nil {
			return err
		}
		for i := range batch.Products {
			sample.Product = batch.Products[i]
			s.moveTo(sample.Position)
			more := yield(&sample, nil)
			if stream.Ack(batch.Products[i].Position); !more {
				return errStopped
			}
		}
		s.moveTo(batch.Position)
		if batch.Gap != nil && !yield(nil, *batch.Gap) {
			return errStopped
		}
		stream.Ack(batch.Position)
		if batch.Heartbeat != nil && s.request.OnHeartbeat != nil {
			s.request.OnHeartbeat(*batch.Heartbeat)
		}
	}
	return context.Cause(ctx)
}
