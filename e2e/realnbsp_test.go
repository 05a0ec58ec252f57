package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

func realNbsp(t *testing.T, settings ...string) *rig.Nbsp {
	t.Helper()
	binary := os.Getenv("NBSP_BINARY")
	if binary == "" {
		t.Skip("this test needs the real Nbsp: set NBSP_BINARY to the path of its nbspd")
	}
	return rig.NewNbsp(t, binary, settings...)
}

// realProducts returns each distinct real product, and some of awkward sizes.
func realProducts(t *testing.T) []feed.Product {
	dir := need.Data(t, "products")
	distinct := map[feed.ID]feed.Product{}
	add := func(p feed.Product) { distinct[p.ID] = p }
	for _, name := range rig.FileNames(t, dir) {
		body, err := os.ReadFile(filepath.Join(dir, name))
		rig.Must(t, err)
		add(feed.New(body, filepath.Base(name)))
	}
	for _, size := range []int{1, nbs.BlockSize - 1, nbs.BlockSize, nbs.BlockSize + 1} {
		add(feed.New(make([]byte, size), "a-name-that-is-longer-than-any-of-Nbsps-own"))
	}
	return slices.Collect(maps.Values(distinct))
}

func bodySums(products []feed.Product) (sums []string) {
	for _, p := range products {
		sums = append(sums, rig.Sum(p.Body))
	}
	slices.Sort(sums)
	return sums
}

// missingAt waits for files with the wanted sums, and returns how many never came.
func missingAt(t *testing.T, dir string, want []string) int {
	need.Within(need.Patience, func() bool {
		// Nbsp writes in place, so the last may be there and unfinished.
		return len(rig.FileNames(t, dir)) >= len(want) && countMissing(rig.Files(t, dir), want) == 0
	})
	return countMissing(rig.Files(t, dir), want)
}

func countMissing(files map[string]string, want []string) (missing int) {
	got := slices.Sorted(maps.Values(files))
	for _, sum := range want {
		if _, found := slices.BinarySearch(got, sum); !found {
			missing++
		}
	}
	return missing
}

func TestRealNbspSlave(t *testing.T) {
	t.Parallel()
	files, paths := realNbsp(t), realNbsp(t)
	products := realProducts(t)
	master := rig.Master(t, bothProtocols)
	files.SlaveOf(nbs.NBS1, master.Address()).Start()

	// An NBS2 slave stores nothing, so its filter copies each file that it is told of.
	copies, filter := rig.TempDir(t), filepath.Join(rig.TempDir(t), "filter")
	script := "#!/bin/sh\nwhile read seq type cat code channel fname fpath; do cp \"$fpath\" " + copies + "; done\n"
	rig.Must(t, os.WriteFile(filter, []byte(script), 0o755))
	paths.SlaveOf(nbs.NBS2, master.Address())
	paths.Set("spooldir="+master.Path("spool"), "filterserver_enable=1", "filterlist="+filter).Start()
	master.WaitClients(2)

	for _, p := range products {
		master.Drop(p.ID.String()+"/"+strings.TrimPrefix(p.Name, "."), p.Body)
	}
	for protocol, dir := range map[nbs.Protocol]string{nbs.NBS1: files.SpoolDir, nbs.NBS2: copies} {
		if missing := missingAt(t, dir, bodySums(products)); missing > 0 {
			t.Errorf("over %s, %d of %d files are missing or differ", protocol, missing, len(products))
		}
	}
	ours := rig.Files(t, master.Path("spool"))
	for name, sum := range rig.Files(t, files.SpoolDir) {
		if !strings.HasPrefix(name, "none/") && ours[name] != sum {
			t.Errorf("the master has no such %s", name)
		}
	}
}

func TestRealNbspSlaveIdlesQuietly(t *testing.T) {
	t.Parallel()
	slave, master := realNbsp(t), rig.Master(t)
	slave.SlaveOf(nbs.NBS1, master.Address()).Start()
	master.WaitClients(1)
	insertMetars(t, master, 1)
	master.WaitStatus("a keep-alive", func(s report.Node) bool {
		return s.Server.SentBytes > uint64(nbs.PacketsSize(len(metarText(1))))
	})
	insertMetars(t, master, 2)
	rig.Eventually(t, "both files", func() bool { return len(rig.FileNames(t, slave.SpoolDir)) == 2 })
	if _, after, _ := strings.Cut(slave.Log(), "Opened connection to 127.0.0.1.\n"); after != "" {
		t.Errorf("the slave logged %q", after)
	}
}

