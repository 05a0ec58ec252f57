package e2e

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

// newNATSServer prepares the nats-server that go.mod names, called by its address.
func newNATSServer(t testing.TB, args ...string) *service {
	program := strings.TrimSpace(rig.Output(t, exec.Command("go", "tool", "-n", "nats-server")))
	port := rig.FreePort(t)
	address := "127.0.0.1:" + port
	return &service{t: t, address: address, command: append([]string{
		program, "--jetstream", "--store_dir", rig.TempDir(t), "--addr", "127.0.0.1", "--port", port, "--name", address,
	}, args...)}
}

type natsCluster []*service

func newNATSCluster(t testing.TB) (cluster natsCluster) {
	var routes []string
	for range 3 {
		routes = append(routes, "nats://127.0.0.1:"+rig.FreePort(t))
	}
	for _, route := range routes {
		cluster = append(cluster, newNATSServer(t, "--cluster_name", "test", "--cluster", route, "--routes", strings.Join(routes, ",")))
	}
	return cluster
}

func (c natsCluster) start() {
	for _, server := range c {
		server.start()
	}
}

func (c natsCluster) processes() (processes []*rig.Process) {
	for _, server := range c {
		processes = append(processes, server.Process)
	}
	return processes
}

func (c natsCluster) url() string {
	var addresses []string
	for _, server := range c {
		addresses = append(addresses, server.address)
	}
	return "nats://" + strings.Join(addresses, ",")
}

func openJetStream(t testing.TB, url string) jetstream.JetStream {
	conn, err := nats.Connect(url, nats.ReconnectWait(20*time.Millisecond))
	rig.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	rig.Must(t, err)
	return js
}

// awaitStream returns a stream once it exists and has a leader.
func awaitStream(t testing.TB, js jetstream.JetStream, name string) (stream jetstream.Stream) {
	rig.Eventually(t, "stream "+name, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var err error
		stream, err = js.Stream(ctx, name)
		return err == nil && stream.CachedInfo().Cluster.Leader != ""
	})
	return stream
}

func natsSlave(t testing.TB, url string, settings ...string) *rig.Node {
	return rig.Slave(t, url, append([]string{"retry_delay_ms=100", "retry_count=2", "connect_failure_threshold=infinity", "slave_read_timeout_secs=2"}, settings...)...)
}

func awaitNATSPeer(slave *rig.Node, what string, done func(report.Peer) bool) report.Peer {
	return slave.WaitStatus(what, func(s report.Node) bool { return len(s.Masters) == 1 && done(s.Masters[0]) }).Masters[0]
}

func awaitNATSConnected(slave *rig.Node) {
	awaitNATSPeer(slave, "the slave to connect", func(p report.Peer) bool { return p.State == report.Connected })
}

// spoolDigest describes, in full, the first products of a node.
func spoolDigest(t *testing.T, n *rig.Node, count int) (lines []string) {
	for sample, err := range client.Local(n.StateDir).Subscribe(client.Request{From: client.Oldest()}).Samples(t.Context()) {
		rig.Must(t, err)
		p := sample.Product
		if lines = append(lines, fmt.Sprintln(p.Key, p.Name, p.Event, p.Time.UnixNano(), p.Origin, p.ID, p.Heading, p.SBN, rig.Sum(p.Body))); len(lines) == count {
			break
		}
	}
	return lines
}

