package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

const (
	defaultSilence = 30 * time.Second
	// ackBytes of products are acknowledged at once, and fewer at the server's interval.
	ackBytes = 4 << 20
	// maxWindow bounds the memory that a compressed stream can ask for.
	maxWindow = 8 << 20
)

// A Stream is a subscription on one connection, read in batches. It is what a
// [Subscription] and a slave are built on; most programs want a Subscription.
// Ack and Announce are safe for concurrent use.
type Stream struct {
	conn     *wire.Conn
	frames   *wire.Reader
	inflater *zstd.Decoder
	first    *wire.Heartbeat
	position feed.Position
	products []feed.Product
	pending  func() (Batch, error) // what ended the last batch of products

	stop   context.CancelFunc
	acking sync.WaitGroup
	ackNow chan struct{}

	mu       sync.Mutex
	acked    feed.Position
	sent     wire.Ack
	ackEvery time.Duration
}

// A Batch is what one call of Next brings: products, or else one of the other things.
type Batch struct {
	// Products and their bodies are valid until the next call of Next.
	Products []feed.Product
	// Oversize is a product whose body was larger than MaxProduct, and was skipped.
	Oversize  *feed.Product
	Gap       *feed.Gap
	Heartbeat *wire.Heartbeat
	Announce  *wire.Announce
	// Position is where to resume once this batch is dealt with.
	Position feed.Position
}

// Open subscribes on conn, which the stream then owns. It ends with ctx.
// Bodies over maxProduct bytes are skipped; 0 means no limit.
func Open(ctx context.Context, conn *wire.Conn, request wire.Subscribe, maxProduct int) (*Stream, error) {
	ctx, stop := context.WithCancel(ctx)
	s := &Stream{conn: conn, frames: conn.Reader, first: new(wire.Heartbeat), stop: stop, ackNow: make(chan struct{}, 1)}
	release := context.AfterFunc(ctx, func() { _ = conn.Close() })
	request.Silence = cmp.Or(request.Silence, defaultSilence)
	conn.SetPatience(request.Silence)
	err := conn.Send(request)
	if err == nil {
		err = conn.Receive(s.first)
	}
	if err == nil && request.Compress {
		s.inflater, err = zstd.NewReader(conn.Rest(), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		s.frames = wire.NewReader(s.inflater)
	}
	if release(); err != nil {
		err = cause(ctx, err)
		stop()
		_ = conn.Close()
		return nil, err
	}
	s.frames.MaxBody = cmp.Or(maxProduct, math.MaxInt32)
	s.position, s.ackEvery = s.first.Position, s.first.AckEvery
	s.acking.Go(func() { s.ackLoop(ctx) })
	return s, nil
}

// Position returns the position after all that Next has read.
func (s *Stream) Position() feed.Position { return s.position }

// SetMaxProduct changes the limit that Open was given.
func (s *Stream) SetMaxProduct(size int) { s.frames.MaxBody = size }

// Next waits for the next batch. The first is a heartbeat with the position
// at which the stream starts. An error that is [wire.ErrChecksum] calls for
// subscribing again with Suspect.
func (s *Stream) Next() (Batch, error) {
	if first := s.first; first != nil {
		s.first = nil
		return Batch{Heartbeat: first, Position: s.position}, nil
	}
	if pending := s.pending; pending != nil {
		s.pending = nil
		return pending()
	}
	s.products = s.products[:0]
	for len(s.products) == 0 || s.frames.Buffered() {
		f, err := s.frames.Next()
		if err == nil && (f.Type == wire.TypeProduct || f.Type == wire.TypeNotice) {
			if err = s.take(f); err == nil {
				continue
			}
		}
		if len(s.products) == 0 {
			return s.other(f, err)
		}
		s.pending = func() (Batch, error) { return s.other(f, err) }
		break
	}
	return Batch{Products: s.products, Position: s.position}, nil
}

func (s *Stream) take(f wire.Frame) error {
	n := len(s.products)
	s.products = append(s.products, feed.Product{})
	p := &s.products[n]
	if err := f.Product(p, s.conn.Peer.Spool); err != nil {
		s.products = s.products[:n]
		return err
	}
	// Sequence numbers only rise, so anything else is a stray record in the master's file.
	if p.Position.Seq <= s.position.Seq {
		s.products = s.products[:n]
		return fmt.Errorf("product %d is out of order: %w", p.Position.Seq, wire.ErrChecksum)
	}
	s.position = p.Position
	return nil
}

// other deals with all that is not a good product.
func (s *Stream) other(f wire.Frame, err error) (b Batch, _ error) {
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		if err = s.take(f); err == nil {
			b.Oversize = &s.products[len(s.products)-1]
		}
	case err != nil:
	case f.Type == wire.TypeGap:
		err = s.gap(f, &b)
	case f.Type == wire.TypeAnnounce:
		b.Announce = new(wire.Announce)
		err = f.Decode(b.Announce)
	default:
		b.Heartbeat = new(wire.Heartbeat)
		if err = f.Decode(b.Heartbeat); err == nil {
			s.position = b.Heartbeat.Position
			s.mu.Lock()
			s.ackEvery = b.Heartbeat.AckEvery
			s.mu.Unlock()
		}
	}
	if err != nil {
		return Batch{}, err
	}
	b.Position = s.position
	return b, nil
}

func (s *Stream) gap(f wire.Frame, b *Batch) error {
	var gap wire.Gap
	if err := f.Decode(&gap); err != nil {
		return err
	}
	b.Gap, s.position = &gap.Gap, gap.Position
	return nil
}

// Ack tells the server, shortly, that all up to p is safely stored.
func (s *Stream) Ack(p feed.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.acked = p; s.conn.Received()-s.sent.Received >= ackBytes {
		select {
		case s.ackNow <- struct{}{}:
		default:
		}
	}
}

// Announce tells the server of other nodes.
func (s *Stream) Announce(nodes []wire.Announcement) error {
	return s.conn.Send(wire.Announce{Nodes: nodes})
}

// ackLoop reports progress until ctx ends, and then closes the connection.
func (s *Stream) ackLoop(ctx context.Context) {
	defer func() { _ = s.conn.Close() }()
	// The deadline frees a write that is stuck, and leaves time for the last Ack.
	defer context.AfterFunc(ctx, func() { _ = s.conn.Net.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)) })()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for done := false; !done; {
		select {
		case <-timer.C:
		case <-s.ackNow:
		case <-ctx.Done():
			done = true
		}
		s.mu.Lock()
		ack, last := wire.Ack{Position: s.acked, Received: s.conn.Received()}, s.sent
		s.sent = ack
		timer.Reset(max(s.ackEvery, 10*time.Millisecond))
		s.mu.Unlock()
		if ack != last {
			_ = s.conn.Send(ack) // Next meets the same fault, after all that did arrive
		}
	}
}

// Close sends the last Ack and closes the connection. Next must not be running.
func (s *Stream) Close() {
	s.stop()
	s.acking.Wait()
	if s.inflater != nil {
		s.inflater.Close()
	}
}
