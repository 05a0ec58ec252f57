package e2e

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// These tests run at full size, and judge speed, only with NBSP_SOAK set.

// An arrivals follows what a node stores, and how long each product took to get there.
type arrivals struct {
	record rig.Record

	mu     sync.Mutex
	delays []time.Duration
}

func watchArrivals(t *testing.T, n *rig.Node, match string) *arrivals {
	a := new(arrivals)
	samples := client.Local(n.StateDir).Subscribe(client.Request{From: client.Oldest(), Match: match})
	var wg sync.WaitGroup
	wg.Go(func() {
		for sample, err := range samples.Samples(t.Context()) {
			if err != nil {
				if !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
				return
			}
			a.record.Product(sample.Name, sample.Body)
			a.mu.Lock()
			a.delays = append(a.delays, time.Since(sample.Time))
			a.mu.Unlock()
		}
	})
	t.Cleanup(wg.Wait)
	return a
}

// since returns the delays of the products from number n on.
func (a *arrivals) since(n int) []time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.delays[min(n, len(a.delays)):]
}

func (a *arrivals) count() int { return len(a.since(0)) }

// publishSteadily feeds a node at a rate until stop is called, which returns the count of products.
func publishSteadily(t *testing.T, n *rig.Node, ledger *rig.Ledger, megabits float64) (stop func() int) {
	const size = 50_000
	publisher, err := client.Local(n.StateDir).Publisher(t.Context())
	rig.Must(t, err)
	every := time.Duration(8 * size / megabits * float64(time.Microsecond))
	ctx, cancel := context.WithCancel(t.Context())
	count := 0
	var wg sync.WaitGroup
	wg.Go(func() {
		for due := time.Now(); ctx.Err() == nil; due, count = due.Add(every), count+1 {
			time.Sleep(time.Until(due))
			p := rig.Sample(count, size)
			p.Time = due // so that a publisher that falls behind counts as delay too
			ledger.Offer(p.Name, p.Body)
			if publisher.Publish(&p, func(r feed.Result) { ledger.Acknowledge(p.Name, r.Seq) }) != nil {
				return // Close has the cause
			}
		}
	})
	t.Cleanup(wg.Wait)
	return func() int {
		cancel()
		wg.Wait()
		rig.Must(t, publisher.Close())
		return count
	}
}

func TestLongLinkKeepsUpAndOutlivesAPartition(t *testing.T) {
	t.Parallel()
	full := rig.Scale(false, true)
	megabits, steady := rig.Scale(8.0, 80), rig.Scale(time.Second, 30*time.Second)
	// The short run's timeouts expire within its partition, as the defaults do within a minute.
	partition := rig.Scale(3*time.Second, time.Minute)
	impatient := rig.Scale([]string{
		"slave_read_timeout_secs=1", "slave_read_timeout_retry=1", "client_write_timeout_ms=600",
		"client_reconnect_wait_sleep_retry=0", "connect_failure_threshold=infinity",
	}, nil)
	link := newLongLink(t, 200*time.Millisecond, 200)
	master := masterOn(t, link.far, impatient...)
	slave := slaveOn(t, link.near, master.Address(), impatient...)
	waitMasters(slave, report.Connected)
	var ledger rig.Ledger
	got := watchArrivals(t, slave, "")
	stop := publishSteadily(t, master, &ledger, megabits)

	time.Sleep(steady / 3) // TCP opens its window
	warm := got.count()
	time.Sleep(steady)
	delays := slices.Sorted(slices.Values(got.since(warm)))
	if full {
		median, worst := delays[len(delays)/2], delays[len(delays)-1]
		t.Logf("%d products in %v at %v Mbit/s: delay %v in the median, %v at worst", len(delays), steady, megabits, median, worst)
		if worst > 2*time.Second {
			t.Error("the slave does not keep up")
		}
	}

	link.partitioned.Store(true)
	time.Sleep(partition)
	slave.WaitStatus("the slave to notice", func(s report.Node) bool { return s.Masters[0].State != report.Connected })
	link.partitioned.Store(false)
	healed, before := time.Now(), got.count()
	rig.Eventually(t, "products after the partition", func() bool { return got.count() > before })
	t.Logf("products came again %v after a partition of %v", time.Since(healed), partition)
	if full {
		if !need.Within(8*time.Minute, func() bool { return got.since(got.count() - 1)[0] < time.Second }) {
			t.Error("the slave does not catch up while the feed goes on")
		}
		t.Logf("caught up with the live feed after %v", time.Since(healed))
	}
	sent := stop()
	rig.Eventually(t, "the last product", func() bool { return got.count() >= sent })
	verdict := rig.Check(&ledger, &got.record, nil)
	if t.Log(verdict); !verdict.Complete() {
		t.Fail()
	}
}

func TestExpressOnAThinLink(t *testing.T) {
	t.Parallel()
	const size = 1_000_000
	backlog, warnings := rig.Scale(100, 1000), rig.Scale(2, 20)
	link := newLongLink(t, 200*time.Millisecond, 10)
	master := masterOn(t, link.far, "spool_files=0")
	queueSamples(t, master, backlog, size)
	slave := slaveOn(t, link.near, master.Address(), "slave_express=awips=^tor")
	got := watchArrivals(t, slave, "awips=^tor")
	slave.WaitSeq(1) // the link is full

	for i := range warnings {
		master.Insert(numberedBulletin("TORBOX", i, 2000))
		rig.Eventually(t, "the warning", func() bool { return got.count() > i })
		time.Sleep(rig.Scale(0, 1300*time.Millisecond))
	}
	queued := master.Status().Server.Clients[0].Backlog.Bytes
	delays := slices.Sorted(slices.Values(got.since(0)))
	median, worst := delays[warnings/2], delays[warnings-1]
	t.Logf("%d warnings took %v in the median and %v at worst, with %d MB still queued", warnings, median, worst, queued/1e6)
	if queued < size || rig.Scale(false, worst > time.Second) {
		t.Errorf("the warnings did not overtake in time: %v", got.since(0))
	}
}