func TestNATSClusterLosesNothingWithAMasterAndItsLeaderKilled(t *testing.T) {
	t.Parallel()
	const count, size = 600, 2000
	cluster := newNATSCluster(t)
	cluster.start()
	doomed, toDoomed := forwardingMaster(t, "nats = "+cluster.url())
	survivor, toSurvivor := forwardingMaster(t, "nats = "+cluster.url())
	doomed.Start()
	survivor.Start()
	alone := []*rig.Node{natsSlave(t, cluster.url()), natsSlave(t, cluster.url())}
	group := []*rig.Node{natsSlave(t, cluster.url()+"?group=decoders"), natsSlave(t, cluster.url()+"?group=decoders")}
	for _, slave := range slices.Concat(alone, group) {
		awaitNATSConnected(slave)
	}
	js := openJetStream(t, cluster.url())

	broadcast := func(to string, seed int) *rig.Process {
		return rig.Start(t, rig.Command(t, "nbspctl", "broadcast", "--to", to, "--synthetic", "--rate", "300/s",
			"--seed", strconv.Itoa(seed), "--size", strconv.Itoa(size), "--count", strconv.Itoa(count)))
	}
	large := feed.New(synthetic.New(3, 5_500_000).Next().Body, "")
	var want []string
	for _, p := range slices.Concat(syntheticProducts(1, size, count), syntheticProducts(2, size, count), []feed.Product{large}) {
		want = append(want, rig.Sum(p.Body))
	}
	slices.Sort(want)

	broadcast(toDoomed, 1)
	first := broadcast(toSurvivor, 1)
	rig.Eventually(t, "products to flow", func() bool { return awaitStream(t, js, "NBSP").CachedInfo().State.Msgs > count/4 })
	for _, master := range []*rig.Node{doomed, survivor} {
		_, err := client.Local(master.StateDir).Store(t.Context(), large)
		rig.Must(t, err)
	}
	before := awaitStream(t, js, "NBSP").CachedInfo()
	doomed.Kill()
	cluster[slices.IndexFunc(cluster, func(s *service) bool { return s.address == before.Cluster.Leader })].Kill()
	t.Logf("killed a master and the leader after %d of %d products", before.State.Msgs, len(want))
	// However late the kill has come, the broadcast goes on through the election.
	first.Wait()
	broadcast(toSurvivor, 2)

	for _, slave := range alone {
		if got := slices.Sorted(maps.Values(slave.WaitFiles(len(want)))); !slices.Equal(got, want) {
			t.Errorf("a slave's %d files are not the %d products", len(got), len(want))
		}
	}
	rig.Eventually(t, "the group to have every product", func() bool {
		var got []string
		for _, member := range group {
			got = slices.AppendSeq(got, maps.Values(rig.Files(t, member.Path("spool"))))
		}
		slices.Sort(got)
		return slices.Equal(slices.Compact(got), want)
	})
	for i, slave := range slices.Concat(alone, group) {
		s := slave.Status()
		if stored := int(s.Spool.Stored); s.Masters[0].Gaps > 0 || i < len(alone) != (stored == len(want)) || stored == 0 {
			t.Errorf("slave %d stored %d of %d products, with %d gaps", i, stored, len(want), s.Masters[0].Gaps)
		}
	}
	if after := awaitStream(t, js, "NBSP").CachedInfo(); int(after.State.Msgs) != len(want) || after.Config.Replicas != 3 {
		t.Errorf("the stream has %d messages on %d replicas, want %d on 3", after.State.Msgs, after.Config.Replicas, len(want))
	}
}

func TestNATSResumesAndTellsOfGaps(t *testing.T) {
	t.Parallel()
	server := newNATSServer(t)
	url := "nats://" + server.address + "?stream=WX"
	master, _ := forwardingMaster(t, "nats = "+url)
	awaitOnwardFault(master.Start(), "cannot connect to NATS")
	slave, member := natsSlave(t, url), natsSlave(t, url+"&group=all")
	awaitNATSPeer(slave, "the fault to show", func(p report.Peer) bool { return strings.Contains(p.Error, "cannot connect") })
	server.start()
	js := openJetStream(t, server.address)
	products, sent := syntheticProducts(3, 500, 9), 0
	publish := func(n int) {
		for _, p := range products[sent : sent+n] {
			master.Insert(p.Body)
		}
		sent += n
		awaitForwarded(master, sent)
	}
	expect := func(n *rig.Node, stored, gaps, lost uint64) {
		t.Helper()
		n.WaitSeq(stored)
		if s := n.Status(); s.Spool.LastSeq != stored || s.Spool.Duplicates != 0 || s.Masters[0].Gaps != gaps || s.Masters[0].Lost != lost {
			t.Fatalf("got %d products, %d repeats and %+v; want %d, with %d gaps of %d", s.Spool.LastSeq, s.Spool.Duplicates, s.Masters[0], stored, gaps, lost)
		}
	}

	publish(2)
	expect(slave, 2, 0, 0)
	expect(member, 2, 0, 0)
	late := natsSlave(t, url, "slave_start=now")
	awaitNATSConnected(late)
	away := func(meanwhile func()) {
		slave.Stop()
		member.Stop()
		meanwhile()
		slave.Start()
		member.Start()
	}
	away(func() { publish(1) })
	expect(slave, 3, 0, 0)
	expect(member, 3, 0, 0)
	expect(late, 1, 0, 0)
	late.Stop()

	// The stream lets go of two products that the slaves have not had.
	away(func() {
		publish(3)
		rig.Must(t, awaitStream(t, js, "WX").Purge(t.Context(), jetstream.WithPurgeKeep(1)))
	})
	expect(slave, 4, 1, 2)
	expect(member, 4, 1, 2)

	// A new stream of the same name reuses sequence numbers.
	away(func() {
		rig.Must(t, js.DeleteStream(t.Context(), "WX"))
		publish(3)
	})
	expect(slave, 7, 1, 0)
	expect(member, 7, 1, 0)

	server.Pause()
	defer server.Resume()
	master.Insert(synthetic.New(4, 30_000_000).Next().Body)
	for _, n := range []*rig.Node{master, slave, member} {
		if took := n.Stop(); took > 5*time.Second {
			t.Errorf("with the server frozen, stopping took %v", took)
		}
	}
}

