package sink

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

const (
	// repositoryBatch bounds the weight of one write. The next batch gathers
	// while one is on its way, so batches grow with the service's delay.
	repositoryBatch = 8 << 20
	repositoryQueue = 2 * repositoryBatch
	// repositoryIdle is how often a connection with nothing to do is checked.
	repositoryIdle = 5 * time.Second
)

// A repository is a connection to a service that stores products by their
// identity, so that sending one again does no harm.
type repository interface {
	// store returns how many of the products, from the first, are safely
	// stored: all of them, unless there is an error, which is as for deliver.
	store(ctx context.Context, products []feed.Product) (int, error)
	check(ctx context.Context) error
	close()
}

// A forwarder keeps a connection to a repository, and feeds it in batches.
type forwarder struct {
	connect func(context.Context) (repository, error)
	health  *health
	room    *semaphore.Weighted
	wake    wait.Signal
	tries   tries

	mu    sync.Mutex
	queue []feed.Product // from the first that is not yet stored
}

func newForwarder(e env, connect func(context.Context) (repository, error)) *forwarder {
	return &forwarder{connect: connect, health: e.health, room: semaphore.NewWeighted(repositoryQueue), wake: wait.NewSignal()}
}

// weight is about the memory that a product takes, but lets any one into the queue.
func weight(p *feed.Product) int64 { return min(int64(len(p.Body))+1024, repositoryQueue) }

// fitting returns the first products that make one batch: at least one, if there are any.
func fitting(products []feed.Product) []feed.Product {
	var total int64
	for i := range products {
		if total += weight(&products[i]); total > repositoryBatch && i > 0 {
			return products[:i]
		}
	}
	return products
}

func (f *forwarder) deliver(ctx context.Context, products []feed.Product) (int, error) {
	for i, p := range products {
		if err := f.room.Acquire(ctx, weight(&p)); err != nil {
			return i, err
		}
		p.Body = bytes.Clone(p.Body)
		f.mu.Lock()
		f.queue = append(f.queue, p)
		f.mu.Unlock()
		f.wake.Raise()
	}
	return len(products), nil
}

// waiting returns the queue, of which only work changes the part returned.
func (f *forwarder) waiting() []feed.Product {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clip(f.queue)
}

// finish takes the first n products off the queue.
func (f *forwarder) finish(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range n {
		f.room.Release(weight(&f.queue[i]))
	}
	clear(f.queue[:n])
	f.queue = f.queue[n:]
}

// work needs no grace period: what a stop cuts off is sent again.
func (f *forwarder) work(ctx context.Context) error {
	for ctx.Err() == nil {
		err := f.session(ctx)
		var blamed *parcel
		if isRefusal(err) {
			p := &f.waiting()[0]
			blamed = newParcel(p, p.Body)
		}
		if f.health.failed(ctx, &f.tries, blamed, err) {
			f.finish(1)
		}
	}
	return nil
}

// session connects, and stores products until something fails.
func (f *forwarder) session(ctx context.Context) error {
	to, err := f.connect(ctx)
	if err != nil {
		return err
	}
	defer to.close()
	for err == nil {
		if batch := fitting(f.waiting()); len(batch) > 0 {
			err = f.store(ctx, to, batch)
			continue
		}
		f.tries = tries{}
		f.health.resumed()
		select {
		case <-f.wake:
		case <-time.After(repositoryIdle):
			err = to.check(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (f *forwarder) store(ctx context.Context, to repository, batch []feed.Product) error {
	n, err := to.store(ctx, batch)
	if n > 0 {
		f.finish(n)
		f.tries = tries{}
		f.health.done.Add(uint64(n))
		f.health.succeeded()
	}
	return err
}

func (f *forwarder) unfinished() feed.Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 {
		return feed.Position{}
	}
	return f.queue[0].Position
}

func (f *forwarder) judges() {}

func (f *forwarder) close() {}

// credentials returns the file or the environment variable that holds a login.
func (s *section) credentials() (file, variable string) {
	file, _ = s.value("credentials")
	variable, _ = s.value("credentials_env")
	if file != "" && variable != "" {
		s.fail("credentials_env", errors.New("the action already has credentials; keep one of the two"))
	}
	return file, variable
}
