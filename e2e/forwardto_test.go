package e2e

import (
	"bytes"
	"testing"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func TestForwardToFromBehindNAT(t *testing.T) {
	t.Parallel()
	network := newNetwork(t)
	inside, outside := network.AddHost(), network.AddHost()
	// The hub holds a session for 2 x 1 s x 2^0.
	hub := outside.Adopt(rig.NewMaster(t, "retry_delay_ms=1000", "retry_count=0")).WriteConfig("nbspd.conf", "# Nobody may publish.\n").Start()
	dish := masterOn(t, inside, append([]string{"feature(nbs1server)=0", "node_name=dish", "forwardto=" + hub.Address()}, rig.Eager...)...)
	if dish.Address() != "" {
		t.Errorf("the dish listens on %s", dish.Address())
	}
	sums := []string{insertBulletin(dish, "AFDBOX", 1)}
	waitFault(dish, "server_publishers")
	checkHolds(t, hub)

	hub.WriteConfig("nbspd.conf", "server_publishers = 10.77.0.0/24\n").Ctl("reload")
	checkHolds(t, hub, sums...)
	if peer := waitMasters(hub, report.Connected)[0]; peer.Name != "dish" {
		t.Errorf("the hub's master is %+v", peer)
	}

	// The gateway gives the dish a new address, and the old connection dies unannounced.
	inside.Run("ip", "address", "flush", "dev", rig.Interface)
	inside.Run("ip", "address", "add", "10.77.0.99/24", "dev", rig.Interface)
	dish.Kill()
	dish.Start()
	sums = append(sums, insertBulletin(dish, "AFDBOX", 2))
	checkHolds(t, hub, sums...)
	if peer := waitMasters(hub, report.Connected)[0]; peer.Products != 2 {
		t.Errorf("the session should have gone on, with each product sent once: %+v", peer)
	}

	dish.Stop()
	hub.WaitLog("held_for=2s")
	hub.WaitLog("session is dropped")
	waitMasters(hub)

	// The position outlasts the session, and the hub itself.
	hub.Stop()
	dish.Start()
	sums = append(sums, insertBulletin(dish, "AFDBOX", 3))
	checkHolds(t, hub.Start(), sums...)
	if again := hub.Status().Spool.Duplicates; again != 0 {
		t.Errorf("%d products were sent again", again)
	}

	hub.WriteConfig("nbspd.conf", "# Nobody may publish.\n").Ctl("reload")
	waitFault(dish, "server_publishers")
}

func TestHubGetsPastAProductThatIsDamagedAtItsMaster(t *testing.T) {
	t.Parallel()
	hub := rig.Master(t, "server_publishers=127.0.0.1")
	dish := rig.NewMaster(t).WriteConfig("nbspd.conf", "").Start()
	first := insertBulletin(dish, "AFDBOX", 1)
	insertBulletin(dish, "AFDBOX", 2)
	last := insertBulletin(dish, "AFDBOX", 3)
	dish.WaitFiles(3)
	// The damage comes while the dish runs, so that no check at start-up finds it.
	for _, name := range rig.FileNames(t, dish.Path("log")) {
		rig.Damage(t, dish.Path("log", name), func(b []byte) []byte { return bytes.Replace(b, []byte("number 2"), []byte("number ?"), 1) })
	}
	dish.WriteConfig("nbspd.conf", "forwardto = "+hub.Address()+"\n").Ctl("reload")
	checkHolds(t, hub, first, last)
	if peer := waitMasters(hub, report.Connected)[0]; peer.Lost != 1 {
		t.Errorf("got %+v, want one product reported lost", peer)
	}
}