func TestNATSCarriesAnyProductToAnyClient(t *testing.T) {
	t.Parallel()
	server := newNATSServer(t)
	server.start()
	url := "nats://" + server.address
	master, _ := forwardingMaster(t, "nats = "+url, "node_name=dish1")
	master.Start()
	bulletin := []byte("FXUS61 KBOX 011200\r\r\nAFDBOX\r\r\nCloudy.\r\r\n")
	master.Insert(bulletin)
	sizes := []int{1<<20 - 2000, 1<<20 - 1, 1 << 20, 54_000_000, 3_000_000}
	for i, size := range sizes {
		master.Insert(synthetic.New(uint64(i), size).Next().Body)
	}
	for _, value := range []string{"A", "", "A"} {
		setValue(t, master, "gauge > *", []byte(value))
	}
	setValue(t, master, "old", []byte("gone"))
	master.Ctl("remove", "old")
	const count = 11
	awaitForwarded(master, count)

	js := openJetStream(t, url)
	message, err := awaitStream(t, js, "NBSP").GetLastMsgForSubject(t.Context(), "nbsp.kbox.*.afdbox")
	rig.Must(t, err)
	if h := message.Header; !bytes.Equal(message.Data, bulletin) || h.Get(jetstream.MsgIDHeader) != feed.Identify(bulletin).String() ||
		h.Get("Nbsp-Key") != "kbox_fxus61-afdbox" || h.Get("Nbsp-Origin") != "dish1" {
		t.Errorf("a plain client got %q with %v", message.Data, h)
	}

	slave := natsSlave(t, url)
	slave.WaitSeq(count)
	if got, want := spoolDigest(t, slave, count), spoolDigest(t, master, count); !slices.Equal(got, want) {
		t.Errorf("the slave has\n%s\nand the master\n%s", strings.Join(got, ""), strings.Join(want, ""))
	}

	// What is too large for a slave, or has lost its parts, is counted, and the rest arrive.
	small := natsSlave(t, url, "max_product_size=10MB", "slave_match=key!=^old")
	small.WaitSeq(count - 3)
	rig.Must(t, awaitStream(t, js, "NBSP_PARTS").Purge(t.Context()))
	bereft := natsSlave(t, url)
	bereft.WaitSeq(count - 4)
	if a, b := small.Status().Spool.Refused, bereft.Status().Masters[0].Lost; a != 1 || b != 4 {
		t.Errorf("the slaves counted %d refused and %d lost products, want 1 and 4", a, b)
	}
}

func TestNATSSetsAsideWhatTheStreamCannotHold(t *testing.T) {
	t.Parallel()
	server := newNATSServer(t)
	server.start()
	master, _ := forwardingMaster(t, "nats = nats://"+server.address+"\nmax_size = 10MB\nkeep = 10m")
	setValue(t, master.Start(), "large", make([]byte, 11_000_000))
	setValue(t, master, "small", []byte("fits"))
	awaitForwarded(master, 1)
	info := awaitStream(t, openJetStream(t, server.address), "NBSP").CachedInfo()
	if aside := master.Status().Sinks[0].SetAside; aside != 1 || info.State.Msgs != 1 || info.Config.MaxAge != 10*time.Minute {
		t.Errorf("%d products were set aside, and the stream is %+v", aside, info)
	}

	// A server that goes shows in status, though no product is waiting.
	server.Kill()
	awaitOnwardFault(master, "connection refused")
}

func TestNATSWithTLSAndLogin(t *testing.T) {
	t.Parallel()
	ca, pair := serviceCertificate(t)
	server := newNATSServer(t, "--user", "feeder", "--pass", servicePassword, "--tlsverify", "--tlscert", pair.Cert, "--tlskey", pair.Key, "--tlscacert", ca)
	server.start()
	secure := fmt.Sprintf("%s?ca=%s&cert=%s&key=%s", server.address, ca, pair.Cert, pair.Key)
	master, _ := forwardingMaster(t, "nats = nats://"+secure+"\ncredentials = "+scratchFile(t, "login", []byte("feeder:"+servicePassword+"\r\n")))
	master.Start().Insert([]byte("hello"))

	slave := rig.NewSlave(t, rig.Eager...)
	slave.Masters, slave.Env = []string{"nats://" + secure + "&credentials_env=NATS_LOGIN"}, []string{"NATS_LOGIN=feeder:" + servicePassword}
	slave.Start().WaitSeq(1)
	wrong := natsSlave(t, "nats://feeder:s3cr3t@"+secure)
	awaitNATSPeer(wrong, "a refusal", func(p report.Peer) bool { return strings.Contains(p.Error, "Authorization") })
	untrusting := natsSlave(t, "nats://"+server.address)
	awaitNATSPeer(untrusting, "a refusal", func(p report.Peer) bool { return strings.Contains(p.Error, "certificate") })
	for _, n := range []*rig.Node{master, slave, wrong} {
		expectNoPassword(t, n)
	}
}
