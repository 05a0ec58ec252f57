package e2e

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// These benchmarks give the figures of docs/scaling.md. All nodes share the
// machine, so each also reports what carries over to separate ones: a role's
// processor time, in cores for each Gbit/s.
const (
	topologySlaves   = 8
	topologyProducts = 5000
)

// A topology is the processes between a feed and its slaves.
type topology struct {
	masters, slaves []*rig.Node
	// middle are the relays, or the NATS servers.
	middle []*rig.Process
}

// addSlaves starts slaves that keep their products in memory, as they would
// otherwise measure the one disk that they share.
func (top *topology) addSlaves(b *testing.B, count int, masters ...string) {
	for range count {
		slave := rig.NewSlave(b, rig.Eager...).Set("feature(spooltype)=2", "spool_memory_size=64MB")
		slave.Masters = masters
		slave.Start().WaitStatus("the slave to connect", func(s report.Node) bool {
			return len(s.Masters) == len(masters) && s.Masters[0].State == report.Connected && s.Masters[len(masters)-1].State == report.Connected
		})
		top.slaves = append(top.slaves, slave)
	}
}

func (top *topology) addMaster(b *testing.B) string {
	master := rig.Master(b, "spool_files=0")
	top.masters = append(top.masters, master)
	return master.Address()
}

// BenchmarkScalingTopology feeds every master the same products, as fast as it
// takes them, and times their way to the last slave.
func BenchmarkScalingTopology(b *testing.B) {
	products := syntheticProducts(1, backlogSize, topologyProducts)
	measure := func(name string, build func(*testing.B, *topology)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var top topology
				build(b, &top)
				top.measure(b, products)
			}
		})
	}
	measure("master", func(b *testing.B, top *topology) { top.addSlaves(b, topologySlaves, top.addMaster(b)) })
	measure("pair", func(b *testing.B, top *topology) {
		top.addSlaves(b, topologySlaves, top.addMaster(b), top.addMaster(b))
	})
	measure("tree", func(b *testing.B, top *topology) {
		root := top.addMaster(b)
		for range 2 {
			relay := rig.Slave(b, root, "feature(nbs1server)=1", "spool_files=0")
			top.middle = append(top.middle, relay.Process)
			top.addSlaves(b, topologySlaves/2, relay.Address())
		}
	})
	measure("cluster", func(b *testing.B, top *topology) {
		cluster := newNATSCluster(b)
		cluster.start()
		top.middle = cluster.processes()
		for range 2 {
			master, _ := forwardingMaster(b, "nats = "+cluster.url())
			top.masters = append(top.masters, master.Start())
		}
		top.addSlaves(b, topologySlaves, cluster.url())
	})
}

func (top *topology) measure(b *testing.B, products []feed.Product) {
	start := time.Now()
	var feeders errgroup.Group
	for _, master := range top.masters {
		feeders.Go(func() error { return fillMaster(b, master, products) })
	}
	rig.Must(b, feeders.Wait())
	for _, slave := range top.slaves {
		awaitCount(b, slave, storedCount, len(products))
	}
	took := time.Since(start).Seconds()

	gigabits := float64(len(products)) * backlogSize * 8 / 1e9
	b.ReportMetric(1000*gigabits/took, "feed-Mbit/s")
	b.ReportMetric(gigabits*topologySlaves/took, "delivered-Gbit/s")
	reportCores(b, "slave", gigabits, processesOf(top.slaves)...)
	reportCores(b, "middle", gigabits, top.middle...)
	reportCores(b, "master", gigabits, processesOf(top.masters)...)
}

func processesOf(nodes []*rig.Node) (processes []*rig.Process) {
	for _, n := range nodes {
		processes = append(processes, n.Process)
	}
	return processes
}

// reportCores stops the processes, and reports the mean of their processor time.
func reportCores(b *testing.B, role string, gigabits float64, processes ...*rig.Process) {
	var used time.Duration
	for _, p := range processes {
		p.Stop()
		used += p.Wait().UserTime() + p.Wait().SystemTime()
	}
	if len(processes) > 0 {
		b.ReportMetric(used.Seconds()/float64(len(processes))/gigabits, role+"-cores/Gbit/s")
	}
}

// BenchmarkScalingCrowd finds what a node spends on each client that keeps up,
// and so gets every product in a write of its own.
func BenchmarkScalingCrowd(b *testing.B) {
	for _, c := range []crowd{{50, 100, false}, {50, 100, true}, {1000, 5, false}} {
		b.Run(fmt.Sprintf("clients=%d,rate=%d,tls=%t", c.clients, c.rate, c.tls), func(b *testing.B) {
			for b.Loop() {
				c.measure(b)
			}
		})
	}
}

// A crowd is the clients of one master, in this process.
type crowd struct {
	clients int
	rate    int // products a second; 100 are the broadcast's 80 Mbit/s
	tls     bool
}

func (c crowd) measure(b *testing.B) {
	const seconds = 10
	products := syntheticProducts(2, backlogSize, c.rate*seconds)
	master, trust := c.startMaster(b)
	idle := master.Usage().Resident

	var (
		clients   errgroup.Group
		connected atomic.Int64
	)
	for i := range c.clients {
		clients.Go(func() error {
			node := client.New(master.Address())
			node.TLS = trust
			request := client.Request{Queue: fmt.Sprint("crowd-", i), From: client.Oldest(), OnDisconnect: func(err error) error { return err }}
			first, left := true, len(products)
			request.OnHeartbeat = func(wire.Heartbeat) {
				if first {
					connected.Add(1)
				}
				first = false
			}
			for _, err := range node.Subscribe(request).Samples(b.Context()) {
				if left--; err != nil || left == 0 {
					return err
				}
			}
			return nil
		})
	}
	rig.Eventually(b, "the clients to connect", func() bool { return connected.Load() == int64(c.clients) })

	publisher, err := client.Local(master.StateDir).Publisher(b.Context())
	rig.Must(b, err)
	start, pace := time.Now(), rate.NewLimiter(rate.Limit(c.rate), 1)
	for i := range products {
		rig.Must(b, pace.Wait(b.Context()))
		rig.Must(b, publisher.Publish(&products[i], nil))
	}
	rig.Must(b, publisher.Close())
	rig.Must(b, clients.Wait())

	gigabits := float64(len(products)*c.clients) * backlogSize * 8 / 1e9
	b.ReportMetric(gigabits/time.Since(start).Seconds(), "delivered-Gbit/s")
	b.ReportMetric(float64(master.Usage().PeakResident-idle)/1e3/float64(c.clients), "kB/client")
	reportCores(b, "master", gigabits, master.Process)
}

func (c crowd) startMaster(b *testing.B) (*rig.Node, *tls.Config) {
	master := rig.NewMaster(b, "spool_files=0")
	if !c.tls {
		return master.Start(), nil
	}
	ca, pair := serviceCertificate(b)
	trust, err := peers.LoadCredentials(conf.TLS{CA: ca})
	rig.Must(b, err)
	return master.Set("tls_cert="+pair.Cert, "tls_key="+pair.Key).Start(), trust.Client
}
