package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func TestMatchAndCompressionAreEachSlavesOwn(t *testing.T) {
	t.Parallel()
	const size = 200_000
	master := rig.Master(t)
	text := append(numberedBulletin("AFDBOX", 1, 0), bytes.Repeat([]byte("DRY AND MILD. "), size/14)...)
	master.Insert(text)
	all := []string{rig.Sum(text), insertBulletin(master, "TORBOX", 2)}
	for _, tt := range []struct {
		setting string
		want    []string
		saves   bool
	}{
		{"slave_compress=1", all, true},
		{"slave_match=awips=^tor", all[1:], true},
		{"slave_compress=0", all, false},
	} {
		link := rig.NewProxy(t, master.Address())
		checkHolds(t, rig.Slave(t, link.Address(), tt.setting), tt.want...)
		if passed := link.Passed(rig.Down); (passed < size/10) != tt.saves {
			t.Errorf("with %s, %d bytes crossed the link", tt.setting, passed)
		}
	}
}

func TestCompressionOfRecordedProducts(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"text-lf", "grib2", "nexrad3-bzip2", "gini"} {
		master := rig.Master(t)
		master.Ctl("insert", need.Data(t, "products", kind))
		held := master.Status().Spool
		link := rig.NewProxy(t, master.Address())
		slave := rig.Slave(t, link.Address(), "slave_compress=1")
		checkHolds(t, slave, slices.Collect(maps.Values(master.WaitFiles(int(held.LastSeq))))...)
		t.Logf("%s: %d products of %d bytes crossed as %d%%", kind, held.LastSeq, held.StoredBytes, 100*uint64(link.Passed(rig.Down))/held.StoredBytes)
	}
}

func TestSlowLinkSettingsChangeLive(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "server_maxclients=2")
	slave := rig.NewSlave(t, rig.Eager...).WriteConfig("nbspd.conf", "slave_match = awips=^tor\n")
	slave.Masters = []string{master.Address()}
	insertBulletin(master, "AFDBOX", 1)
	first := insertBulletin(master, "TORBOX", 2)
	checkHolds(t, slave.Start(), first)

	// Another slave takes the seat that the express lane would need.
	rig.Slave(t, master.Address())
	master.WaitClients(2)
	slave.WriteConfig("nbspd.conf", "slave_express = awips=^tor\nslave_compress = 1\n").Ctl("reload")
	slave.WaitLog("no room for the express lane")
	checkHolds(t, slave, first, insertBulletin(master, "AFDBOX", 3))
}

// A crawl is so slow that no backlog of these tests gets through within their patience.
const crawl = 20_000

func TestExpressOvertakesAndIsStoredOnce(t *testing.T) {
	t.Parallel()
	const backlog, express = 50, "slave_express=awips=^tor"
	for name, join := range map[string]func(*testing.T, *rig.Node) (*rig.Node, *rig.Proxy){
		"the slave dials": func(t *testing.T, master *rig.Node) (*rig.Node, *rig.Proxy) {
			link := rig.NewProxy(t, master.Address())
			link.Throttle(rig.Down, crawl)
			return rig.Slave(t, link.Address(), express, "slave_compress=1"), link
		},
		"the master dials": func(t *testing.T, master *rig.Node) (*rig.Node, *rig.Proxy) {
			hub := rig.Master(t, express, "server_publishers=127.0.0.1")
			link := rig.NewProxy(t, hub.Address())
			link.Throttle(rig.Up, crawl)
			master.Set("forwardto=" + link.Address()).Restart()
			return hub, link
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := rig.Master(t)
			queueSamples(t, master, backlog, 100_000)
			warnings := []string{insertBulletin(master, "TORBOX", 1)}
			slave, link := join(t, master)
			overtake := func() {
				t.Helper()
				rig.Eventually(t, "the warnings", func() bool {
					held := slices.Collect(maps.Values(rig.Files(t, slave.Path("spool"))))
					return !slices.ContainsFunc(warnings, func(sum string) bool { return !slices.Contains(held, sum) })
				})
			}
			overtake()
			warnings = append(warnings, insertBulletin(master, "TORBOX", 2))
			overtake()
			// Overtaking must not move the position that the backlog resumes from.
			slave.Kill()
			link.Cut()
			slave.Start()
			warnings = append(warnings, insertBulletin(master, "TORBOX", 3))
			overtake()

			link.Restore()
			slave.WaitStatus("the backlog", func(s report.Node) bool { return len(s.Masters) == 1 && s.Masters[0].Position.Seq == backlog+3 })
			checkHolds(t, slave, slices.Collect(maps.Values(master.WaitFiles(backlog+3)))...)
		})
	}
}

func TestExpressLeavesAKeyWithItsLatestValue(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	store := func(p feed.Product) {
		_, err := client.Local(master.StateDir).Store(t.Context(), p)
		rig.Must(t, err)
	}
	store(client.Keyed("other", []byte("value")))
	for i := range 3 {
		store(client.Keyed("warning", fmt.Append(nil, "value ", i)))
	}
	slave := rig.Slave(t, master.Address(), "slave_start=latest", "slave_express=key=^warning")
	slave.WaitSeq(2)
	store(client.Keyed("warning", []byte("value 3")))
	status := slave.WaitStatus("both copies of the new value", func(s report.Node) bool { return s.Spool.Duplicates > 0 && s.Masters[0].Position.Seq == 5 })
	if got := slave.Ctl("get", "warning"); got != "value 3" || status.Spool.LastSeq != 3 {
		t.Errorf("the key has %q after %d products, want the two current values and the new one", got, status.Spool.LastSeq)
	}
}
