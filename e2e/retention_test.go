package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// productBlocks returns the disk that a node's products take. Walking the folders
// takes time, in which old files go and new ones come, so the node is frozen.
func productBlocks(t *testing.T, node *rig.Node) int64 {
	node.Pause()
	defer node.Resume()
	return rig.Allocated(t, node.Path("log")) + rig.Allocated(t, node.Path("spool"))
}

func TestRetentionUnderABurst(t *testing.T) {
	t.Parallel()
	const limit, size = 4_000_000, 50_000
	methods := map[string][]string{
		"size":    {"spool_max_size=4MB"},
		"percent": {"spool_retention=percent", "spool_max_percent=7"},
		"memory":  {"feature(spooltype)=2", "spool_memory_size=4MB"},
		// Age has no limit on size but the disk's, which leaves about 4 MB here.
		"time": {"spool_retention=time", "spool_min_free=55MB"},
	}
	for method, settings := range methods {
		for _, mode := range []string{"drop_old", "drop_new"} {
			t.Run(method+","+mode, func(t *testing.T) {
				t.Parallel()
				master := rig.NewMaster(t, append(settings, "spool_retain_mode="+mode, "client_reconnect_wait_sleep_secs=100")...)
				if method == "percent" || method == "time" {
					newFaultDisk(t, 64<<20, 1024).Adopt(master)
				}
				inForce := master.Start().Status().Spool.Limit
				if inForce < limit/2 || inForce > limit*3/2 {
					t.Fatalf("the limit is %d", inForce)
				}
				away, s := witnessOf(t, master.Address(), "away", ""), newSupplier(t, master, sampleSize(size))
				away.leave()
				var peak int64
				for offered := int64(0); offered < 20*inForce; offered += 20 * size {
					if err := s.try(20); err != nil && (mode == "drop_old" || !errors.Is(err, client.Refusal(feed.Full))) {
						t.Fatal(err)
					}
					peak = max(peak, productBlocks(t, master))
				}
				// The slack is a segment. Each has an index, and blocks are whole.
				resident, allowed := master.Usage().PeakResident, inForce+inForce/16+40*4096
				t.Logf("limit %d: at most %d bytes of disk and %d resident", inForce, peak, resident)
				if method == "memory" && (peak > 0 || resident > inForce+60e6) || peak > allowed {
					t.Error("that is too much")
				}

				if away.attend(t); mode == "drop_old" {
					s.wantGap(away, feed.GapEvicted)
					master.WaitLog("evicted products that a consumer has not had")
					return
				}
				master.WaitLog("the spool is full")
				s.send(3 * int(inForce/size)) // what is delivered makes room
				s.wantAll(away)
			})
		}
	}
}

func TestRetentionOfADefaultMemorySpool(t *testing.T) {
	t.Parallel()
	for _, size := range rig.Scale([]int{100_000}, []int{40, 1000, 5000, 100_000, 10_000_000}) {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			master := rig.Master(t, "feature(spooltype)=2")
			slave := eagerSlave(t, master.Address(), "feature(spooltype)=2")
			sent := floodNode(t, master, rig.Scale(2, 20)*256_000_000/(size+300), size)
			slave.WaitStatus("the last product", func(n report.Node) bool { return n.Masters[0].Position.Seq == uint64(sent) })
			for _, node := range []*rig.Node{master, slave} {
				peak := node.Usage().PeakResident
				if t.Logf("%s after %d products of %d bytes: %d MB resident at most", node.Program, sent, size, peak/1e6); peak > 350e6 {
					t.Error("that is over 350 MB")
				}
				if entries, _ := os.ReadDir(node.StateDir); rig.Allocated(t, node.StateDir) > 16<<10 {
					t.Errorf("a memory spool wrote to the disk: %v", entries)
				}
			}
		})
	}
}

func TestRetentionByAgeGoesByTheSourceTimestamp(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_retention=time", "spool_max_age=1h", "spool_check_interval_secs=1")
	store := func(n int, age time.Duration) {
		p := rig.Sample(n, 100)
		p.Time = time.Now().Add(-age)
		_, err := client.Local(master.StateDir).Store(t.Context(), p)
		rig.Must(t, err)
	}
	store(1, 2*time.Hour)
	master.WaitStatus("the old product to go", func(n report.Node) bool { return n.Spool.FirstSeq == 2 })
	store(2, time.Hour-3*time.Second)
	master.Restart() // which ends its segment
	store(3, 0)
	master.WaitStatus("the next to grow old", func(n report.Node) bool { return n.Spool.FirstSeq == 3 })
	need.Eventually(t, "only the young one's file to stay", func() bool { return len(rig.FileNames(t, master.Path("spool"))) == 1 })
}

