package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

// A supply publishes numbered samples to a master, and knows what a slave should have.
type supply struct {
	*rig.Node
	t        *testing.T
	ledger   rig.Ledger
	products []feed.Product
	stored   int // how many of them the master has acknowledged
}

func newSupply(t *testing.T, settings ...string) *supply {
	return &supply{Node: rig.NewMaster(t, "spool_files=0").Set(settings...), t: t}
}

func (s *supply) start() *supply {
	s.Start()
	return s
}

func (s *supply) slave(address, name string, settings ...string) *rig.Node {
	n := rig.NewSlave(s.t, rig.Eager...).Set("spool_files=0", "node_name="+name).Set(settings...)
	n.Masters = []string{address}
	return n.Start()
}

func (s *supply) prepare(size int) {
	p := rig.Sample(len(s.products), size)
	s.ledger.Offer(p.Name, p.Body)
	s.products = append(s.products, p)
}

// publish sends all that is not acknowledged yet, and calls after with the number of each.
func (s *supply) publish(after func(int)) error {
	publisher, err := client.Local(s.StateDir).Publisher(s.t.Context())
	if err != nil {
		return err
	}
	for i := s.stored; i < len(s.products) && err == nil; i++ {
		err = publisher.Publish(&s.products[i], func(r feed.Result) {
			s.ledger.Acknowledge(s.products[i].Name, r.Seq)
			s.stored++
		})
		after(i)
	}
	return errors.Join(err, publisher.Close())
}

func (s *supply) send(count, size int) {
	s.t.Helper()
	for range count {
		s.prepare(size)
	}
	rig.Must(s.t, s.publish(func(int) {}))
}

// expect waits until a slave has come to the end, and requires that it holds
// exactly the products whose numbers are wanted: whole, once and in order.
func (s *supply) expect(slave *rig.Node, wanted func(n int) bool) rig.Verdict {
	s.t.Helper()
	rig.Eventually(s.t, "the slave to catch up", func() bool {
		masters := slave.Status().Masters
		return len(masters) == 1 && masters[0].Position.Seq == uint64(len(s.products))
	})
	var got rig.Record
	eachSample(s.t, slave, client.Oldest(), func(sample *client.Sample) { got.Product(sample.Name, sample.Body) })
	allowed := map[string]bool{}
	for n, p := range s.products {
		allowed[p.Name] = wanted(n)
	}
	verdict := rig.Check(&s.ledger, &got, func(name string) bool { return allowed[name] })
	if !verdict.Complete() {
		s.t.Errorf("%v", verdict)
	}
	return verdict
}

func everySample(int) bool { return true }

// expectExactResume is expect for all products, where none may even have been sent twice.
func (s *supply) expectExactResume(slave *rig.Node) {
	s.t.Helper()
	s.expect(slave, everySample)
	if status := slave.Status(); status.Spool.Duplicates+status.Masters[0].Gaps > 0 {
		s.t.Errorf("the slave was sent %d repeats and %d gaps", status.Spool.Duplicates, status.Masters[0].Gaps)
	}
}

// eachSample reads a node's spool to its end.
func eachSample(t *testing.T, n *rig.Node, from client.Start, each func(*client.Sample)) {
	t.Helper()
	ctx, done := context.WithTimeout(t.Context(), need.Patience)
	defer done()
	request := client.Request{From: from, OnHeartbeat: func(h wire.Heartbeat) {
		if h.CaughtUp {
			done()
		}
	}}
	for sample, err := range client.Local(n.StateDir).Subscribe(request).Samples(ctx) {
		if !errors.Is(err, context.Canceled) {
			rig.Must(t, err)
			each(sample)
		}
	}
}

func TestTwentyThousandProductsThroughCutsAndKills(t *testing.T) {
	const rounds, each = 20, 1000
	master := newSupply(t).start()
	link, cuts := rig.NewProxy(t, master.Address()), rand.New(rand.NewPCG(1, 1))
	link.Sabotage(func(n int) rig.Plan {
		if n%5 == 4 {
			return rig.Plan{Harm: rig.Cut, Direction: rig.Up, At: cuts.Int64N(400)}
		}
		return rig.Plan{Harm: rig.Cut, Direction: rig.Down, At: cuts.Int64N(500_000)}
	})
	withFiles := rig.Scale(false, true) // writing them takes most of the time
	slave := master.slave(link.Address(), "slave", fmt.Sprint("spool_files=", withFiles), "retry_delay_ms=2")

	random := rand.New(rand.NewPCG(2, 2))
	for round := range rounds {
		for range each {
			master.prepare(40 + random.IntN([]int{2000, 100_000}[random.IntN(200)/199]))
		}
		victim, moment := []*rig.Node{master.Node, slave}[round%2], round*each+random.IntN(each)
		// An error is the master's death, and what it cut off is sent again.
		_ = master.publish(func(n int) {
			if n%50 == 0 {
				time.Sleep(time.Millisecond) // so that the slave is at work too
			}
			if n == moment {
				victim.Kill()
			}
		})
		victim.Start()
		rig.Must(t, master.publish(func(int) {}))
		slave.WaitSeq(uint64(round*each + each/2))
	}
	t.Logf("%d kills, %d connections: %v", rounds, link.Connections(), master.expect(slave, everySample))
	if stored := master.Status().Spool.LastSeq; stored != rounds*each {
		t.Errorf("the master has %d products", stored)
	}
	if withFiles && !maps.Equal(slave.WaitFiles(rounds*each), spoolSums(master.products...)) {
		t.Error("the slave's files are not the products")
	}
}

