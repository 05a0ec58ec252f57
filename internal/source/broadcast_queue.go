package source

import (
	"sync"

	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/wait"
)

const (
	// heardLimit covers a spool that stalls for six seconds of the full
	// broadcast, or half a second at a gigabit.
	heardLimit = 64 << 20
	// heardOverhead is about what a product takes besides its body.
	heardOverhead = 512
)

// heard is a product on its way from a channel to the spool.
type heard struct {
	sbn.Product
	channel *channel
}

// A heardQueue keeps the socket readers from ever waiting for the spool.
type heardQueue struct {
	ready wait.Signal // raised whenever there is something to take

	mu       sync.Mutex
	products []heard
	bytes    int
}

func newHeardQueue() *heardQueue { return &heardQueue{ready: wait.NewSignal()} }

// put adds a product, and reports false if there is no room.
func (q *heardQueue) put(h heard) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes >= heardLimit {
		return false
	}
	// One huge grid must not shut out the warning behind it.
	q.bytes += min(cap(h.Body)+heardOverhead, heardLimit/4)
	q.products = append(q.products, h)
	q.ready.Raise()
	return true
}

// take empties the queue, which goes on in the memory of spare.
func (q *heardQueue) take(spare []heard) []heard {
	q.mu.Lock()
	defer q.mu.Unlock()
	products := q.products
	q.products, q.bytes = spare[:0], 0
	return products
}