func TestRetentionShrinksWithTheDiskAndGrowsBack(t *testing.T) {
	t.Parallel()
	disk := newFaultDisk(t, 64<<20, 1024)
	master := disk.Adopt(rig.NewMaster(t, "spool_max_size=16MB", "spool_check_interval_secs=1")).Start()
	s := newSupplier(t, master, sampleSize(100_000))
	s.send(100)
	disk.Fill(8e6)
	master.WaitStatus("a smaller limit", func(n report.Node) bool { return n.Spool.Shrunk && n.Spool.Used <= n.Spool.Limit })
	s.send(100)
	need.Eventually(t, "spool_min_free to be left", func() bool { return disk.Free() > 15e6 })
	disk.Release()
	master.WaitStatus("the whole limit", func(n report.Node) bool { return !n.Spool.Shrunk && n.Spool.Limit == 16e6 })
}

func TestRetentionLeavesInodes(t *testing.T) {
	t.Parallel()
	master := newFaultDisk(t, 64<<20, 1024).Adopt(rig.NewMaster(t, "spool_check_interval_secs=1")).Start()
	w, s := witnessOf(t, master.Address(), "reader", ""), newSupplier(t, master, sampleSize(100))
	stop := s.stream(50, time.Millisecond, w)
	s.progress(2500)
	stop()
	s.wantAll(w)
	need.Eventually(t, "the last product's file", func() bool {
		_, err := os.Stat(master.Path("spool", s.paths[s.count()-1]))
		return err == nil
	})
}

func TestRetentionDropNewHoldsEachSourceBack(t *testing.T) {
	t.Parallel()
	master, port := rig.Master(t), rig.FreeUDPPort(t)
	relay := eagerSlave(t, master.Address(), "feature(nbs1server)=1", "spool_max_size=1MB", "spool_retain_mode=drop_new",
		"feedmode=3", "multicastip=127.0.0.1", "multicastport="+port, "inbox_settle_ms=10")
	s := newSupplier(t, master, sampleSize(20_000))
	s.send(100)
	// With no client at all, nothing counts as delivered.
	held := relay.WaitStatus("a full spool", func(n report.Node) bool { return n.Spool.Full }).Spool.LastSeq

	late := rig.Sample(1000, 100_000)
	file := filepath.Join(rig.TempDir(t), "file")
	rig.Must(t, os.WriteFile(file, late.Body, 0o644))
	if r := relay.TryCtl("insert", file); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, "the spool is full") {
		t.Errorf("insert: %+v", r)
	}
	relay.Drop("late", late.Body)
	rig.Output(t, rig.Command(t, "nbspctl", "broadcast", "--to", "127.0.0.1:"+port, "--synthetic", "--size", "60kB", "--count", "2"))
	status := relay.WaitStatus("two drops, and a file that waits", func(n report.Node) bool { return n.Spool.Refused >= 3 && n.Inbox.Waiting == 1 })
	if status.Spool.FirstSeq != 1 || status.Spool.LastSeq != held {
		t.Errorf("the full spool changed: %+v", status.Spool)
	}
	relay.WaitLog("the spool is full")

	w := witnessOf(t, relay.Address(), "reader", "size<50000")
	s.wantAll(w)
	relay.WaitStatus("the file to be taken", func(n report.Node) bool { return n.Inbox.Taken == 1 })
	if strings.Contains(relay.Log(), "evict") {
		t.Errorf("delivered products did not leave silently:\n%s", relay.Log())
	}
}

// BenchmarkRestartAfterKill times a start after SIGKILL until a client has a
// new product. Run it with -benchtime 5x; it needs 11 GB of disk.
func BenchmarkRestartAfterKill(b *testing.B) {
	for _, fill := range []struct{ count, size int }{{2_000_000, 200}, {100_000, 100_000}} {
		b.Run(fmt.Sprintf("%dx%dB", fill.count, fill.size), func(b *testing.B) {
			master := rig.Master(b, "spool_files=0")
			floodNode(b, master, fill.count, fill.size)
			to := client.New(master.Address())
			var worst, cpu time.Duration
			for b.Loop() {
				b.StopTimer()
				// The newest segment has no index, so it is read. Make it as long as it gets.
				floodNode(b, master, 60_000_000/(fill.size+200), fill.size)
				master.Kill()
				b.StartTimer()
				began := time.Now()
				master.Launch()
				need.Eventually(b, "a product to be stored", func() bool {
					_, err := client.Local(master.StateDir).Store(b.Context(), client.Keyed("new", nil))
					return err == nil
				})
				for _, err := range to.Subscribe(client.Request{From: client.Since(began)}).Samples(b.Context()) {
					rig.Must(b, err)
					break
				}
				worst, cpu = max(worst, time.Since(began)), max(cpu, master.Usage().CPU)
			}
			b.ReportMetric(worst.Seconds(), "worst-s")
			b.ReportMetric(cpu.Seconds(), "worst-cpu-s")
		})
	}
}
