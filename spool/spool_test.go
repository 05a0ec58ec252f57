package spool_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/spool"
)

// Whatever is done to a spool in whatever order, a reader gets each product or
// a notice for it, and the limit holds.
func TestRandomHistoriesKeepThePromise(t *testing.T) {
	for seed := range uint64(rig.Scale(8, 200)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, v := rand.New(rand.NewPCG(seed, 0)), newVictim(t)
			v.options.Files = seed%2 == 0
			var got rig.Record
			position := v.open().Newest()
			for range 40 {
				switch random.IntN(10) {
				case 0:
					v.close()
					v.open()
				case 1:
					v.reconfigure(func(s *conf.Spool) {
						s.Type = []conf.SpoolType{conf.SpoolDisk, conf.SpoolMemoryDiskState}[random.IntN(2)]
					})
				case 2:
					limit := int64(200_000) << random.IntN(8)
					v.reconfigure(func(s *conf.Spool) { s.MaxSize, s.MemorySize = limit, limit })
				case 3, 4:
					position = v.read(&got, position)
				default:
					v.bodySize = 40 << random.IntN(12)
					v.add(1 + random.IntN(20))
					if r := v.Report(); r.Used > r.Limit {
						t.Fatalf("%d bytes are used of %d", r.Used, r.Limit)
					}
				}
			}
			v.read(&got, position)
			if verdict := rig.Check(v.sent, &got, nil); !verdict.Kept() || verdict.Delivered == 0 {
				t.Error(verdict)
			}
		})
	}
}

func (v *victim) isDuplicate(p feed.Product) bool {
	v.t.Helper()
	receipt, err := v.Append(v.t.Context(), spool.Refuse, []feed.Product{p})
	rig.Must(v.t, err)
	return receipt.Results[0].Outcome == feed.Duplicate
}

func TestWhatEachTypeKeepsAcrossARestart(t *testing.T) {
	for spoolType, want := range map[conf.SpoolType]struct{ products, identities bool }{1: {true, true}, 2: {}, 3: {false, true}} {
		t.Run(fmt.Sprint(spoolType), func(t *testing.T) {
			v := newVictim(t)
			v.options.Settings.Type = spoolType
			first := v.samples(1)[0]
			start := v.open().Newest()
			if rig.Must(t, v.offer(first)); !v.isDuplicate(first) {
				t.Error("a repeat was stored")
			}
			v.close()
			if files, _ := os.ReadDir(v.options.Dir); (len(files) > 0) != want.identities {
				t.Errorf("the disk has %v", files)
			}
			if got := v.open().verdict(start); !got.Kept() || got.Complete() != want.products {
				t.Error(got)
			}
			if known := v.isDuplicate(first); known != want.identities {
				t.Errorf("the product is known: %v", known)
			}
		})
	}
}

func TestCrashWhileTheDiskDrainsIsABreak(t *testing.T) {
	v := newVictim(t).open()
	start := v.Newest()
	v.add(3)
	v.reconfigure(func(s *conf.Spool) { s.Type = conf.SpoolMemory })
	v.close()
	v.open().add(3) // in memory, and most likely in no checkpoint yet
	v.crash().add(2)
	if got := v.verdict(start); !got.Kept() || got.Delivered != 5 || got.Announced != 3 {
		t.Error(got)
	}
}

func TestPositionFromAnEpochThatLeftNoSegment(t *testing.T) {
	v := newVictim(t).open()
	start := v.Newest()
	v.add(3)
	v.reconfigure(func(s *conf.Spool) { s.Type = conf.SpoolMemoryDiskState })
	var got rig.Record
	for position := start; v.count < 12; {
		v.close()
		v.open().add(3)
		position = v.read(&got, position)
	}
	if verdict := rig.Check(v.sent, &got, nil); !verdict.Complete() {
		t.Error(verdict)
	}
}

func TestOneProductMayExceedTheLimit(t *testing.T) {
	v := newVictim(t)
	v.options.Settings.MaxSize, v.bodySize = 100_000, 500_000
	v.open().add(1)
	before := v.Newest()
	v.add(1)
	if r, got := v.Report(), v.verdict(before); r.FirstSeq != 2 || got.Delivered != 1 {
		t.Errorf("the spool starts at %d: %v", r.FirstSeq, got)
	}
}

func TestSourcesThatCanWaitDoSoForPlainFiles(t *testing.T) {
	v := newVictim(t)
	v.options.Settings.MaxSize, v.bodySize = 100_000, 30_000
	hold := v.open().Hold(v.Newest(), spool.Files)
	v.add(3)
	done := make(chan error)
	go func() { done <- v.offer(rig.Sample(100, 30_000)) }()
	select {
	case err := <-done:
		t.Fatalf("a product with no file yet was evicted: %v", err)
	case <-time.After(50 * time.Millisecond):
	}
	hold.Move(v.Before(2))
	rig.Must(t, <-done)

	receipt, err := v.Append(t.Context(), spool.Never, v.samples(1))
	if err != nil || receipt.Results[0].Outcome != feed.Stored || v.Report().Evicted != 1 {
		t.Errorf("the broadcast got %v, %v, and %d count as evicted", receipt.Results, err, v.Report().Evicted)
	}
}

