package e2e

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/rig"
)

// killAtRandom kills a node again and again while a stream runs: in turns at
// work, and at some moment of its recovery from that.
func killAtRandom(node *rig.Node, s *supplier, kills int) {
	random := rand.New(rand.NewPCG(2, 2))
	part := func(of time.Duration) { time.Sleep(time.Duration(random.Float64() * float64(of))) }
	startup := 20 * time.Millisecond
	for range kills / 2 {
		s.progress(60)
		part(20 * time.Millisecond)
		node.Kill()
		node.Launch()
		part(startup)
		node.Kill()
		began := time.Now()
		node.Start()
		startup = time.Since(began)
	}
}

func TestFault02KillMaster(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_max_size=2MB")
	slave := eagerSlave(t, master.Address(), "spool_max_size=16MB")
	direct, relayed := witnessOf(t, master.Address(), "direct", ""), witnessAt(t, slave)
	s := newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(30, time.Millisecond, direct, relayed)
	killAtRandom(master, s, rig.Scale(12, 500))
	stop()
	s.wantAll(direct, relayed)
	if master.Status().Spool.FirstSeq == 1 {
		t.Error("the spool never wrapped")
	}
	master.Ctl("verify")
}

func TestFault03KillSlave(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_files=0")
	slave := eagerSlave(t, master.Address())
	w, s := witnessAt(t, slave), newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(30, time.Millisecond, w)
	killAtRandom(slave, s, rig.Scale(12, 200))
	stop()
	s.wantAll(w)
	s.wantFiles(slave)
}

func TestFaultRestartsOfAWrappingSpool(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_max_size=2MB")
	w, s := witnessOf(t, master.Address(), "direct", ""), newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(30, time.Millisecond, w)
	for range rig.Scale(4, 200) {
		s.progress(60)
		master.Restart()
		master.Ctl("verify")
	}
	stop()
	s.wantAll(w)
}

func TestFault04PowerLoss(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"master", "slave"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			disk := newFaultDisk(t, 512<<20, 40_000)
			master, slave := rig.NewMaster(t), rig.NewSlave(t, rig.Eager...)
			node := disk.Adopt(map[string]*rig.Node{"master": master, "slave": slave}[victim])
			slave.Masters = []string{master.Start().Address()}
			slave.Start()
			s := newSupplier(t, master, mixedSampleSizes)
			stop := s.stream(30, 20*time.Millisecond)
			for range rig.Scale(3, 30) {
				s.progress(90)
				disk.CutPower(node)
				node.Start()
			}
			stop()
			s.wantAll(witnessAt(t, master), witnessAt(t, slave))
			s.wantFiles(node)
		})
	}
}

// Nobody waits for the broadcast to be synced, so it shows the longest window.
func TestFault04PowerLossWindow(t *testing.T) {
	t.Parallel()
	if rig.Scale(true, false) {
		t.Skip("a measurement, which scripts/soak takes")
	}
	disk, port := newFaultDisk(t, 64<<20, 1024), rig.FreeUDPPort(t)
	master := disk.Adopt(rig.NewMaster(t, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+port, "spool_files=0")).Start()
	rig.Start(t, rig.Command(t, "nbspctl", "broadcast", "--to", "127.0.0.1:"+port, "--synthetic", "--size", "200", "--rate", "200/s"))
	var worst time.Duration
	for cut := range uint64(20) {
		before := master.Status().Spool.LastSeq
		master.WaitSeq(before + 300 + cut*7)
		master.Pause()
		at := time.Now()
		disk.CutPower(master)
		// Without the broadcast, the newest product is the last that survived.
		spool := master.Set("feedmode=0").Start().Status().Spool
		if worst = max(worst, at.Sub(spool.Newest)); spool.LastSeq <= before {
			t.Errorf("nothing was synced in the %v before the cut", at.Sub(spool.Newest))
		}
		master.Set("feedmode=1").Restart()
	}
	t.Logf("a power cut took back at most %v", worst.Round(time.Millisecond))
}

// What a slave stores reaches its clients before its disk. So its clients are
// ahead of it after a power loss, and it gives their numbers to other products.
func TestFault05ReaderAheadAfterPowerLoss(t *testing.T) {
	t.Parallel()
	disk := newFaultDisk(t, 64<<20, 1024)
	master := rig.Master(t)
	link := rig.NewProxy(t, master.Address())
	relay := disk.Adopt(rig.NewSlave(t, rig.Eager...).Set("spool_files=0"))
	relay.Masters = []string{link.Address()}
	w, s := witnessAt(t, relay.Start()), newSupplier(t, master, sampleSize(500))
	for ahead := false; !ahead; {
		link.Restore()
		s.send(5)
		s.judge(w)
		disk.CutPower(relay)
		w.leave()
		link.Refuse()
		// Now and then a sync comes first, and it takes another try.
		if ahead = relay.Start().Status().Spool.LastSeq < uint64(s.count()); !ahead {
			w.attend(t)
		}
	}
	// Its own products now pass the position that the witness has.
	s.to = newSupplier(t, relay, nil).to
	s.send(20)
	w.attend(t)
	got := s.judge(w)
	if len(got.Gaps) != 1 || got.Gaps[0].Reason != feed.GapBreak || got.Delivered != s.count() {
		t.Errorf("want a break, and every product: %v", got)
	}
}

