package sbn

import "time"

const (
	// window is how far past a missing frame the channel may get before that
	// frame counts as lost: twice the reordering that bonded links cause.
	window = 64
	// lossDelay is how long a missing frame is waited for on a quiet channel.
	lossDelay = time.Second
	// remembered is how many frames back a repeat is recognised.
	remembered = 256
	// maxOutage is the longest jump that is taken for loss rather than a new
	// numbering: half an hour of the whole broadcast.
	maxOutage = 1 << 22
)

// An arrival is how a frame relates to those before it.
type arrival int

const (
	fresh      arrival = iota
	repeated           // byte for byte
	renumbered         // the sender has started its frame numbers again
)

// A sequence follows one channel's frame numbers, to spot repeats and count
// loss. It has no say in what goes into a product, because senders number
// frames in odd ways: Nbsp's starts again at every product.
type sequence struct {
	started bool
	run     uint16
	next    uint32    // the oldest frame that is still expected
	end     uint32    // one past the newest frame seen; next if none is missing
	stalled time.Time // since when next has been missing

	// stray is the last frame, if that was far from the expected one.
	stray    uint32
	hasStray bool

	recent [remembered]sighting

	lost    uint64
	excused uint64 // frames that will turn out missing, and are counted elsewhere
}

type sighting struct {
	hash   uint64
	number uint32
	used   bool
}

// see records a frame, which is known by its number and a hash of its bytes.
func (s *sequence) see(number uint32, run uint16, hash uint64, now time.Time) arrival {
	slot := &s.recent[number%remembered]
	if slot.used && slot.hash == hash {
		return repeated
	}
	ahead := int32(number - s.next)
	far := ahead < -remembered || ahead > maxOutage
	// One far frame may be a straggler. A second near it shows a new numbering.
	confirmed := far && s.hasStray && number-s.stray+window < 2*window
	s.stray, s.hasStray = number, far

	verdict := fresh
	if reused := s.has(number); reused || confirmed || run != s.run || !s.started {
		s.settle()
		if reused {
			s.forget()
		}
		s.started, s.run, s.hasStray, s.excused = true, run, false, s.startingExcuse()
		s.next, s.end, ahead, far, verdict = number, number, 0, false, renumbered
	}
	if !far && ahead >= window {
		s.skipTo(number - window + 1)
	}
	if !far || !s.awaits(slot.number) {
		*slot = sighting{hash: hash, number: number, used: true}
	}
	if !far && ahead >= 0 {
		s.advance(number, now)
	}
	return verdict
}

// startingExcuse is what a new numbering keeps of the excused frames. They may
// lie after the very first frame, but after a later restart they cannot be
// placed, and must not hide real loss.
func (s *sequence) startingExcuse() uint64 {
	if s.started {
		return 0
	}
	return s.excused
}

func (s *sequence) has(number uint32) bool {
	slot := &s.recent[number%remembered]
	return slot.used && slot.number == number
}

// advance moves past the frames that are now known to have come.
func (s *sequence) advance(newest uint32, now time.Time) {
	before, wasMissing := s.next, s.missing()
	if int32(newest-s.end) >= 0 {
		s.end = newest + 1
	}
	for s.missing() && s.has(s.next) {
		s.next++
	}
	if !wasMissing || s.next != before {
		s.stalled = now
	}
}

// skipTo gives up on every missing frame before number.
func (s *sequence) skipTo(number uint32) {
	var lost uint64
	for ; s.next != number && s.missing(); s.next++ {
		if !s.has(s.next) {
			lost++
		}
	}
	if s.next != number {
		lost += uint64(number - s.next)
		s.next, s.end = number, number
	}
	excused := min(lost, s.excused)
	s.excused -= excused
	s.lost += lost - excused
}

// settle gives up on every missing frame.
func (s *sequence) settle() { s.skipTo(s.end) }

// forget lets the same frames be heard again.
func (s *sequence) forget() { clear(s.recent[:]) }

func (s *sequence) missing() bool { return s.next != s.end }

// awaits reports whether a frame at or before number is still expected.
func (s *sequence) awaits(number uint32) bool { return number-s.next < s.end-s.next }
