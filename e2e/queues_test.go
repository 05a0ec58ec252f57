package e2e

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// needAddress requires a loopback address that not every system has.
func needAddress(t *testing.T, address string) {
	t.Helper()
	l, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		need.Missing(t, "the loopback address "+address)
	}
	_ = l.Close()
}

// linkFrom returns an address to dial, whose connections reach target from source.
func linkFrom(t *testing.T, source, target string) string {
	t.Helper()
	needAddress(t, source)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	var links sync.WaitGroup
	t.Cleanup(func() { _ = l.Close(); links.Wait() })
	carry := func(to, from net.Conn) {
		defer context.AfterFunc(t.Context(), func() { _ = from.Close() })()
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	links.Go(func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			if far, err := dialer.Dial("tcp", target); err != nil {
				_ = near.Close()
			} else {
				links.Go(func() { carry(near, far) })
				links.Go(func() { carry(far, near) })
			}
		}
	})
	return l.Addr().String()
}

// waitQueue waits until the queue of a client is in a state, or for "" is gone.
func waitQueue(master *supply, name string, state report.State) (queue report.Client) {
	master.t.Helper()
	master.WaitStatus("the queue of "+name+" to be: "+string(state), func(s report.Node) bool {
		queue = report.Client{}
		if i := slices.IndexFunc(s.Server.Clients, func(c report.Client) bool { return c.Name == name }); i >= 0 {
			queue = s.Server.Clients[i]
		}
		return queue.State == state
	})
	return queue
}

// settledSlave returns a slave that has its place on the master, and knows it.
func (s *supply) settledSlave(address, name string) *rig.Node {
	s.t.Helper()
	slave := s.slave(address, name)
	slave.WaitStatus("a position", func(r report.Node) bool { return len(r.Masters) == 1 && !r.Masters[0].Position.IsZero() })
	return slave
}

func TestAStalledSlaveHoldsUpNobody(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_write_timeout_ms=600000").start()
	stalled, healthy := master.settledSlave(master.Address(), "stalled"), master.settledSlave(master.Address(), "healthy")
	stalled.Pause()
	master.send(400, 100_000) // far more than the sockets hold
	master.expectExactResume(healthy)
	if queue := waitQueue(master, "stalled", report.Connected); queue.Backlog.Products != 400 {
		t.Errorf("the stalled slave's backlog is %+v", queue.Backlog)
	}
	stalled.Resume()
	master.expectExactResume(stalled)
}

func TestAStalledSlaveIsDroppedAndResumesWithinTheWindow(t *testing.T) {
	t.Parallel()
	// With no backlog for a new connection, only the queue can bring the slave what it missed.
	master := newSupply(t, "client_write_timeout_ms=1000", "client_write_timeout_retry=2", "client_max_backlog_secs=0",
		"client_reconnect_wait_sleep_secs=100", "client_reconnect_wait_sleep_retry=3").start()
	slave := master.settledSlave(master.Address(), "slave")
	master.send(10, 1000)
	master.expectExactResume(slave)

	slave.Pause()
	paused := time.Now()
	master.send(200, 100_000)
	queue := waitQueue(master, "slave", report.Waiting)
	took := queue.Since.Sub(paused)
	if t.Logf("dropped after %v", took); took < 2*time.Second || took > 14*time.Second {
		t.Errorf("dropped after %v, want 3 s", took)
	}
	if window := queue.Expires.Sub(queue.Since); window != 300*time.Second {
		t.Errorf("the queue is held for %v", window)
	}
	master.WaitLog("it took nothing within the write timeout")
	master.send(10, 1000)
	slave.Resume()
	master.expectExactResume(slave)
}

func TestASlowSlaveIsNotTakenForAStalledOne(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_write_timeout_ms=1000", "client_write_timeout_retry=2").start()
	link := rig.NewProxy(t, master.Address())
	slave := master.settledSlave(link.Address(), "slave")
	link.Throttle(rig.Down, 200_000)
	master.send(1, 1_000_000) // five seconds
	if master.expectExactResume(slave); link.Connections() != 1 {
		t.Errorf("it took %d connections", link.Connections())
	}
}

func TestAfterTheWindowASlaveIsNew(t *testing.T) {
	t.Parallel()
	for backlog, lost := range map[string]uint64{"0": 20, "infinity": 0} {
		t.Run(backlog, func(t *testing.T) {
			t.Parallel()
			master := newSupply(t, "client_max_backlog_secs="+backlog, "client_reconnect_wait_sleep_secs=1", "client_reconnect_wait_sleep_retry=2").start()
			slave := master.settledSlave(master.Address(), "slave")
			master.send(10, 1000)
			master.expectExactResume(slave)
			slave.Stop()
			master.send(20, 1000)
			waitQueue(master, "slave", "")
			master.WaitLog("its queue is deleted")

			slave.Start()
			waitQueue(master, "slave", report.Connected)
			master.send(10, 1000)
			master.expect(slave, func(n int) bool { return lost == 0 || n < 10 || n >= 30 })
			if told := slave.Status().Masters[0].Lost; told != lost {
				t.Errorf("the slave was told of %d lost products, want %d", told, lost)
			}
		})
	}
}