func TestCrashInTheMiddleOfASplit(t *testing.T) {
	v := newVictim(t)
	v.options.Settings.MaxSize, v.bodySize = 1<<30, 10_000
	start := v.open().Newest()
	v.add(100)
	v.close()
	whole := t.TempDir()
	rig.Must(t, os.CopyFS(whole, os.DirFS(filepath.Join(v.options.Dir, "log"))))
	v.open().reconfigure(func(s *conf.Spool) { s.MaxSize = 500_000 })
	if got := v.verdict(start); !got.Kept() || got.Delivered < 45 {
		t.Errorf("after the split: %v", got)
	}
	need.Eventually(t, "the old segment to go", func() bool { return filepath.Base(v.files("*.seg")[0]) != "00000000000000000001.seg" })
	v.close()

	// The old segment is still there, and the first pieces are still drafts.
	for _, piece := range v.files("*.seg")[:3] {
		rig.Must(t, os.Rename(piece, piece+".new"))
	}
	rig.Must(t, os.CopyFS(filepath.Join(v.options.Dir, "log"), os.DirFS(whole)))
	v.options.Settings.MaxSize = 1 << 30
	if got := v.open().verdict(start); !got.Complete() {
		t.Errorf("after the crash: %v", got)
	}
}

func TestLatestReaderStartsWithCurrentValues(t *testing.T) {
	v := newVictim(t).open()
	_, err := v.Append(t.Context(), spool.Refuse, []feed.Product{
		client.Keyed("a", []byte("a1")), client.Keyed("b", []byte("b1")), client.Partial("a", "t", []byte("void")),
		client.Keyed("a", []byte("a2")), client.Partial("a", "t", []byte("+")), client.Removal("b"), client.Keyed("c", []byte("c1")),
	})
	rig.Must(t, err)
	for _, when := range []string{"at first", "from the index", "from the records"} {
		var got []string
		r := v.NewLatestReader(nil, nil)
		for r.InSnapshot() {
			batch, err := r.Read()
			rig.Must(t, err)
			for _, p := range batch.Products {
				got = append(got, fmt.Sprintf("%v %s", p.Event, p.Body))
			}
		}
		r.Close()
		if want := []string{"update a2", "partialupdate +", "add c1"}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", when, got, want)
		}
		if v.close(); when == "from the index" {
			rig.Must(t, os.Remove(v.newest("*.idx")))
		}
		v.open()
	}
}

func TestAtFindsAProductByItsArrival(t *testing.T) {
	v := newVictim(t)
	v.bodySize = 100_000 // so that the search crosses marks and segments
	v.open()
	var before []time.Time
	for range 25 {
		before = append(before, time.Now())
		v.add(1)
	}
	for i, at := range append(before, time.Now()) {
		if p := v.At(at); p.Seq != uint64(i) || v.Backlog(p).Products != uint64(25-i) {
			t.Errorf("before product %d: position %v with a backlog of %+v", i+1, p, v.Backlog(p))
		}
	}
}

func TestAForeignSegmentIsRefused(t *testing.T) {
	v, other := newVictim(t).open(), newVictim(t).open()
	v.add(1)
	other.add(1)
	v.close()
	foreign, err := os.ReadFile(other.newest("*.seg"))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(v.options.Dir, "log", "00000000000000000009.seg"), foreign, 0o600))
	if _, err := spool.Open(v.options); err == nil {
		t.Error("two spools were mixed")
	}
}

// Whatever replaces part of a segment, the spool opens, serves only what was
// stored, announces the rest, and takes more.
func FuzzSegment(f *testing.F) {
	f.Add(uint16(0), uint16(32), []byte{}, true)
	f.Add(uint16(300), uint16(0), bytes.Repeat([]byte{0xff}, 40), false)
	f.Add(uint16(250), uint16(2000), []byte("NBSPSEG"), false)
	f.Fuzz(func(t *testing.T, at, cut uint16, insert []byte, indexed bool) {
		v := newVictim(t).open()
		start := v.Newest()
		v.add(5)
		v.close()
		rig.Damage(t, v.newest("*.seg"), func(b []byte) []byte {
			from := int(at) % len(b)
			return slices.Replace(b, from, min(from+int(cut), len(b)), insert...)
		})
		if !indexed {
			rig.Must(t, os.Remove(v.newest("*.idx")))
		}
		v.open().add(1)
		if got := v.verdict(start); !got.Kept() || got.Delivered == 0 {
			t.Error(got)
		}
	})
}
