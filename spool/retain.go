package spool

import (
	"context"
	"iter"
	"slices"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
)

// Reconfigure applies new limits, and a new place for new products. Files is as in Options.
func (s *Spool) Reconfigure(settings conf.Spool, files bool) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	before, size := s.tariff(), s.segmentSize()
	s.settings, s.files = settings, files
	if s.measure(); s.tariff() != before || s.segmentSize() < size {
		s.retire()
	}
	s.mu.Unlock()
	s.saveNow.Raise()
	s.splitAtLimit()

	s.mu.Lock()
	defer s.mu.Unlock()
	if !before.inMemory && s.place() == inMemory && settings.PurgeOnOverload && s.growth.seconds >= overloadSeconds {
		s.log.Warn("purging the disk backlog, which was growing at the switch to memory")
		s.evictWhile(func(g *segment, _ progress) bool { return !g.inMemory })
	}
	s.check()
}

// retainLoop checks at the configured interval, and in between watches the
// backlog and the clock, which costs no system call.
func (s *Spool) retainLoop(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	s.writing.Lock()
	s.splitAtLimit() // it may have been lowered since the last run
	s.writing.Unlock()
	var checked time.Time
	wall, steady := s.now(), time.Now()
	for nudged := true; ; {
		s.writing.Lock()
		s.mu.Lock()
		if nudged || time.Since(checked) >= s.settings.CheckInterval-time.Second/2 {
			s.check()
			checked = time.Now()
		}
		if !nudged {
			s.watchBacklog()
		}
		s.mu.Unlock()
		s.writing.Unlock()

		if step := s.now().Round(0).Sub(wall) - time.Since(steady); step.Abs() > time.Minute {
			s.log.Warn("the clock was set; stored products keep their order and their age", "step", step.Round(time.Second))
		}
		wall, steady = s.now(), time.Now()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			nudged = false
		case <-s.checkNow:
			nudged = true
		}
	}
}

// check applies all limits. The caller holds both locks.
func (s *Spool) check() {
	if s.measure(); s.starved(usage{}) {
		s.retire() // so that the next product has to ask for room
	}
	s.trim(usage{}, false)
	if s.place() == onDisk && s.settings.Retention == conf.RetainTime {
		s.expire()
	}
	// After a switch the old buffer goes as it is delivered. With no client,
	// it stays for one to come until the new buffer has wrapped.
	s.evictWhile(func(g *segment, p progress) bool {
		wrapped := !p.anyConsumer && s.wrapped()
		return g.place() != s.place() && (p.delivered() >= g.Next-1 || wrapped)
	})
	s.freed.broadcast()
}

// wrapped reports whether a segment has been evicted from behind the old buffer.
func (s *Spool) wrapped() bool {
	i := slices.IndexFunc(s.segments, func(g *segment) bool { return g.place() == s.place() })
	return i > 0 && s.segments[i].lostBefore == feed.GapEvicted
}

// evictWhile evicts the oldest segment for as long as it is due.
func (s *Spool) evictWhile(due func(*segment, progress) bool) {
	for len(s.segments) > 0 && !s.segments[0].empty() {
		p := s.progress(s.segments[0])
		if !due(s.segments[0], p) {
			return
		}
		s.evict(0, p)
	}
}

// One inode in spareInodes is left to the segments, and to other programs.
const spareInodes = 20

// measure works out how much the disk has room for.
func (s *Spool) measure() {
	space, err := s.fs.Measure(s.dir)
	if err != nil {
		s.log.Error("cannot tell the disk's free space", "cause", err)
		return
	}
	ours := s.used[onDisk]
	ours.files += s.used[inMemory].files
	for _, g := range s.doomed {
		if !g.inMemory {
			ours.add(g.usage())
		}
	}
	// Small plain files can use up a disk's inodes long before its bytes.
	s.fileRoom = max(ours.files+space.RoomForFiles(space.Inodes/spareInodes), 0)
	wasShrunk := s.shrunk()
	s.space, s.diskRoom = space, max(ours.bytes+space.Free-s.settings.MinFree, 0)
	if s.shrunk() && !wasShrunk {
		s.log.Warn("the disk has less room than the spool's limit, which shrinks to fit", "asked", s.asked(), "limit", s.limit())
	} else if wasShrunk && !s.shrunk() {
		s.log.Info("the disk has room for the spool's whole limit again", "limit", s.limit())
	}
}

