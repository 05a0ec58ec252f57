// Package seen remembers the identities of the products of the last day.
//
// A day of the broadcast is 8.6 million identities, too many to keep in
// memory, and a burst brings a million a second, too many for a database. So
// only the newest generation is in memory, as a hash table with a journal on
// disk. A full one is written out as it is, and just its Bloom filter stays:
// a new product almost never costs a read.
package seen

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"example.com/nbspd/feed"
)

// Age is how long an identity is remembered.
const Age = 24 * time.Hour

const (
	// maxGenerations bounds memory and lookups at 25 million identities,
	// three times a day of the full broadcast.
	maxGenerations = 128
	// maxUnwritten bounds memory while the disk takes no writes.
	maxUnwritten = 16
)

// A Set maps identities to the sequence numbers that they were stored under.
// One goroutine at a time may call Flush, Keep and StayInMemory. All methods
// but Flush need Lock.
type Set struct {
	// The caller locks, so that a batch pays for it once.
	sync.Mutex
	dir     string
	current *generation
	full    []*generation // oldest first
	pending []entry       // of current, not yet in the journal
	journal journal
	through uint64

	keep         bool // whether Flush writes
	maxUnwritten int
}

// Memory returns an empty set that leaves dir alone until Keep is called. It
// forgets the oldest identities as it outgrows size bytes.
func Memory(dir string, size int64) *Set {
	s := &Set{dir: dir, current: &generation{}, journal: journal{path: filepath.Join(dir, "journal")}}
	s.StayInMemory(size)
	return s
}

// StayInMemory makes s a set such as Memory returns, with the identities that it has.
func (s *Set) StayInMemory(size int64) {
	s.keep, s.pending, s.maxUnwritten = false, nil, max(int(size/tableSize)-1, 1)
}

// Keep has Flush write the identities from now on, those so far included.
func (s *Set) Keep() {
	if s.keep {
		return
	}
	s.keep, s.maxUnwritten, s.journal.size = true, maxUnwritten, 0
	for e := range s.current.table.entries {
		s.pending = append(s.pending, *e)
	}
	slices.SortFunc(s.pending, func(a, b entry) int { return cmp.Compare(a.seq(), b.seq()) })
}

// Open loads what dir holds. It returns the files that it had to discard
// as damaged; their identities are missing from the set.
func Open(dir string) (s *Set, damaged []string) {
	s = Memory(dir, 0)
	s.Keep()
	files, _ := os.ReadDir(dir) // Flush makes the folder, or says why it cannot
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if path == s.journal.path {
			continue
		}
		if g, err := loadGeneration(path); err == nil {
			s.full = append(s.full, g)
			s.current.number, s.through = g.number+1, max(s.through, g.lastSeq)
		} else if err := os.Remove(path); err == nil && filepath.Ext(path) == tableExt {
			damaged = append(damaged, path)
		}
	}
	entries, whole := s.journal.load(s.current.number)
	if !whole {
		damaged = append(damaged, s.journal.path)
	}
	for _, e := range entries {
		s.current.add(e)
		s.through = max(s.through, e.seq())
	}
	return s, damaged
}

// Through returns the highest sequence number that was on disk at Open.
func (s *Set) Through() uint64 { return s.through }

// Find returns the sequence number of the product with this identity, if one
// was added less than Age before now.
func (s *Set) Find(id feed.ID, now time.Time) (uint64, bool) {
	k, oldest := keyOf(id), uint32(now.Add(-Age).Unix())
	e, ok := s.current.table.find(k)
	for i := len(s.full) - 1; i >= 0 && !ok; i-- {
		if g := s.full[i]; g.filter.mayHold(k) {
			e, ok = g.find(k)
		}
	}
	return e.seq(), ok && e.time() >= oldest
}

// Add remembers an identity.
func (s *Set) Add(id feed.ID, seq uint64, now time.Time) {
	e := newEntry(keyOf(id), seq, uint32(now.Unix()))
	if s.current.add(e); s.keep {
		s.pending = append(s.pending, e)
	}
	if s.current.count == generationSize {
		s.current.buildFilter()
		s.full = append(s.full, s.current)
		s.current, s.pending = &generation{number: s.current.number + 1}, s.pending[:0]
	}
}

// Forget undoes the adding of products from first on, which did not reach the
// disk. Flush has not been told of them, so they are all still in memory.
func (s *Set) Forget(first uint64) {
	s.pending = slices.DeleteFunc(s.pending, func(e entry) bool { return e.seq() >= first })
	s.current.table.expire(first)
	for _, g := range s.full {
		g.table.expire(first)
	}
}

// Backlog reports whether a full generation waits in memory for Flush.
func (s *Set) Backlog() bool {
	last := len(s.full) - 1
	if !s.keep {
		last -= s.maxUnwritten
	}
	return last >= 0 && s.full[last].table != nil
}

// Flush writes out the identities of products up to durable, and drops old
// generations. An identity on disk before its product would, after a power
// loss, turn away the copy that could replace the product. Flush returns how
// many identities it had to forget before their time.
func (s *Set) Flush(durable uint64, now time.Time) (forgotten int, err error) {
	s.Lock()
	forgotten = s.trim(uint32(now.Add(-Age).Unix()))
	if !s.keep {
		s.Unlock()
		return forgotten, nil
	}
	full, number := slices.Clone(s.full), s.current.number
	n := 0
	for n < len(s.pending) && s.pending[n].seq() <= durable {
		n++
	}
	entries := slices.Clone(s.pending[:n])
	s.Unlock()

	if err := os.MkdirAll(s.dir, 0o750); err != nil {
		return forgotten, fmt.Errorf("save identities: %w", err)
	}
	for _, g := range full {
		if g.table == nil {
			continue
		}
		// The journal belongs to the first generation that is not on disk.
		if g.lastSeq > durable {
			return forgotten, nil
		}
		file, err := g.write(s.dir)
		if err != nil {
			return forgotten, fmt.Errorf("save identities: %w", err)
		}
		s.Lock()
		g.table.free()
		g.file = file
		s.Unlock()
	}
	if err := s.journal.append(number, entries); err != nil {
		return forgotten, fmt.Errorf("save identities: %w", err)
	}
	s.Lock()
	defer s.Unlock()
	if s.current.number == number {
		s.pending = s.pending[:copy(s.pending, s.pending[n:])]
	}
	if n == 0 {
		s.pending = slices.Clone(s.pending) // the burst is over
	}
	return forgotten, nil
}

func (s *Set) trim(oldest uint32) (forgotten int) {
	unwritten := 0
	for i := len(s.full) - 1; i >= 0; i-- {
		g := s.full[i]
		if g.table != nil {
			unwritten++
		}
		expired := g.lastTime < oldest
		if !expired && len(s.full)-i <= maxGenerations && (g.table == nil || unwritten <= s.maxUnwritten) {
			continue
		}
		if !expired {
			forgotten += generationSize
		}
		g.remove()
		s.full = slices.Delete(s.full, i, i+1)
	}
	return forgotten
}

// Close releases the files and the memory.
func (s *Set) Close() {
	s.current.close()
	for _, g := range s.full {
		g.close()
	}
	s.full = nil
}
