package server

import (
	"time"

	"example.com/nbspd/feed"
)

// An NBS client never acknowledges, and TCP's acknowledgements only say that
// its kernel, or a tunnel, has the bytes. They count as stored once so many
// more have followed that no buffer can still hold them, or so long ago that a
// client which is alive has read them.
const (
	maxInFlight   = 64 << 20 // twice the largest receive buffer that Linux grows
	minSettleTime = time.Minute

	// Acknowledged bytes are remembered this coarsely.
	sampleBytes = maxInFlight / 16
	sampleTime  = time.Second
)

// A mark says that the first bytes of a stream hold all that is due up to a position.
type mark struct {
	bytes    int64
	position feed.Position
}

type sample struct {
	mark
	acknowledged time.Time
}

// A flight follows one connection's products from our socket to the client's disk.
type flight struct {
	settleTime time.Duration

	encoded  int64    // the length of the stream so far
	pending  []mark   // not yet acknowledged by TCP
	settling []sample // acknowledged, and perhaps not yet stored

	// received is where the client resumes if it has read all that reached it,
	// and safe is where it resumes whatever happened.
	received, safe feed.Position
}

func newFlight(start feed.Position, settleTime time.Duration) *flight {
	return &flight{settleTime: settleTime, received: start, safe: start}
}

// add notes bytes, possibly none, that bring the stream up to a position.
func (f *flight) add(bytes int, position feed.Position) {
	if last := len(f.pending) - 1; bytes == 0 && last >= 0 {
		f.pending[last].position = position
		return
	}
	f.encoded += int64(bytes)
	f.pending = append(f.pending, mark{f.encoded, position})
}

// acknowledge notes how much of the stream has reached the client's machine.
func (f *flight) acknowledge(bytes int64, now time.Time) {
	n := 0
	for n < len(f.pending) && f.pending[n].bytes <= bytes {
		n++
	}
	if n > 0 {
		f.receive(sample{f.pending[n-1], now})
		f.pending = f.pending[:copy(f.pending, f.pending[n:])]
	}
	for len(f.settling) > 0 {
		oldest := f.settling[0]
		if bytes-oldest.bytes < maxInFlight && now.Sub(oldest.acknowledged) < f.settleTime {
			break
		}
		f.safe, f.settling = oldest.position, f.settling[1:]
	}
}

func (f *flight) receive(s sample) {
	f.received = s.position
	if last := len(f.settling) - 1; last >= 0 {
		previous := f.settling[last]
		if previous.bytes/sampleBytes == s.bytes/sampleBytes &&
			previous.acknowledged.Truncate(sampleTime).Equal(s.acknowledged.Truncate(sampleTime)) {
			f.settling[last] = s
			return
		}
	}
	f.settling = append(f.settling, s)
}
