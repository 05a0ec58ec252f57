// Package sink runs a node's local consumers: the plain files, Nbsp's filters
// and the actions. Each is a cursor on the spool, and one loop runs them all.
package sink

import (
	"context"
	"errors"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/spool"
)

// A consumer is what a cursor feeds. One goroutine calls its methods.
type consumer interface {
	// deliver deals with products in order, and returns how many it has
	// finished with: at least one, unless there is an error. The rest are
	// offered again. Bodies are valid only during the call.
	//
	// An error is about the first product not counted. If refuse has marked it,
	// that product is tried a few times and then set aside. Any other error means
	// that the destination is down, and it is waited for, however long it takes.
	//
	// The cursor is saved past the products counted, so their work must be
	// durable, unless the consumer is a worker.
	deliver(ctx context.Context, products []feed.Product) (int, error)
	// close is the last call, and must be quick.
	close()
}

// A streamer is a consumer that needs no large body in memory.
type streamer interface {
	consumer
	// stream delivers one product, whose body is still in the log. After an
	// error, the product is offered to deliver.
	stream(ctx context.Context, p *feed.Product, body spool.Body) error
}

// A worker is a consumer whose work goes on after deliver has returned.
type worker interface {
	consumer
	// work runs beside deliver until ctx ends, and then finishes what it can in
	// the grace period. After an error, the consumer is replaced by a new one
	// that starts from the unfinished product.
	work(ctx context.Context) error
	// unfinished returns the first product that was delivered but that a crash
	// could still undo, or the zero position. Any goroutine may call it.
	unfinished() feed.Position
}

// A judge is a worker that learns only later how a product fared, and so tells
// its health of successes and failures itself.
type judge interface {
	worker
	judges()
}

// A refusal is a failure that the product may be to blame for.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// refuse marks err as caused by the product in hand, not by the destination.
func refuse(err error) error { return refusal{err} }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

// grace is how long a stopping consumer has to finish what it has begun.
const grace = 1500 * time.Millisecond

// before returns the position from which a reader gets the product at p next.
func before(p feed.Position) feed.Position {
	p.Seq--
	return p
}

// follows reports whether p came after q in the same spool.
func follows(p, q feed.Position) bool { return p.Spool == q.Spool && p.Seq > q.Seq }
