package server

import (
	"testing"
	"time"

	"example.com/nbspd/feed"
)

func TestFlight(t *testing.T) {
	at := func(seq uint64) feed.Position { return feed.Position{Spool: 1, Seq: seq} }
	now := time.Unix(1e9, 0)
	f := newFlight(at(10), time.Minute)
	want := func(when string, received, safe uint64) {
		t.Helper()
		if f.received != at(received) || f.safe != at(safe) {
			t.Fatalf("%s: received %d and safe %d, want %d and %d", when, f.received.Seq, f.safe.Seq, received, safe)
		}
	}

	f.add(100, at(11))
	f.add(100, at(12))
	f.add(0, at(15))
	f.acknowledge(199, now)
	want("one byte short", 11, 10)
	f.acknowledge(199, now.Add(time.Hour))
	want("after a long silence", 11, 11)

	now = now.Add(time.Hour)
	f.acknowledge(200, now)
	want("past the filtered products", 15, 11)
	f.acknowledge(200, now.Add(59*time.Second))
	want("still settling", 15, 11)
	f.acknowledge(200, now.Add(time.Minute))
	want("on a quiet link", 15, 15)

	for seq := uint64(16); seq <= 1000; seq++ {
		f.add(1<<20, at(seq))
		f.acknowledge(f.encoded, now.Add(time.Minute))
	}
	if behind := (1000 - f.safe.Seq) << 20; behind < maxInFlight || behind > maxInFlight+sampleBytes {
		t.Errorf("on a busy link the safe position is %d bytes behind", behind)
	}
	if len(f.settling) > maxInFlight/sampleBytes+1 {
		t.Errorf("%d samples are kept", len(f.settling))
	}
}