func (s *Spool) shrunk() bool {
	return s.space.Total > 0 && s.limit() < s.asked() && s.settings.Retention != conf.RetainTime
}

// expire applies the limit on age. A segment goes when its youngest product
// is too old, so segments are kept short.
func (s *Spool) expire() {
	if g := s.active; g != nil && !g.empty() && time.Since(g.opened) > s.settings.MaxAge/32 {
		s.retire()
	}
	s.evictWhile(func(g *segment, p progress) bool {
		return time.Since(g.stamped) > s.settings.MaxAge && !s.keeps(g, p)
	})
}

// overloadSeconds is how long the backlog must have grown to count as overload.
const overloadSeconds = 3

// growth follows the number of undelivered products from second to second.
type growth struct {
	backlog uint64
	seconds int
}

func (s *Spool) watchBacklog() {
	if len(s.segments) == 0 {
		return
	}
	had := s.next - 1
	for h := range s.holders {
		had = min(had, h.seq.Load())
	}
	if len(s.holders) == 0 {
		had = 0
	}
	if backlog := s.next - 1 - had; backlog > s.growth.backlog {
		s.growth = growth{backlog, s.growth.seconds + 1}
	} else {
		s.growth = growth{backlog, 0}
	}
}

func (s *Spool) draining() int64 { return s.used[1-s.place()].bytes }

func (s *Spool) reportRetention(r *report.Spool) {
	r.Retention, r.RetainMode = string(s.settings.Retention), string(s.settings.RetainMode)
	if s.place() == inMemory {
		r.Retention = "memory"
	} else if s.settings.Retention == conf.RetainTime {
		r.MaxAge = s.settings.MaxAge.Seconds()
	}
	r.Used, r.Limit, r.Shrunk, r.Draining = s.used[s.place()].bytes, s.limit(), s.shrunk(), s.draining()
	if s.writeError != nil {
		r.Error = s.writeError.Error()
	}
}

type evictFunc func(products iter.Seq[*feed.Product])

// OnEvict has f called with the products of each segment, without their whole
// bodies, before it is deleted. After a crash f may see a segment again.
func (s *Spool) OnEvict(f func(products iter.Seq[*feed.Product])) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onEvict = f
}

// reapLoop deletes evicted segments, which can take long, off the writers' path.
func (s *Spool) reapLoop(ctx context.Context) {
	for ctx.Err() == nil {
		s.mu.RLock()
		doomed, onEvict := slices.Clone(s.doomed[:min(len(s.doomed), 1)]), s.onEvict
		s.mu.RUnlock()
		if len(doomed) == 0 {
			select {
			case <-ctx.Done():
			case <-s.reapNow:
			}
			continue
		}
		s.reap(doomed[0], onEvict)
		s.mu.Lock()
		s.doomed = slices.Delete(s.doomed, 0, 1)
		s.freed.broadcast()
		s.mu.Unlock()
	}
}

func (s *Spool) reap(g *segment, onEvict evictFunc) {
	if onEvict != nil && g.acquire() == nil {
		onEvict(func(yield func(*feed.Product) bool) {
			var p feed.Product
			_ = g.walk(g.markOf(g.base), g.Size, func(w *walker, r record) bool {
				w.decode(r, &p, s.id)
				return p.Position.Seq <= g.last() && yield(&p)
			})
		})
		g.release()
	}
	if err := g.medium.remove(); err != nil {
		s.log.Error("cannot delete an evicted segment", "cause", err)
	}
	g.discard()
}
