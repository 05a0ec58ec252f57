package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func TestFault01NoFaults(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_max_size=4MB")
	var witnesses []*witness
	for i := range rig.Scale(10, 50) {
		witnesses = append(witnesses, witnessOf(t, master.Address(), fmt.Sprint("client-", i), ""))
	}
	for _, spoolType := range []string{"1", "2", "3"} {
		slave := eagerSlave(t, master.Address(), "feature(spooltype)="+spoolType, "spool_max_size=4MB", "spool_memory_size=4MB")
		witnesses = append(witnesses, witnessAt(t, slave))
	}
	s := newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(50, time.Millisecond, witnesses...)
	s.progress(1500)
	stop()
	s.wantAll(witnesses...)
	if spool := master.Status().Spool; spool.FirstSeq == 1 {
		t.Errorf("the spool never wrapped: %+v", spool)
	}
}

func TestFault12CutAtEveryOffset(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	s := newSupplier(t, master, sampleSize(60))
	s.send(600)
	link := rig.NewProxy(t, master.Address())
	// Each connection gets further than the last: through the handshake, and then through two frames.
	const reach = 800
	stride := rig.Scale(13, 1)
	link.Sabotage(func(connection int) rig.Plan {
		if connection*stride > reach {
			return rig.Plan{}
		}
		return rig.Plan{Harm: rig.Cut, Direction: rig.Down, At: int64(connection * stride)}
	})
	slave := eagerSlave(t, link.Address(), "retry_delay_ms=1")
	s.wantAll(witnessAt(t, slave))
	if status := slave.Status(); status.Spool.Duplicates > 0 || link.Connections() < reach/stride/2 {
		t.Errorf("%d products were sent twice over %d connections", status.Spool.Duplicates, link.Connections())
	}
}

func TestFault12LinkGoesSilent(t *testing.T) {
	t.Parallel()
	type scene struct {
		master, slave *rig.Node
		link          *rig.Proxy
	}
	for name, fault := range map[string]func(scene){
		"acknowledgements dropped": func(s scene) { s.link.Swallow(rig.Up); s.master.WaitLog("write timeout") },
		"half-open": func(s scene) {
			s.link.Swallow(rig.Up)
			s.link.Swallow(rig.Down)
			s.master.WaitLog("write timeout")
		},
		"slave frozen": func(s scene) { s.slave.Pause(); s.master.WaitLog("write timeout") },
		"master frozen": func(s scene) {
			s.master.Pause()
			s.slave.WaitStatus("the slave to give up", func(n report.Node) bool { return n.Masters[0].State != report.Connected })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := rig.Master(t, "client_write_timeout_ms=300", "client_write_timeout_retry=0")
			link := rig.NewProxy(t, master.Address())
			slave := eagerSlave(t, link.Address(), "slave_read_timeout_secs=1", "slave_read_timeout_retry=0")
			w, s := witnessAt(t, slave), newSupplier(t, master, mixedSampleSizes)
			s.wantAll(w)
			stop := s.stream(10, 10*time.Millisecond)
			fault(scene{master, slave, link})
			master.Resume()
			slave.Resume()
			link.Restore()
			stop()
			s.wantAll(w)
			if link.Connections() < 2 {
				t.Error("the slave never had to reconnect")
			}
		})
	}
}

// The reader stops in the middle of a product, since each is larger than the
// sockets' buffers, and that product is evicted while the send is blocked.
func TestFault13And14ReaderStops(t *testing.T) {
	t.Parallel()
	for _, spoolType := range []string{"1", "2"} {
		t.Run("spooltype="+spoolType, func(t *testing.T) {
			t.Parallel()
			master := rig.Master(t, "feature(spooltype)="+spoolType, "spool_files=0", "spool_max_size=16MB", "spool_memory_size=16MB",
				"client_write_timeout_ms=600000", "server_so_sndbuf=64kB")
			link := rig.NewProxy(t, master.Address())
			stuck, other := witnessOf(t, link.Address(), "stuck", ""), witnessOf(t, master.Address(), "other", "")
			s := newSupplier(t, master, sampleSize(2_000_000))
			link.Stall(rig.Down)
			flow := func(count int) int64 {
				for range count {
					s.judge(other)
				}
				return master.Usage().Resident
			}
			if before, after := flow(16), flow(32); after > before+24<<20 {
				t.Errorf("resident memory grew from %d to %d while 64 MB passed", before, after)
			}
			link.Restore()
			got := s.wantGap(stuck, feed.GapEvicted)
			s.wantAll(other)
			for _, c := range master.Status().Server.Clients {
				if c.Name == "stuck" && c.Lost != uint64(got.Announced) {
					t.Errorf("status counts %d lost: %v", c.Lost, got)
				}
			}
			master.WaitLog("evicted products that a consumer has not had")
		})
	}
}

