package spool

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/spool/disk"
)

var errFull = errors.New("the spool is full")

// A place is where a segment is. Each has its own limit.
type place int

const (
	onDisk place = iota
	inMemory
)

func (g *segment) place() place {
	if g.inMemory {
		return inMemory
	}
	return onDisk
}

// usage is what segments take: bytes, with those of their plain files, and plain files.
type usage struct{ bytes, files int64 }

func (u *usage) add(v usage) { u.bytes, u.files = u.bytes+v.bytes, u.files+v.files }
func (u *usage) sub(v usage) { u.bytes, u.files = u.bytes-v.bytes, u.files-v.files }

// retention is the state behind the limits. Spool.mu guards it.
type retention struct {
	used    [2]usage
	holders map[*Hold]struct{}
	// wanted is the product that some hold has yet to pass before room can be made.
	wanted atomic.Uint64
	freed  signal

	space    disk.Space // at the last check
	diskRoom int64      // what the spool could take in all, then
	growth   growth
	checkNow chan struct{}

	doomed    []*segment // evicted, and waiting for the reaper
	reapNow   chan struct{}
	onEvict   evictFunc
	lostAtEnd feed.GapReason // becomes lostBefore of the next segment
}

func (s *Spool) place() place {
	if s.settings.Type.InMemory() {
		return inMemory
	}
	return onDisk
}

func (s *Spool) usageOf(g *segment) usage {
	if !s.files {
		return usage{bytes: g.Size}
	}
	return usage{g.Size + g.FileBytes, g.Files}
}

// asked returns the limit that the settings ask for.
func (s *Spool) asked() int64 {
	switch {
	case s.settings.Type.InMemory():
		return s.settings.MemorySize
	case s.settings.Retention == conf.RetainPercent:
		return s.space.Total / 100 * int64(s.settings.MaxPercent)
	case s.settings.Retention == conf.RetainTime:
		return math.MaxInt64
	}
	return s.settings.MaxSize
}

// limit returns the limit in force where new products go.
func (s *Spool) limit() int64 {
	if s.settings.Type.InMemory() {
		return s.asked()
	}
	return min(s.asked(), s.diskRoom)
}

func (s *Spool) maxFiles() int64 {
	if s.settings.MaxFiles == 0 || !s.files {
		return math.MaxInt64
	}
	return int64(s.settings.MaxFiles)
}

// A room is what can be appended before makeRoom must be asked again.
type room struct {
	usage
	withFiles bool
}

func (s *Spool) room() room {
	g := s.active
	if g == nil {
		return room{}
	}
	used, own := s.used[g.place()], s.usageOf(g)
	return room{usage{
		bytes: min(s.limit()-used.bytes, g.capacity-own.bytes),
		files: min(s.maxFiles()-used.files, max(s.maxFiles()/16, 1)-own.files),
	}, s.files}
}

func (r *room) need(record, body int) usage {
	if !r.withFiles {
		return usage{bytes: int64(record)}
	}
	return usage{int64(record) + fileSize(body), 1}
}

func (r *room) take(record, body int) bool {
	r.sub(r.need(record, body))
	return r.bytes >= 0 && r.files >= 0
}

// makeRoom evicts and rolls so that the active segment can take one record.
// It returns what to wait for instead, or errFull, if that may not be done yet.
func (s *Spool) makeRoom(pace Pace, record, body int) (blocked <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	need := (&room{withFiles: s.files}).need(record, body)
	need.bytes += segmentHead
	// On a disk without room, each product would only evict the one before.
	obstacle := undelivered
	if pace == Never || s.place() == inMemory || s.diskRoom >= need.bytes {
		obstacle = s.trim(need, pace != Never)
	}
	switch obstacle {
	case undelivered:
		if !s.stats.Full {
			s.log.Warn("the spool is full, and new products are refused or held up", "limit", s.limit(), "mode", s.settings.RetainMode)
		}
		if s.stats.Full = true; pace != Wait {
			return nil, errFull
		}
		return s.freed.c, nil
	case unwritten:
		return s.freed.c, nil
	case trimmed:
	}
	// What waits for the reaper is the slack above the limit.
	if len(s.doomed) > 1 && pace != Never {
		return s.freed.c, nil
	}
	if r := s.room(); !r.take(record, body) {
		return nil, s.roll(need.bytes)
	}
	return nil, nil
}

// An obstacle is why trim stopped.
type obstacle int

const (
	trimmed     obstacle = iota
	undelivered          // drop_new keeps the oldest segment
	unwritten            // its plain files are not written yet
)

// trim evicts the oldest segments where new products go until need fits
// under the limit, or nothing is left there. The caller holds both locks.
func (s *Spool) trim(need usage, patient bool) obstacle {
	place := s.place()
	for used := &s.used[place]; used.bytes+need.bytes > s.limit() || used.files+need.files > s.maxFiles(); {
		i := slices.IndexFunc(s.segments, func(g *segment) bool { return g.place() == place && !g.empty() })
		if i < 0 {
			break
		}
		g := s.segments[i]
		p := s.progress(g)
		if s.settings.RetainMode == conf.DropNew && p.delivered() < g.Next-1 {
			if p.anyConsumer && p.consumers >= g.Next-1 && patient {
				return unwritten
			}
			return undelivered
		}
		if patient && p.files < g.Next-1 {
			return unwritten
		}
		s.evict(i, p)
	}
	return trimmed
}

// evict hands a segment to the reaper, and accounts for what was not delivered.
func (s *Spool) evict(i int, p progress) {
	g := s.segments[i]
	if had := min(p.consumers, p.files); had < g.Next-1 {
		first := max(had+1, g.base)
		s.stats.Evicted += g.Next - first
		s.log.Warn("evicted products that a consumer has not had; raise the spool's limit to cover longer outages", "first", first, "last", g.Next-1)
	} else if !p.anyConsumer && !s.files {
		s.log.Warn("evicted products while no client is known", "first", g.base, "last", g.Next-1)
	}
	if s.unlink(i); i < len(s.segments) {
		s.segments[i].lostBefore = feed.GapEvicted
	} else {
		s.lostAtEnd = feed.GapEvicted
	}
	s.doomed = append(s.doomed, g)
	nudge(s.reapNow)
}

// unlink takes a segment out of the log. The caller holds both locks.
func (s *Spool) unlink(i int) {
	g := s.segments[i]
	if g == s.active {
		s.retire()
	}
	s.used[g.place()].sub(s.usageOf(g))
	s.segments = slices.Delete(s.segments, i, i+1)
}
