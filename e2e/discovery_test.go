package e2e

import (
	"net"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func newNetwork(t testing.TB) *rig.Network {
	t.Helper()
	need.Root(t)
	need.Program(t, "ip")
	return rig.NewNetwork(t)
}

// discovering returns the settings of a node that takes part in discovery, followed by more.
func discovering(name string, more ...string) []string {
	return append([]string{"feature(discovery)=1", "discovery_interval_secs=1", "node_name=" + name}, more...)
}

// slaveOn starts a slave on a host.
func slaveOn(t testing.TB, host *rig.Host, master string, settings ...string) *rig.Node {
	t.Helper()
	slave := host.Adopt(rig.NewSlave(t)).Set(settings...)
	slave.Masters = []string{master}
	return slave.Start()
}

// masterOn starts a master on a host.
func masterOn(t testing.TB, host *rig.Host, settings ...string) *rig.Node {
	t.Helper()
	return host.Adopt(rig.NewMaster(t)).Set(settings...).Start()
}

// waitNeighbours waits until a node has heard of exactly these, in the order of their names.
func waitNeighbours(n *rig.Node, names ...string) []report.Neighbour {
	return n.WaitStatus("news of "+strings.Join(names, ", "), func(s report.Node) bool {
		return slices.EqualFunc(s.Neighbours, names, func(n report.Neighbour, name string) bool { return n.Name == name })
	}).Neighbours
}

func TestAutoFeedsFromMatchingMasters(t *testing.T) {
	t.Parallel()
	lan := newNetwork(t)
	a, b := lan.AddHost(), lan.AddHost()
	east := masterOn(t, a, discovering("dish-east", "servername=0.0.0.0")...)
	west := masterOn(t, b, discovering("dish-west", "discovery_interface="+rig.Interface)...)
	insertBulletin(masterOn(t, a, discovering("test-bench")...), "AFDBOX", 1)
	insertBulletin(masterOn(t, a, "node_name=dish-unannounced"), "AFDBOX", 2)
	sums := []string{insertBulletin(east, "AFDBOX", 3), insertBulletin(west, "AFDBOX", 4)}

	// The relay's own name fits its pattern.
	relay := slaveOn(t, b, "auto:dish-*", discovering("dish-relay", "feature(nbs1server)=1")...)
	waitNeighbours(relay, "dish-east", "dish-west", "test-bench")
	waitMasters(relay, report.Connected, report.Connected)
	checkHolds(t, relay, sums...)

	// On a new port, east is the same master, and the relay goes on from its position.
	east.Set("serverport=0").Restart()
	checkHolds(t, relay, append(sums, insertBulletin(east, "AFDBOX", 5))...)
	waitMasters(relay, report.Connected, report.Connected)
	if again := relay.Status().Spool.Duplicates; again != 0 {
		t.Errorf("%d products were sent again", again)
	}
}

func TestAutoOverIPv6AndTLS(t *testing.T) {
	t.Parallel()
	lan := newNetwork(t)
	a, b := lan.AddHost(), lan.AddHost()
	a.Run("ip", "address", "add", "fd77::1/64", "dev", rig.Interface, "nodad")
	b.Run("ip", "address", "add", "fd77::2/64", "dev", rig.Interface, "nodad")
	certs := issueCertificates(t, "dish", "guest")
	ipv6 := []string{"discovery_group=ff15::77", "discovery_port=10077", "discovery_interface=" + rig.Interface, "servername=::"}

	dish := a.Adopt(rig.NewMaster(t, discovering("dish", certs.of("dish")...)...)).Set(ipv6...).Start()
	// An announcement proves nothing: the certificate must have the name.
	borrower := a.Adopt(rig.NewMaster(t, discovering("dish-2", certs.of("guest")...)...)).Set(ipv6...).Start()
	insertBulletin(borrower, "AFDBOX", 1)
	slave := slaveOn(t, b, "autos:dish*", discovering("slave", append(ipv6, certs.trust())...)...)
	slave.WaitStatus("the borrowed name to fail", func(s report.Node) bool {
		return len(s.Masters) == 2 && strings.Contains(s.Masters[1].Error, "not dish-2")
	})
	checkHolds(t, slave, insertBulletin(dish, "AFDBOX", 2))
}

func TestAnnouncementsCrossConnectionsAndAreForwarded(t *testing.T) {
	t.Parallel()
	// Two sites, which can dial each other and share no multicast.
	network := newNetwork(t)
	there, gate, here := network.AddHost(), network.AddHost(), network.AddHost()
	const otherSite = "discovery_group=239.255.0.2"
	hub := masterOn(t, there, discovering("hub", otherSite)...)
	there.Run("ip", "address", "add", "10.77.0.200/24", "dev", rig.Interface)
	dish := masterOn(t, there, discovering("dish", otherSite, "servername=0.0.0.0", "discovery_address=10.77.0.200")...)
	slave := slaveOn(t, here, "auto:dish", discovering("slave")...)

	gateway := slaveOn(t, gate, hub.Address(), discovering("gateway", "feature(nbs1server)=1")...)
	if heard := waitNeighbours(gateway, "dish", "hub")[0]; !heard.Relayed || !strings.HasPrefix(heard.Endpoint, "10.77.0.200:") {
		t.Errorf("got %+v, want the published address, heard through the hub", heard)
	}
	waitNeighbours(dish, "hub")
	waitNeighbours(hub, "dish", "gateway")
	waitNeighbours(slave, "gateway")

	gateway.Set("discovery_forward=1").Restart()
	waitNeighbours(slave, "dish", "gateway", "hub")
	checkHolds(t, slave, insertBulletin(dish, "AFDBOX", 1))
}

func TestDiscoveryHearsOnlyItsGroup(t *testing.T) {
	t.Parallel()
	lan := newNetwork(t)
	a, b := lan.AddHost(), lan.AddHost()
	slave := slaveOn(t, a, "auto", discovering("slave")...)
	send := func(to, datagram string) {
		b.Do(func() error {
			conn, err := net.Dial("udp", to+":10000")
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write([]byte(datagram))
			return err
		})
	}
	rig.Eventually(t, "a warning about the stray datagram", func() bool {
		send("239.255.0.1", "hello")
		return strings.Contains(slave.Log(), "ignored an announcement")
	})
	send(a.IP, "NBSD\x01\x00\x00\x00\x00\x00\x07unicast\x02:7")
	send("239.255.0.1", "NBSD\x01\x00\x00\x00\x00\x00\x09multicast\x02:7")
	waitNeighbours(slave, "multicast")
}
