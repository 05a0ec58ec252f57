package spool

import (
	"iter"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

// MaxKeys is how many keys are sure to have their current value known. Past
// it, those that were written longest ago are forgotten.
const MaxKeys = 1_000_000

type keyHash = xxh3.Uint128

// A keyChange is one record's effect on its key.
type keyChange struct {
	key   keyHash
	seq   uint64
	event feed.Event
}

// A keyIndex knows which records make up the current value of each key. It
// holds hashes, so its size does not depend on the length of the keys.
type keyIndex struct {
	values   map[keyHash]uint64   // the last Add or Update
	partials map[keyHash][]uint64 // the partial updates after it
	// partialCount is the sum of their lengths.
	partialCount int
}

func (x *keyIndex) size() int { return len(x.values) + x.partialCount }

// loadKeyIndex takes changes from the newest on, so that it can stop at
// MaxKeys, and a start takes no longer for a spool with many times as many.
func loadKeyIndex(backward iter.Seq[keyChange]) keyIndex {
	x := keyIndex{values: map[keyHash]uint64{}, partials: map[keyHash][]uint64{}}
	removed, partials := map[keyHash]bool{}, map[keyHash][]uint64{}
	for c := range backward {
		if _, settled := x.values[c.key]; settled || removed[c.key] {
			continue
		}
		switch c.event {
		case feed.PartialUpdate:
			partials[c.key] = append(partials[c.key], c.seq)
		case feed.Remove:
			removed[c.key] = true
		default:
			x.values[c.key] = c.seq
			if later := partials[c.key]; later != nil {
				slices.Reverse(later)
				x.partials[c.key], x.partialCount = later, x.partialCount+len(later)
			}
		}
		if len(x.values) == MaxKeys {
			break
		}
	}
	return x
}

func (x *keyIndex) apply(c keyChange) {
	switch c.event {
	case feed.PartialUpdate:
		if _, ok := x.values[c.key]; ok {
			x.partials[c.key] = append(x.partials[c.key], c.seq)
			x.partialCount++
		}
		return
	case feed.Remove:
		delete(x.values, c.key)
	default:
		x.values[c.key] = c.seq
	}
	if len(x.partials) > 0 {
		x.partialCount -= len(x.partials[c.key])
		delete(x.partials, c.key)
	}
}

// prune forgets the values that are not held, and then the oldest beyond
// MaxKeys. It returns how many of the latter there were.
func (x *keyIndex) prune(held func(seq uint64) bool) (forgotten int) {
	var oldest uint64
	if len(x.values) > MaxKeys {
		seqs := slices.AppendSeq(make([]uint64, 0, len(x.values)), maps.Values(x.values))
		slices.Sort(seqs)
		oldest = seqs[len(seqs)-MaxKeys]
	}
	for key, seq := range x.values {
		if kept := held(seq); !kept || seq < oldest {
			x.apply(keyChange{key: key, event: feed.Remove})
			if kept {
				forgotten++
			}
		}
	}
	return forgotten
}

// lastChanges drops the changes that a later one in the list makes void.
func lastChanges(changes []keyChange) []keyChange {
	replaced := make(map[keyHash]struct{}, len(changes)/4)
	var kept []keyChange
	for _, c := range slices.Backward(changes) {
		if _, ok := replaced[c.key]; ok {
			continue
		}
		kept = append(kept, c)
		if c.event != feed.PartialUpdate {
			replaced[c.key] = struct{}{}
		}
	}
	slices.Reverse(kept)
	return kept
}

// pruneKeys runs once the index has grown by a half, so its cost is constant
// for each key. The caller holds both locks.
func (s *Spool) pruneKeys() {
	if s.keys.size() < s.pruneAt {
		return
	}
	if n := s.keys.prune(s.holds); n > 0 {
		s.log.Warn("too many keys: the current values of the oldest can no longer be looked up", "keys", n, "limit", MaxKeys)
	}
	s.schedulePrune()
}

func (s *Spool) schedulePrune() { s.pruneAt = max(s.keys.size()*3/2, 1<<16) }

// current returns the records that make up the current values of the keys,
// or of all keys for none, in order.
func (s *Spool) current(keys []string) (seqs []uint64) {
	add := func(key keyHash, seq uint64) {
		if s.holds(seq) {
			seqs = append(append(seqs, seq), s.keys.partials[key]...)
		}
	}
	for _, key := range keys {
		hash := xxh3.HashString128(key)
		add(hash, s.keys.values[hash])
	}
	if len(keys) == 0 {
		for key, seq := range s.keys.values {
			add(key, seq)
		}
	}
	slices.Sort(seqs)
	return slices.Compact(seqs)
}
