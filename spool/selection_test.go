package spool_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/rig"
)

// sentSeqs returns the products in the frames of a reader, and how many it filtered.
func (v *victim) sentSeqs(first uint64, match func(*feed.Product) bool, name string) (seqs []uint64, filtered uint64) {
	r := v.NewReader(v.Before(first), nil)
	defer r.Close()
	r.SetMatch(match, name)
	var stream bytes.Buffer
	for r.Position() != v.Newest() {
		step, err := r.Frames()
		for err == nil && !step.Empty() {
			_, err = step.WriteSome(&stream)
		}
		rig.Must(v.t, err)
	}
	frames := wire.NewReader(&stream)
	for frames.MaxBody = 1 << 20; ; {
		var p feed.Product
		f, err := frames.Next()
		if errors.Is(err, io.EOF) {
			return seqs, r.Filtered()
		}
		rig.Must(v.t, err)
		rig.Must(v.t, f.Product(&p, v.ID()))
		seqs = append(seqs, p.Position.Seq)
	}
}

func TestReadersWithOneMatcherShareItsWork(t *testing.T) {
	v, random := newVictim(t), rand.New(rand.NewPCG(1, 2))
	v.options.Settings.MaxSize = 1 << 30
	v.open()
	judged := 0
	notEvery := func(n uint64) func(*feed.Product) bool {
		return func(p *feed.Product) bool { judged++; return p.Position.Seq%n != 0 }
	}
	for range 12 {
		v.bodySize = 40 << random.IntN(12)
		v.add(1 + 500_000/(v.bodySize+200))
		for name, n := range map[string]uint64{"none": 1, "half": 2, "most": 97} {
			first := 1 + random.Uint64N(uint64(v.count))
			var want []uint64
			for seq := first; seq <= uint64(v.count); seq++ {
				if seq%n != 0 {
					want = append(want, seq)
				}
			}
			got, filtered := v.sentSeqs(first, notEvery(n), name)
			if !slices.Equal(got, want) || filtered != uint64(v.count-len(want))-first+1 {
				t.Fatalf("%s from %d: %d products and %d filtered, want %d products", name, first, len(got), filtered, len(want))
			}
		}
	}
	v.sentSeqs(1, notEvery(2), "again")
	// Two steps may happen to share a slot, so the second reader is not always spared everything.
	judged = 0
	if v.sentSeqs(1, notEvery(2), "again"); judged >= v.count {
		t.Errorf("the second reader judged all %d products", judged)
	}
}