func TestThreeSlavesGetExactlyWhatTheirRulesAllow(t *testing.T) {
	t.Parallel()
	master := newSupply(t)
	master.WriteConfig("netfilter.conf", `
[large-from-a]
clients = 127.0.0.2
rule = deny size<500
rule = allow station=^kaaa

[b-and-c]
clients = 127.0.0.3, 127.0.0.9
rule = allow station=^KBBB
rule = allow id="KCCC 0000\d\d"

[everyone-else]
clients = 127.0.0.0/8
rule = deny body="KAAA \d+[05]\r"
rule = allow wmoid=^ntxx
`)
	master.Start()
	large := func(n int) bool { return n/30%2 == 1 }
	wanted := map[string]func(int) bool{
		"127.0.0.2": func(n int) bool { return n%3 == 0 && large(n) },
		"127.0.0.3": func(n int) bool { return n%3 == 1 || n%3 == 2 && n < 100 },
		"127.0.0.4": func(n int) bool { return n%15 != 0 },
	}
	slaves := map[string]*rig.Node{}
	send := func() {
		for range 5 {
			master.send(30, 100)
			master.send(30, 1000)
		}
	}
	send()
	for address := range wanted {
		slaves[address] = master.slave(linkFrom(t, address, master.Address()), address)
	}
	master.WaitClients(3)
	send()
	for address, slave := range slaves {
		t.Logf("%s: %v", address, master.expect(slave, wanted[address]))
	}
}

func TestALinkThatFailsAtEachByteOfTheHandshake(t *testing.T) {
	t.Parallel()
	master := newSupply(t).start()
	master.send(10, 1000)
	// Each reaches past the hellos, the request and its answer, to an ack or a product.
	handshake := [...]int64{rig.Up: 220, rig.Down: 240}
	var plans []rig.Plan
	for direction, length := range handshake {
		for at := range length {
			for _, harm := range []rig.Harm{rig.Cut, rig.FlipBit} {
				plans = append(plans, rig.Plan{Harm: harm, Direction: rig.Direction(direction), At: at})
			}
		}
	}
	t.Logf("%d faults", len(plans))
	link := rig.NewProxy(t, master.Address())
	link.Sabotage(func(n int) rig.Plan { return append(plans, rig.Plan{})[min(n, len(plans))] })
	slave := master.slave(link.Address(), "slave", "retry_delay_ms=1")
	rig.Eventually(t, "the slave to redial after each fault", func() bool { return link.Connections() > len(plans) })
	master.send(10, 1000)
	master.expectExactResume(slave)
	if log := slave.Log(); !strings.Contains(log, "EOF") || strings.Contains(log, "admitted") {
		t.Errorf("the log does not give the true cause:\n%s", log)
	}
	if clients := master.WaitClients(1).Server.Clients; len(clients) != 1 {
		t.Errorf("one slave has left %d queues", len(clients))
	}
}

func TestAFlippedBitOnTheWireIsSentAgain(t *testing.T) {
	t.Parallel()
	for _, spoolType := range []int{1, 2} {
		const flips = 30
		master := newSupply(t, fmt.Sprint("feature(spooltype)=", spoolType)).start()
		master.send(600, 100) // where half of the bytes are heads
		master.send(2, 2<<20)
		link := rig.NewProxy(t, master.Address())
		link.Sabotage(func(n int) rig.Plan {
			if n >= flips {
				return rig.Plan{}
			}
			return rig.Plan{Harm: rig.FlipBit, Direction: rig.Down, At: int64(5000 + 97*n)}
		})
		slave := master.slave(link.Address(), "slave")
		master.expectExactResume(slave)
		if damaged := master.Status().Spool.Damaged; damaged > 0 || link.Connections() <= flips {
			t.Errorf("after %d connections the master blames %d of its own products", link.Connections(), damaged)
		}
		slave.WaitLog("failed its checksum")
	}
}