func TestFault06SpoolReplaced(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]func(t *testing.T, master *rig.Node, backup string){
		"wiped": func(t *testing.T, master *rig.Node, _ string) { rig.Must(t, os.RemoveAll(master.StateDir)) },
		"log wiped": func(t *testing.T, master *rig.Node, _ string) {
			rig.Must(t, os.RemoveAll(master.Path("log")))
		},
		"restored": func(t *testing.T, master *rig.Node, backup string) {
			rig.Must(t, os.RemoveAll(master.StateDir))
			rig.Must(t, os.CopyFS(master.StateDir, os.DirFS(backup)))
		},
		"memory": nil,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master, backup := rig.NewMaster(t), rig.TempDir(t)
			if replace == nil {
				master.Set("feature(spooltype)=2")
			}
			link := rig.NewProxy(t, master.Start().Address())
			slave := eagerSlave(t, link.Address())
			direct, relayed := witnessOf(t, link.Address(), "direct", ""), witnessAt(t, slave)
			s := newSupplier(t, master, sampleSize(500))
			s.send(10)
			s.wantAll(direct, relayed)
			if name == "restored" {
				master.Stop()
				rig.Must(t, os.CopyFS(backup, os.DirFS(master.StateDir)))
				master.Start()
			}
			s.send(10)
			s.judgeSoFar(direct)
			s.judgeSoFar(relayed)

			link.Refuse()
			if master.Stop(); replace != nil {
				replace(t, master, backup)
			}
			master.Start()
			s.send(40) // past the clients' sequence numbers
			link.Restore()
			got := s.judge(direct)
			// Nobody knows where a copy parted from the original, so it is sent from its start.
			if name == "restored" && len(got.Repeated) <= 11 {
				got.Repeated = nil
			}
			if !got.Kept() || len(got.Gaps) != 1 || got.Gaps[0].Reason != feed.GapBreak || got.Delivered != s.count() {
				t.Errorf("want a break, and every new product: %v", got)
			}
			s.wantAll(relayed)
			if slave.Status().Masters[0].Gaps == 0 {
				t.Error("the slave reports no gap")
			}
		})
	}
}

// eachStateFile calls harm for every file of a node but its segments and plain files.
func eachStateFile(t *testing.T, node *rig.Node, harm func(path string)) {
	rig.Must(t, filepath.WalkDir(node.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if path == node.Path("spool") {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() && filepath.Ext(path) != ".seg" {
			harm(path)
		}
		return err
	}))
}

func TestFault09StateLostOrDamaged(t *testing.T) {
	t.Parallel()
	junk := rig.Sample(0, rig.Scale(100_000, 10_000_000)).Body
	for name, harm := range map[string]func([]byte) []byte{
		"deleted":   nil,
		"junk":      func(b []byte) []byte { return append(b, junk...) },
		"cut short": func(b []byte) []byte { return b[:len(b)/2] },
		"zeroed":    func(b []byte) []byte { return make([]byte, len(b)) },
		"bits flipped": func(b []byte) []byte {
			for i := 41; i < min(len(b), 4096); i += 97 {
				b[i] ^= 4
			}
			return b
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := rig.Master(t)
			slave := eagerSlave(t, master.Address())
			w, s := witnessAt(t, slave), newSupplier(t, master, mixedSampleSizes)
			s.send(50)
			s.wantAll(w)
			slave.Stop()
			master.Stop()
			for _, node := range []*rig.Node{master, slave} {
				eachStateFile(t, node, func(path string) {
					if harm == nil {
						rig.Must(t, os.Remove(path))
					} else {
						rig.Damage(t, path, harm)
					}
				})
				node.Start()
			}
			s.acknowledged.Store(0) // all are offered again, and must be known
			s.send(70)
			s.wantAll(w, witnessAt(t, master))
			s.wantFiles(slave)
			if repeats := slave.Status().Spool.Duplicates; repeats > 0 {
				t.Errorf("the slave lost its position, and was sent %d products again", repeats)
			}
		})
	}
}

func segmentsOf(t *testing.T, node *rig.Node) []string {
	paths, err := filepath.Glob(node.Path("log", "*.seg"))
	rig.Must(t, err)
	return paths
}

// A flipped bit in a body is found by the receiver, as the sender never looks.
func TestFault08And09LogDamaged(t *testing.T) {
	t.Parallel()
	flip := func(at func(b []byte) int) func(*testing.T, string) {
		return func(t *testing.T, segment string) {
			rig.Damage(t, segment, func(b []byte) []byte { b[at(b)] ^= 1; return b })
		}
	}
	for name, harm := range map[string]func(t *testing.T, segment string){
		"bit in a body":   flip(func(b []byte) int { return bytes.Index(b, []byte("SAMPLE\r\r\n")) + 100 }),
		"bit in a length": flip(func([]byte) int { return 32 + 9 }),
		"segment cut":     func(t *testing.T, segment string) { rig.Must(t, os.Truncate(segment, 20_000)) },
		"segment removed": func(t *testing.T, segment string) { rig.Must(t, os.Remove(segment)) },
	} {
		for _, when := range []string{"running", "stopped"} {
			t.Run(name+" while "+when, func(t *testing.T) {
				t.Parallel()
				master := rig.Master(t, "spool_max_size=1MB", "spool_files=0")
				s := newSupplier(t, master, sampleSize(2000))
				s.send(100)
				if when == "stopped" {
					master.Stop()
				}
				if harm(t, segmentsOf(t, master)[1]); when == "stopped" {
					master.Start()
				}
				got := s.wantGap(witnessOf(t, master.Address(), "reader", ""), feed.GapDamaged)
				if strings.HasPrefix(name, "bit") && got.Announced != 1 || got.Announced > 30 {
					t.Errorf("good products were given up: %v", got)
				}
				if r := master.TryCtl("verify"); r.Code == 0 || !strings.Contains(r.Stdout, "damaged: products") {
					t.Errorf("verify: %+v", r)
				}
			})
		}
	}
}