func TestFault16TwoUpstreams(t *testing.T) {
	t.Parallel()
	source := rig.Master(t)
	slave := rig.NewSlave(t, rig.Eager...)
	var dishes []*rig.Node
	for range 2 {
		dish := eagerSlave(t, source.Address(), "feature(nbs1server)=1")
		dishes, slave.Masters = append(dishes, dish), append(slave.Masters, dish.Address())
	}
	w, s := witnessAt(t, slave.Start()), newSupplier(t, source, mixedSampleSizes)
	stop := s.stream(20, time.Millisecond, w)
	for round := range 4 {
		dishes[round%2].Kill()
		s.progress(100)
		dishes[round%2].Start()
	}
	stop()
	s.wantAll(w)
	slave.WaitStatus("a second copy of each", func(n report.Node) bool { return n.Spool.Duplicates >= uint64(s.count()) })
	s.wantAll(w)
}

func TestFault16Loop(t *testing.T) {
	t.Parallel()
	a := rig.NewSlave(t, rig.Eager...).Set("feature(nbs1server)=1").Start()
	b := eagerSlave(t, a.Address(), "feature(nbs1server)=1")
	a.Masters = []string{b.Address()}
	a.Restart()
	atA, atB, s := witnessAt(t, a), witnessAt(t, b), newSupplier(t, a, mixedSampleSizes)
	for _, entry := range []*rig.Node{a, b} {
		s.to = client.Local(entry.StateDir)
		s.send(49)
		s.wantAll(atA, atB)
	}
	for _, node := range []*rig.Node{a, b} {
		spool := node.WaitStatus("its own products to come back", func(n report.Node) bool { return n.Spool.Duplicates >= 50 }).Spool
		if spool.Stored != 100 || spool.Duplicates != 50 {
			t.Errorf("%d stored and %d duplicates, want 100 and 50", spool.Stored, spool.Duplicates)
		}
	}
}

// Under drop_new the spool wraps only if the client's position does move.
func TestFault17FilterMatchesNothingForAWrap(t *testing.T) {
	t.Parallel()
	const rare = 700
	master := rig.Master(t, "spool_max_size=1MB", "spool_files=0", "spool_retain_mode=drop_new", "client_write_timeout_ms=1000")
	w := witnessOf(t, master.Address(), "picky", "size<1000")
	s := newSupplier(t, master, func(n int) int {
		if n >= rare {
			return 100
		}
		return 4000
	})
	w.allowed = func(name string) bool { return name == s.names[rare-1] }
	for s.count() < rare-1 {
		s.send(min(50, rare-1-s.count()))
	}
	master.WaitStatus("the client to be level", func(n report.Node) bool { return n.Server.Clients[0].Seq == n.Spool.LastSeq })
	master.Restart()
	s.wantAll(w)
}

func TestFault20Sizes(t *testing.T) {
	t.Parallel()
	const most = 26_000_000
	sizes := []int{0, 1, 1<<20 - 1, 1 << 20, 1<<20 + 1, 25_000_000, most}
	for _, spoolType := range []string{"1", "2", "3"} {
		t.Run("spooltype="+spoolType, func(t *testing.T) {
			t.Parallel()
			settings := []string{"feature(spooltype)=" + spoolType, fmt.Sprint("max_product_size=", most), "spool_files=0"}
			master := rig.Master(t, settings...)
			w := witnessAt(t, eagerSlave(t, master.Address(), settings...))
			s := newSupplier(t, master, func(n int) int { return append(sizes, 100)[min(n-1, len(sizes))] })
			s.send(len(sizes))
			if _, err := s.to.Store(t.Context(), rig.Sample(1000, most+1)); !errors.Is(err, client.Refusal(feed.TooLarge)) {
				t.Errorf("one byte too many: %v", err)
			}
			s.wantAll(w)
		})
	}
}

func TestChainOutlastsTheReconnectWindow(t *testing.T) {
	t.Parallel()
	window := []string{"client_reconnect_wait_sleep_secs=1", "client_reconnect_wait_sleep_retry=1"}
	master := rig.Master(t, append(window, "node_name=dish")...)
	relay := eagerSlave(t, master.Address(), append(window, "feature(nbs1server)=1")...)
	slave := eagerSlave(t, relay.Address())
	w, s := witnessAt(t, slave), newSupplier(t, master, mixedSampleSizes)
	s.send(100)
	s.wantAll(w)
	for _, hop := range [][2]*rig.Node{{master, relay}, {relay, slave}} {
		upstream, away := hop[0], hop[1]
		away.Kill()
		s.send(100)
		need.Eventually(t, "the queue to be deleted", func() bool {
			return strings.Contains(upstream.Log(), "did not return") && len(upstream.Status().Server.Clients) == 0
		})
		s.send(100)
		away.Start()
		s.wantAll(w)
	}
	s.wantFiles(slave)

	oldest := func(node *rig.Node) feed.Product {
		for sample, err := range client.Local(node.StateDir).Subscribe(client.Request{From: client.Oldest()}).Samples(t.Context()) {
			rig.Must(t, err)
			return sample.Product
		}
		return feed.Product{}
	}
	if first, last := oldest(master), oldest(slave); last.Origin != "dish" || !last.Time.Equal(first.Time) {
		t.Errorf("stored at %v by %s, but two hops on it is from %v by %s", first.Time, first.Origin, last.Time, last.Origin)
	}
}