func TestClientOptionsApplyToTheirClientAlone(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_write_timeout_ms=600000", "clientoptions=127.0.0.2,400,1,70,3").start()
	listed, other := master.settledSlave(linkFrom(t, "127.0.0.2", master.Address()), "listed"), master.settledSlave(master.Address(), "other")
	other.Pause()
	listed.Pause()
	if queue := waitQueue(master, "listed", report.Waiting); queue.Expires.Sub(queue.Since) != 210*time.Second {
		t.Errorf("the listed client's queue is %+v", queue)
	}
	waitQueue(master, "other", report.Connected)
	other.Kill()
	if queue := waitQueue(master, "other", report.Waiting); queue.Expires.Sub(queue.Since) != time.Minute {
		t.Errorf("the other client's queue is %+v", queue)
	}
}

func TestMaxClientsTurnsAwayUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "server_maxclients=1").start()
	first, second := master.settledSlave(master.Address(), "first"), master.slave(master.Address(), "second")
	second.WaitLog("server_maxclients")
	master.send(10, 1000)
	master.expectExactResume(first)
	master.Ctl("tail", "--from", "oldest", "--count", "10") // the control socket needs no seat
	if stored := second.Status().Spool.Stored; stored > 0 {
		t.Errorf("the second slave got %d products", stored)
	}
	first.Stop()
	master.expectExactResume(second)
}

func TestQueuesSurviveARestartOfTheMaster(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_max_backlog_secs=0", "client_reconnect_wait_sleep_secs=100").start()
	link := rig.NewProxy(t, master.Address())
	slave := master.settledSlave(link.Address(), "slave")
	for _, stop := range []func(){func() { master.Kill() }, func() { master.Stop() }} {
		link.Stall(rig.Down)
		master.send(10, 1000)
		stop()
		link.Refuse()
		master.Start()
		master.send(10, 1000)
		if queue := waitQueue(master, "slave", report.Waiting); queue.Backlog.Products < 20 {
			t.Errorf("the restored queue is %+v", queue)
		}
		link.Restore()
		master.expectExactResume(slave)
	}
}

func TestSlavesThatShareAnAddressAndANameAreBothServed(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_max_backlog_secs=0", "client_reconnect_wait_sleep_secs=100").start()
	link := rig.NewProxy(t, master.Address())
	stays, moves := master.settledSlave(link.Address(), "twin"), master.settledSlave(master.Address(), "twin")
	master.send(10, 1000)
	master.expectExactResume(moves)
	moves.Stop()
	master.send(10, 1000)
	master.expectExactResume(stays)

	moves.Masters = []string{linkFrom(t, "127.0.0.2", master.Address())}
	master.expectExactResume(moves.Start())
	if clients := master.WaitClients(2).Server.Clients; len(clients) != 2 || link.Connections() != 1 {
		t.Errorf("the slave that stayed connected %d times; the queues are %+v", link.Connections(), clients)
	}
}

func TestOnePortServesIPv6AndIPv4(t *testing.T) {
	t.Parallel()
	needAddress(t, "::1")
	// On a socket for all addresses, an IPv4 peer appears as ::ffff:127.0.0.1.
	master := newSupply(t, "servername=**", "server_allow=::1, 127.0.0.0/8")
	master.WriteConfig("netfilter.conf", "[six]\nclients = ::/120\nrule = allow station=kaaa\n[four]\nclients = 127.0.0.0/8\nrule = allow station=kbbb\n")
	_, port, err := net.SplitHostPort(master.Start().Address())
	rig.Must(t, err)
	master.send(30, 1000)
	for name, peer := range map[string]struct {
		dials, knownAs string
		station        int
	}{"six": {"::1", "::1", 0}, "four": {"127.0.0.1", "127.0.0.1", 1}, "mapped": {"::ffff:127.0.0.1", "127.0.0.1", 1}} {
		master.expect(master.slave(net.JoinHostPort(peer.dials, port), name), func(n int) bool { return n%3 == peer.station })
		if queue := waitQueue(master, name, report.Connected); queue.Address != peer.knownAs {
			t.Errorf("%s is known as %s", peer.dials, queue.Address)
		}
	}
}
