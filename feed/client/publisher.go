package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// A Refusal is the error for a product that the node would not take.
type Refusal feed.Outcome

func (r Refusal) Error() string { return "refused: " + feed.Outcome(r).String() }

// Store publishes one product and waits until it is durable. A duplicate is no error.
func (c *Client) Store(ctx context.Context, p feed.Product) (result feed.Result, err error) {
	publisher, err := c.Publisher(ctx)
	if err != nil {
		return result, err
	}
	err = publisher.Publish(&p, func(r feed.Result) { result = r })
	if closeErr := publisher.Close(); err == nil {
		err = closeErr
	}
	return result, err
}

const (
	// Products are gathered up to sendBuffer while the connection is busy.
	sendBuffer = 256 << 10
	// A body of directSize is sent from where it lies.
	directSize = 32 << 10
)

// A Publisher stores products without waiting for each to be acknowledged. It
// is safe for concurrent use. After an error, publish what was not acknowledged
// through a new one: the node rejects what it has already.
type Publisher struct {
	conn    *wire.Conn
	release func() bool
	workers sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	buf     []byte
	spare   []byte
	writing bool
	waiting []func(feed.Result) // one for each product that is not acknowledged
	// published and answered count products.
	published, answered uint64
	refusal             error // the first since the last Flush
	err                 error
}

// Publisher connects for publishing, until ctx ends or Close is called.
func (c *Client) Publisher(ctx context.Context) (*Publisher, error) {
	conn, err := c.Connect(ctx, wire.Hello{})
	if err != nil {
		return nil, err
	}
	p := &Publisher{conn: conn}
	p.changed.L = &p.mu
	p.release = context.AfterFunc(ctx, func() { p.fail(context.Cause(ctx)) })
	if err = conn.Send(wire.Publish{}); err == nil {
		_, err = p.results(nil)
	}
	if err != nil {
		p.release()
		_ = conn.Close()
		return nil, cause(ctx, err)
	}
	p.workers.Go(p.writeLoop)
	p.workers.Go(p.readLoop)
	return p, nil
}

// MaxProductSize returns the size of the largest body that the node accepts.
func (p *Publisher) MaxProductSize() int { return p.conn.Peer.MaxProduct }

// Publish sends a product, which the caller may reuse when it returns. Unless
// it returns an error, done (which may be nil) is called once the product is
// durable or refused: in order, from another goroutine, which it must not hold up.
// A product with no ID counts as new.
func (p *Publisher) Publish(product *feed.Product, done func(feed.Result)) error {
	if product.ID == (feed.ID{}) {
		identified := Forced(*product)
		product = &identified
	}
	if len(product.Body) > p.MaxProductSize() {
		return Refusal(feed.TooLarge)
	}
	if !wire.Valid(product) {
		return Refusal(feed.Invalid)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// A product on its own is spared the hand-over to writeLoop.
	direct := len(product.Body) >= directSize || p.answered == p.published
	for p.err == nil && (len(p.buf) >= sendBuffer || direct && p.writing) {
		p.changed.Wait()
	}
	if p.err != nil {
		return p.err
	}
	if len(p.buf) == 0 && !direct {
		p.changed.Broadcast()
	}
	p.buf = wire.AppendHead(p.buf, product, wire.Stamp{})
	p.waiting = append(p.waiting, done)
	p.published++
	if direct {
		p.write(product.Body)
	} else {
		p.buf = append(p.buf, product.Body...)
	}
	return nil
}

// write sends the buffer and then body, with the lock released meanwhile.
func (p *Publisher) write(body []byte) {
	buf := p.buf
	p.buf, p.writing = p.spare[:0], true
	if len(buf) >= sendBuffer {
		p.changed.Broadcast()
	}
	p.mu.Unlock()
	// On an error the reader finds the cause, which may be the node's own words.
	_ = p.conn.Write(buf, body)
	p.mu.Lock()
	p.spare, p.writing = buf, false
	p.changed.Broadcast()
}

func (p *Publisher) writeLoop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil {
		if len(p.buf) == 0 || p.writing {
			p.changed.Wait()
		} else {
			p.write(nil)
		}
	}
}

func (p *Publisher) results(list []feed.Result) ([]feed.Result, error) {
	f, err := p.conn.Next()
	if err != nil {
		return nil, fmt.Errorf("the connection ended before all was acknowledged: %w", err)
	}
	if f.Type != wire.TypeResults {
		return nil, f.Unexpected()
	}
	return f.Results(list[:0]), nil
}

func (p *Publisher) readLoop() {
	var results []feed.Result
	for {
		var err error
		if results, err = p.results(results); err == nil {
			err = p.answer(results)
		}
		if err != nil {
			p.fail(err)
			return
		}
	}
}

func (p *Publisher) answer(results []feed.Result) error {
	p.mu.Lock()
	if len(results) > len(p.waiting) {
		p.mu.Unlock()
		return wire.ErrMalformed
	}
	callbacks := p.waiting[:len(results)]
	p.waiting = p.waiting[len(results):]
	p.mu.Unlock()

	var refusal error
	for i, result := range results {
		if callbacks[i] != nil {
			callbacks[i](result)
		}
		if !result.Outcome.Accepted() && refusal == nil {
			refusal = Refusal(result.Outcome)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answered += uint64(len(results)); p.refusal == nil {
		p.refusal = refusal
	}
	p.changed.Broadcast()
	return nil
}

func (p *Publisher) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = err
		_ = p.conn.Close()
		p.changed.Broadcast()
	}
}

// Flush waits until all that has been published is acknowledged. It returns
// a [Refusal] if a product has been refused since the last Flush.
func (p *Publisher) Flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for target := p.published; p.answered < target; p.changed.Wait() {
		if p.err != nil {
			return p.err
		}
	}
	refusal := p.refusal
	p.refusal = nil
	return refusal
}

var errClosed = errors.New("the publisher is closed")

// Close flushes, and closes the connection.
func (p *Publisher) Close() error {
	err := p.Flush()
	p.release()
	p.fail(errClosed)
	p.workers.Wait()
	return err
}