func TestRealNbspMaster(t *testing.T) {
	t.Parallel()
	for _, protocol := range []nbs.Protocol{nbs.NBS1, nbs.NBS2} {
		t.Run(protocol.String(), func(t *testing.T) {
			t.Parallel()
			master := realNbsp(t).Start()
			var notices []nbs.Notice
			for _, p := range realProducts(t) {
				name := nbs.Name(&p)
				station, _, _ := strings.Cut(name, "_")
				path := filepath.Join(master.SpoolDir, station, name)
				rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
				rig.Must(t, os.WriteFile(path, p.Body, 0o644))
				notices = append(notices, nbs.NewNotice(&p, path))
			}
			want := rig.Files(t, master.SpoolDir)

			relay := rig.NewSlave(t, "feature(nbs1server)=1")
			if protocol == nbs.NBS2 {
				relay.Set("spooldir=" + master.SpoolDir)
			}
			relay.Masters = []string{rig.MasterEntry(protocol, master.Address())}
			slave := rig.Slave(t, relay.Start().Address())
			master.WaitClients(1)
			master.Announce(notices...)
			if !maps.Equal(slave.WaitFiles(len(want)), want) {
				t.Error("the files differ")
			}
		})
	}
}

type lossRow struct {
	name                string
	count, rate, slaves int
	// proxied is only for faults of the link, as a proxy hides how the slave closed it.
	proxied bool
	fault   func(lossTrial)
}

// A lossTrial is a feed to real Nbsp slaves, during which something goes wrong.
type lossTrial struct {
	master *rig.Node
	link   *rig.Proxy
	slave  *rig.Nbsp
}

// TestRealNbspSlaveLosesNothing runs the table of docs/migrating.md, with the
// default settings on both sides. It takes three minutes.
func TestRealNbspSlaveLosesNothing(t *testing.T) {
	t.Parallel()
	realNbsp(t)
	if !rig.Scale(false, true) {
		t.Skip("the faults last for minutes: set NBSP_SOAK=1")
	}
	const burst = 1e6
	var wg sync.WaitGroup // not t.Parallel, which would run only as many as there are cores
	for _, row := range []lossRow{
		{"10 connection resets", 8000, 50, 1, true, func(l lossTrial) {
			for range 10 {
				l.link.Reset()
				time.Sleep(15 * time.Second)
			}
		}},
		{"link silent for 25 s, then reset", 2500, 50, 1, true, func(l lossTrial) {
			l.link.Swallow(rig.Down)
			time.Sleep(25 * time.Second)
			l.link.Restore()
			l.link.Reset()
		}},
		{"slave stopped for 30 s", 5500, 100, 1, false, func(l lossTrial) {
			l.slave.Pause()
			time.Sleep(30 * time.Second)
			l.slave.Resume()
		}},
		{"master killed and restarted", 1734, 50, 1, false, func(l lossTrial) {
			l.master.Kill()
			l.master.Start()
		}},
		{"slave restarted cleanly", 1500, 50, 1, false, func(l lossTrial) {
			l.slave.Stop()
			l.slave.Start()
		}},
		{"two slaves behind one address", 2000, 50, 2, false, func(lossTrial) {}},
		{"a burst", 6000, burst, 1, false, func(lossTrial) {}},
	} {
		wg.Go(func() { t.Run(row.name, row.run) })
	}
	wg.Wait()
}

func (row lossRow) run(t *testing.T) {
	master := rig.Master(t)
	link := rig.NewProxy(t, master.Address())
	address := master.Address()
	if row.proxied {
		address = link.Address()
	}
	var slaves []*rig.Nbsp
	for range row.slaves {
		slaves = append(slaves, realNbsp(t).SlaveOf(nbs.NBS1, address).Start())
	}
	master.WaitClients(row.slaves)

	var products []feed.Product
	for generator := synthetic.New(1, 20_000); len(products) < row.count; {
		products = append(products, generator.Next())
	}
	// The inbox takes products while the master is down, too.
	var feeding sync.WaitGroup
	defer feeding.Wait()
	feeding.Go(func() {
		began := time.Now()
		for i, p := range products {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(row.rate))))
			master.Drop(p.Name, p.Body)
		}
	})
	master.WaitSeq(uint64(row.count / 20))
	row.fault(lossTrial{master, link, slaves[0]})
	feeding.Wait()
	for _, slave := range slaves {
		lost := missingAt(t, slave.SpoolDir, bodySums(products))
		t.Logf("lost %d of %d", lost, row.count)
		if lost > 0 {
			t.Fail()
		}
	}
}
