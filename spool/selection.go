package spool

import (
	"hash/maphash"
	"sync/atomic"
)

// A selection is what one matcher made of one step of the log. It is immutable.
type selection struct {
	selectionKey
	runs     []run
	filtered uint64
	next     mark // the record after the step
}

type selectionKey struct {
	matcher string
	segment *segment
	first   uint64
}

// selections lets clients with the same rules share the work of reading and
// judging the log. It reaches back about a thousand steps; a newer selection
// simply takes the slot of an older.
type selections [1024]atomic.Pointer[selection]

var selectionSeed = maphash.MakeSeed()

func (s *selections) slot(key selectionKey) *atomic.Pointer[selection] {
	return &s[maphash.Comparable(selectionSeed, key)%uint64(len(s))]
}

func (s *selections) find(key selectionKey) *selection {
	if found := s.slot(key).Load(); found != nil && found.selectionKey == key {
		return found
	}
	return nil
}

func (s *selections) add(made *selection) { s.slot(made.selectionKey).Store(made) }
