package e2e

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

// A footprint is the most that a node held at any of several moments. Of descriptors
// it has the least, which a leak raises and a batch of plain files in hand does not.
type footprint struct{ descriptors, goroutines, residentMB, diskMB int64 }

func (f *footprint) include(t *testing.T, node *rig.Node) {
	reply, err := http.Get("http://" + node.HTTP() + "/metrics")
	rig.Must(t, err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	rig.Must(t, err)
	_, rest, _ := strings.Cut(string(metrics), "\ngo_goroutines ")
	var goroutines int64
	_, err = fmt.Sscan(rest, &goroutines)
	rig.Must(t, err)
	use := node.Usage()
	*f = footprint{
		min(cmp.Or(f.descriptors, math.MaxInt64), int64(use.Descriptors)), max(f.goroutines, goroutines),
		max(f.residentMB, use.Resident/1e6), max(f.diskMB, rig.Allocated(t, node.StateDir)/1e6),
	}
}

func (f footprint) grewFrom(earlier footprint) bool {
	return f.descriptors > earlier.descriptors+10 || f.goroutines > earlier.goroutines+10 ||
		f.residentMB > earlier.residentMB*5/4+20 || f.diskMB > earlier.diskMB*5/4+10
}

// A master and a relay run throughout, so that a leak adds up; the last node is killed too.
func TestFault21Soak(t *testing.T) {
	t.Parallel()
	const limit, batch = "spool_max_size=16MB", 40
	length, rest := rig.Scale(3*time.Second, 10*time.Minute), rig.Scale(0, 2*time.Second)
	master := rig.NewMaster(t, limit).WriteConfig("nbspd.conf", "log_level = info\n").Start()
	link := rig.NewProxy(t, master.Address())
	relay := eagerSlave(t, link.Address(), limit, "feature(nbs1server)=1")
	slave := eagerSlave(t, relay.Address(), limit)
	direct, last := witnessOf(t, link.Address(), "direct", ""), witnessAt(t, slave)
	s := newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(batch, rig.Scale(5*time.Millisecond, 200*time.Millisecond), direct, last)

	freeze := func(node *rig.Node) func() {
		return func() { node.Pause(); time.Sleep(rest / 2); node.Resume() }
	}
	faults := []struct {
		name  string
		do    func()
		worst time.Duration
	}{
		{name: "link cut", do: link.Cut},
		{name: "link reset", do: link.Reset},
		{name: "link down", do: func() { link.Refuse(); time.Sleep(rest / 2); link.Restore() }},
		{name: "master frozen", do: freeze(master)},
		{name: "relay frozen", do: freeze(relay)},
		{name: "slave killed", do: func() { slave.Kill(); slave.Launch() }},
		{name: "reload", do: func() { master.Ctl("reload") }},
	}
	nodes := map[string]*rig.Node{"master": master, "relay": relay}
	quarters := map[string]*[4]footprint{"master": {}, "relay": {}}
	round := 0
	for quarter := range 4 {
		for began, first := time.Now(), round; round < first+2 || time.Since(began) < length/4; round++ {
			fault := &faults[round%len(faults)]
			fault.do()
			healed, n := time.Now(), s.count()+batch+1
			fresh := rig.Sample(n, s.size(n)).Name
			need.Eventually(t, "delivery after: "+fault.name, func() bool { return last.has(fresh) })
			fault.worst = max(fault.worst, time.Since(healed))
			time.Sleep(rest)
			for name, node := range nodes {
				quarters[name][quarter].include(t, node)
			}
		}
	}
	stop()
	s.wantAll(direct, last)
	for _, fault := range faults {
		t.Logf("%s: a new product crossed the chain after at most %v", fault.name, fault.worst.Round(time.Millisecond))
	}
	for name, q := range quarters {
		t.Logf("%s through %d faults, by quarter: %+v", name, round, *q)
		// A short run ends before the spool has filled.
		if rig.Scale(false, true) && q[3].grewFrom(q[1]) {
			t.Errorf("the %s did not level off", name)
		}
	}
}
