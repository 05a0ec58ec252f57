package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

// flushPeriod is how long written files may wait to be made durable. The spool
// has their products meanwhile, so it bounds the work redone, not any loss.
const flushPeriod = 3 * time.Second

// unflushed is the part of a worker that makes its files durable behind it.
type unflushed struct {
	flusher *flusher
	folders []string
	dirty   wait.Signal
	// writing is held around each delivery, so that a flush can wait one out.
	writing sync.Mutex

	mu       sync.Mutex
	flushing feed.Position // the first product of the flush under way
	next     feed.Position // the first product written since that began
}

func newUnflushed(f *flusher, folders ...string) *unflushed {
	return &unflushed{flusher: f, folders: folders, dirty: wait.NewSignal()}
}

// writeEach writes products until one fails, and has them flushed later.
func (u *unflushed) writeEach(ctx context.Context, products []feed.Product, write func(int) error) (int, error) {
	u.writing.Lock()
	defer u.writing.Unlock()
	u.mu.Lock()
	u.next = cmp.Or(u.next, products[0].Position)
	u.mu.Unlock()
	u.dirty.Raise()
	for i := range products {
		if err := ctx.Err(); err != nil {
			return i, err
		}
		if err := write(i); err != nil {
			return i, err
		}
	}
	return len(products), nil
}

func (u *unflushed) unfinished() feed.Position {
	u.mu.Lock()
	defer u.mu.Unlock()
	return cmp.Or(u.flushing, u.next)
}

func (u *unflushed) prompt() {}

func (u *unflushed) work(ctx context.Context) error {
	late, cancel := wait.WithGrace(ctx, grace)
	defer cancel()
	for running := true; running; {
		select {
		case <-u.dirty:
		case <-ctx.Done():
		}
		// All consumers wake together, and so share a flush.
		running = wait.For(ctx, time.Until(time.Now().Truncate(flushPeriod).Add(flushPeriod)))
		if err := u.flush(late); err != nil {
			return err
		}
	}
	return nil
}

func (u *unflushed) flush(ctx context.Context) error {
	u.writing.Lock()
	u.mu.Lock()
	first := u.next
	u.flushing, u.next = first, feed.Position{}
	u.mu.Unlock()
	u.writing.Unlock()
	if first.IsZero() {
		return nil
	}
	if err := u.flusher.flush(ctx, u.folders); err != nil {
		return fmt.Errorf("its files may not have reached the disk, and will be written again: %w", err)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.flushing = feed.Position{}
	return nil
}

// A flusher syncs file systems, once for all who are waiting on the same one.
type flusher struct {
	mu sync.Mutex
	// waiting has a key for each device being synced, with those who want another round.
	waiting map[uint64][]chan<- error
}

// flush makes durable what has been written to the file systems of folders.
func (f *flusher) flush(ctx context.Context, folders []string) error {
	results := make(chan error, len(folders))
	devices := map[uint64]bool{}
	for _, folder := range folders {
		info, err := os.Stat(folder)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		device := uint64(info.Sys().(*syscall.Stat_t).Dev) //nolint:unconvert // its type varies by system
		if !devices[device] {
			devices[device] = true
			f.request(device, folder, results)
		}
	}
	for range devices {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (f *flusher) request(device uint64, folder string, result chan<- error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, busy := f.waiting[device]; !busy {
		// Nothing can interrupt a sync, so a stopping node does not wait for this.
		go f.serve(device, folder)
	}
	f.waiting[device] = append(f.waiting[device], result)
}

func (f *flusher) serve(device uint64, folder string) {
	for {
		f.mu.Lock()
		round := f.waiting[device]
		if len(round) == 0 {
			delete(f.waiting, device)
			f.mu.Unlock()
			return
		}
		f.waiting[device] = nil
		f.mu.Unlock()

		dir, err := os.Open(folder)
		if err == nil {
			err = errors.Join(syncFileSystem(dir), dir.Close())
		}
		for _, result := range round {
			result <- err
		}
	}
}
