package spool

import (
	"math/rand/v2"
	"slices"

	"example.com/nbspd/feed"
)

// maxEpochs is how many epochs are remembered after their segments have gone.
const maxEpochs = 32

// An epochStart is an epoch and the first sequence number that it could use.
type epochStart struct {
	Epoch uint32
	First uint64
}

// beginEpoch keeps the products to come from being taken for any that had their
// numbers before. The caller holds mu.
func (s *Spool) beginEpoch() {
	s.epoch = max(rand.Uint32(), 1)
	s.epochs = append(slices.Clone(s.epochs[max(len(s.epochs)-maxEpochs, 0):]), epochStart{s.epoch, s.next})
}

// endOf returns where an epoch's sequence numbers end, which is where those
// of the next epoch begin. The caller holds mu.
func (s *Spool) endOf(epoch uint32) (end uint64, known bool) {
	end, known = s.next, epoch == s.last
	if i := slices.IndexFunc(s.epochs, func(e epochStart) bool { return e.Epoch == epoch }); i >= 0 {
		known = true
		for _, later := range s.epochs[i+1:] {
			end = min(end, later.First)
		}
	}
	// The log also has the epochs that no checkpoint recorded.
	later := end
	for _, g := range slices.Backward(s.segments) {
		if g.epoch == epoch {
			return min(end, later), true
		}
		later = g.base
	}
	return end, known
}

// resolve returns the next product for a reader at p, and whether the log has
// a break there: it is not the one that p was read from, or no longer all of
// it. The caller holds mu.
func (s *Spool) resolve(p feed.Position) (seq uint64, broken bool) {
	if p.Spool != s.id {
		return s.first(), !p.IsZero()
	}
	// A reader with products ahead of it on disk meets this break after those.
	missed := p.Seq < s.brokenBefore && p.Epoch != s.epoch && s.first() >= s.brokenBefore
	if end, known := s.endOf(p.Epoch); known {
		return min(p.Seq+1, end), p.Seq >= end || missed
	}
	if p.Seq < s.first() {
		return p.Seq + 1, missed
	}
	// An epoch that is unknown, though its numbers are in use, is later than
	// the copy that the spool was restored from.
	return s.first(), true
}
