package spool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool/disk"
)

// syncInterval leaves half of the promised second for the sync itself.
const syncInterval = 500 * time.Millisecond

// syncer is the state of the grouped fsync. Spool.mu guards it.
type syncer struct {
	durable    uint64     // the last product that is on disk, or in a memory segment
	retired    []*segment // no longer written, and not yet finished
	newNames   bool       // log/ has a name that is not durable
	failures   uint64
	syncError  error
	writeError error
	synced     signal
	syncNow    wait.Signal
	saveNow    wait.Signal
}

// Sync returns nil once every product of the receipt is durable, and so is the
// original of each duplicate. Concurrent calls share one fsync.
func (r Receipt) Sync(ctx context.Context) error {
	for s := r.spool; ; {
		s.mu.RLock()
		done, failed, err, synced := s.durable >= r.through, s.failures != r.failures, s.syncError, s.synced.c
		s.mu.RUnlock()
		if failed {
			return fmt.Errorf("sync the spool: %w", err)
		}
		if done {
			return nil
		}
		s.syncNow.Raise()
		select {
		case <-synced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *Spool) syncLoop(ctx context.Context) {
	every(ctx, syncInterval, s.syncNow, func() {
		if err := s.syncOnce(); err != nil {
			s.log.Error("cannot sync the spool; the products since the last sync are not acknowledged", "cause", err)
		}
	})
}

// every calls work at each interval and each nudge, until ctx ends.
func every(ctx context.Context, interval time.Duration, nudged <-chan struct{}, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-nudged:
		}
		work()
	}
}

func (s *Spool) syncOnce() error {
	s.mu.Lock()
	through, retired, newNames := s.next-1, s.retired, s.newNames
	dirty := retired
	if s.active != nil && (through > s.durable || newNames) {
		dirty = append(slices.Clip(retired), s.active)
	}
	s.retired, s.newNames = nil, false
	s.mu.Unlock()
	if len(dirty) == 0 {
		return nil
	}

	var err error
	for _, g := range dirty {
		err = errors.Join(err, g.medium.sync())
	}
	if newNames {
		err = errors.Join(err, disk.Sync(s.logDir()))
	}
	if err != nil {
		retired = append(retired, s.abandon(err)...)
	} else {
		s.mu.Lock()
		if s.durable = through; s.syncError != nil {
			s.stats.Error = ""
		}
		s.synced.broadcast()
		s.mu.Unlock()
	}
	for _, g := range retired {
		s.finish(g, err == nil)
	}
	return err
}

// abandon deals with a failed sync. The kernel may have dropped the pages, so
// a second sync would prove nothing. The records stay, to be served if their
// checksums hold, but they are never acknowledged and their identities are
// forgotten, so that a source that tries again is not told "duplicate".
func (s *Spool) abandon(cause error) []*segment {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.seen.Lock()
	defer s.seen.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen.Forget(s.durable + 1)
	s.retire()
	retired := s.retired
	s.retired = nil
	s.beginEpoch()
	s.upstreams.rewind()
	s.durable, s.syncError, s.stats.Error = s.next-1, cause, cause.Error()
	s.failures++
	s.synced.broadcast()
	return retired
}

// finish closes a retired segment, and writes its index if it is known to be on disk.
func (s *Spool) finish(g *segment, synced bool) {
	g.medium.finish()
	s.mu.RLock()
	current := slices.Contains(s.segments, g)
	s.mu.RUnlock()
	if synced && current {
		s.index(g)
	}
	g.keys = nil
	g.release()
}

func (s *Spool) index(g *segment) {
	f, onDisk := g.medium.(*file)
	if !onDisk || g.empty() {
		return
	}
	if err := writeIndex(f, encodeIndex(g, lastChanges(g.keys))); err != nil {
		s.log.Warn("cannot write a segment's index; the next start will be slower", "cause", err)
	}
}
