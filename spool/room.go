package spool

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool/disk"
)

var errFull = errors.New("the spool is full")

// A place is where a segment is. Each has its own limit.
type place int

const (
	onDisk place = iota
	inMemory
)

// A tariff says where a segment is, and so what its products count for.
type tariff struct{ inMemory, withFiles bool }

// keyCost is what a product's key may take in the index, with the collector's
// headroom. Small products would otherwise take half as much again as the limit.
const keyCost = 256

// tariff returns that of new products.
func (s *Spool) tariff() tariff { return tariff{s.settings.Type.InMemory(), s.files} }

func (t tariff) price(products, records int64, files usage) usage {
	u := usage{bytes: records}
	if t.inMemory {
		u.bytes += products * keyCost
	}
	if t.withFiles {
		u.add(files)
	}
	return u
}

func (t tariff) need(record, body int) usage {
	return t.price(1, int64(record), usage{fileSize(body), 1})
}

func (t tariff) place() place {
	if t.inMemory {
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
	fileRoom int64      // and how many plain files
	growth   growth
	checkNow wait.Signal

	doomed    []*segment // evicted, and waiting for the reaper
	reapNow   wait.Signal
	onEvict   evictFunc
	lostAtEnd feed.GapReason // becomes lostBefore of the next segment
	// unattended says that no consumer was known at the last eviction.
	unattended bool
}

func (s *Spool) place() place { return s.tariff().place() }

func (g *segment) usage() usage {
	return g.price(int64(g.Next-g.base), g.Size, usage{g.FileBytes, g.Files})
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
	return min(s.asked(), max(s.diskRoom, leastLimit.bytes))
}

// leastLimit is as far as a full disk shrinks the limit. Giving up the newest
// products would free next to nothing, and connected clients are just reading them.
var leastLimit = usage{bytes: 1 << 20, files: 256}

// starved reports whether the disk lacks the room for need, or for the least limit.
func (s *Spool) starved(need usage) bool {
	return s.place() == onDisk &&
		(s.diskRoom < max(need.bytes, min(s.asked(), leastLimit.bytes)) || s.files && s.fileRoom < leastLimit.files)
}

func (s *Spool) maxFiles() int64 {
	if !s.files {
		return math.MaxInt64
	}
	return min(cmp.Or(int64(s.settings.MaxFiles), math.MaxInt64), max(s.fileRoom, leastLimit.files))
}

// A room is what can be appended before makeRoom must be asked again.
type room struct {
	usage
	tariff
}

func (s *Spool) room() room {
	g := s.active
	if g == nil {
		return room{}
	}
	used, own := s.used[g.place()], g.usage()
	return room{usage{
		bytes: min(s.limit()-used.bytes, g.capacity-own.bytes),
		files: min(s.maxFiles()-used.files, max(s.maxFiles()/16, 1)-own.files),
	}, g.tariff}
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
	need := s.tariff().need(record, body)
	need.bytes += segmentHead
	// On a disk without room only the broadcast goes on, as it cannot be had again.
	obstacle := undelivered
	if pace == Never || !s.starved(need) {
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
		i := s.oldestIn(place)
		if i < 0 {
			break
		}
		g := s.segments[i]
		if need.bytes == 0 && s.starved(need) && used.bytes-g.usage().bytes < min(s.asked(), leastLimit.bytes)/2 {
			break // it holds the newest products, and nothing waits for its room
		}
		p := s.progress(g)
		if s.keeps(g, p) {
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

// oldestIn returns the index of the oldest segment with products in a place, or -1.
func (s *Spool) oldestIn(place place) int {
	return slices.IndexFunc(s.segments, func(g *segment) bool { return g.place() == place && !g.empty() })
}

// keeps reports whether drop_new forbids evicting g.
func (s *Spool) keeps(g *segment, p progress) bool {
	return s.settings.RetainMode == conf.DropNew && p.delivered() < g.Next-1
}

// evict hands a segment to the reaper, and accounts for what was not delivered.
func (s *Spool) evict(i int, p progress) {
	g := s.segments[i]
	if had := min(p.consumers, p.files); had < g.last() {
		first := max(had+1, g.base)
		s.stats.Evicted += g.last() - first + 1
		s.log.Warn("evicted products that a consumer has not had; raise the spool's limit to cover longer outages", "first", first, "last", g.last())
	} else if !p.anyConsumer && !s.unattended {
		s.log.Warn("evicting the oldest products while no client is known; this is said once until one connects", "first", g.base)
	}
	s.unattended = !p.anyConsumer
	if s.unlink(i); i < len(s.segments) {
		s.segments[i].lostBefore = feed.GapEvicted
	} else {
		s.lostAtEnd = feed.GapEvicted
	}
	s.doomed = append(s.doomed, g)
	s.reapNow.Raise()
}

// unlink takes a segment out of the log. The caller holds both locks.
func (s *Spool) unlink(i int) {
	g := s.segments[i]
	if g == s.active {
		s.retire()
	}
	s.used[g.place()].sub(g.usage())
	s.segments = slices.Delete(s.segments, i, i+1)
}
