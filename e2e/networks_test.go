package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// waitMasters waits until a node's masters are in these states, in order.
func waitMasters(n *rig.Node, states ...report.State) []report.Peer {
	return n.WaitStatus(fmt.Sprint("masters that are ", states), func(s report.Node) bool {
		return slices.EqualFunc(s.Masters, states, func(p report.Peer, state report.State) bool { return p.State == state })
	}).Masters
}

// waitFault waits until a node has failed to connect to its one master or forwardto, for a reason.
func waitFault(n *rig.Node, reason string) {
	n.WaitStatus("a failure that mentions "+reason, func(s report.Node) bool {
		peers := slices.Concat(s.Masters, s.Forwards)
		return len(peers) == 1 && peers[0].Failures > 0 && strings.Contains(peers[0].Error, reason)
	})
}

func TestBlacklistShowsInStatusAndLog(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	link := rig.NewProxy(t, master.Address())
	// A connection that is accepted and dropped is as much a failure as a refusal.
	link.Refuse()
	slave := rig.Slave(t, link.Address(), "retry_delay_ms=10", "connect_failure_threshold=3", "blacklist_retry_interval_ms=500")
	peer := waitMasters(slave, report.Blacklisted)[0]
	if peer.Failures < 3 || !peer.NextAttempt.After(peer.Since) || peer.Error == "" {
		t.Errorf("blacklisted: %+v", peer)
	}
	link.Restore()
	if peer = waitMasters(slave, report.Connected)[0]; peer.Failures != 0 || peer.Error != "" {
		t.Errorf("after a good probe: %+v", peer)
	}
	slave.WaitLog("connected to peer")
	if log := slave.Log(); !strings.Contains(log, "peer is blacklisted") || strings.Count(log, "connected to peer") != 1 {
		t.Errorf("the log should tell of both changes:\n%s", log)
	}
}

func TestSessionsThatFailAtOnceAreNoHotLoop(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	body := numberedBulletin("AFDBOX", 1, 100_000)
	master.Insert(body)
	sum := rig.Sum(body)
	link := rig.NewProxy(t, master.Address())
	// Each session is established, and then cut within its first product.
	link.Sabotage(func(int) rig.Plan { return rig.Plan{Harm: rig.Cut, Direction: rig.Down, At: 5000} })
	slave := rig.NewSlave(t, "retry_delay_ms=10", "connect_failure_threshold=3").WriteConfig("nbspd.conf", "")
	slave.Masters = []string{link.Address()}
	waitMasters(slave.Start(), report.Blacklisted)
	slave.WaitLog("keep ending at once")
	t.Logf("blacklisted after %d connections", link.Connections())

	link.Restore()
	slave.WriteConfig("nbspd.conf", "blacklist_retry_interval_ms = 10\n").Ctl("reload")
	checkHolds(t, slave, sum)
}

func TestReopenTimeoutIsTheBaseDelay(t *testing.T) {
	t.Parallel()
	link := rig.NewProxy(t, rig.Master(t).Address())
	link.Refuse()
	slave := rig.Slave(t, link.Address(), "retry_delay_ms=10", "slave_reopen_timeout_secs=3600")
	peer := waitMasters(slave, report.Waiting)[0]
	if wait := peer.NextAttempt.Sub(peer.Since).Round(time.Minute); peer.Failures != 1 || wait != time.Hour {
		t.Errorf("got %+v, want the second attempt an hour after the first", peer)
	}
}

func TestNodeDoesNotFeedFromItself(t *testing.T) {
	t.Parallel()
	port := rig.FreePort(t)
	relay := rig.Slave(t, "127.0.0.1:"+port, "feature(nbs1server)=1", "serverport="+port)
	status := relay.WaitStatus("the node to notice", func(s report.Node) bool {
		return len(s.Masters) == 1 && s.Masters[0].Failures > 0
	})
	if got := status.Masters[0]; got.State == report.Connected || !strings.Contains(got.Error, "node_name") {
		t.Errorf("got %+v, want an error that points to node_name", got)
	}
	relay.Restart()
	if name := relay.Status().Name; name != status.Name || len(name) != 36 {
		t.Errorf("the node was %q and is now %q; want one UUID", status.Name, name)
	}
}
