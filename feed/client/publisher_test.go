package client_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/inprocess"
	"example.com/nbspd/internal/rig"
)

func TestEachOfManyGoroutinesGetsItsOwnResults(t *testing.T) {
	const writers, each = 8, 100
	node := inprocess.Master(t)
	publisher, err := node.Local().Publisher(patient(t))
	rig.Must(t, err)
	names := map[uint64]string{}
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for n := range each {
				p := rig.Sample(w*each+n, []int{50, 5000, 50_000}[n%3])
				if err := publisher.Publish(&p, func(r feed.Result) { names[r.Seq] = p.Name }); err != nil {
					t.Error(err)
				}
				clear(p.Body) // which the caller may reuse at once
			}
		})
	}
	running.Wait()
	if rig.Must(t, publisher.Close()); len(names) != writers*each {
		t.Fatalf("%d were acknowledged", len(names))
	}
	for sample, err := range node.Local().Subscribe(client.Request{From: client.Oldest()}).Samples(patient(t)) {
		if rig.Must(t, err); feed.New(sample.Body, "").Name != names[sample.Position.Seq] {
			t.Fatalf("product %d is not %s", sample.Position.Seq, names[sample.Position.Seq])
		}
		if sample.Position.Seq == writers*each {
			break
		}
	}
}

func TestPublishingAgainAfterACutStoresEachOnce(t *testing.T) {
	node := inprocess.Master(t, "server_publishers=127.0.0.1")
	link := rig.NewProxy(t, node.Address)
	link.Sabotage(func(n int) rig.Plan {
		if n >= 6 {
			return rig.Plan{}
		}
		return rig.Plan{Harm: []rig.Harm{rig.Cut, rig.FlipBit}[n%2], Direction: rig.Up, At: 30_000}
	})
	const count = 1000
	var left []feed.Product
	for range count {
		left = append(left, keyed("k", strings.Repeat("the same ", 20)))
	}
	for len(left) > 0 {
		publisher, err := client.New(link.Address()).Publisher(patient(t))
		rig.Must(t, err)
		acknowledged := 0
		for i := 0; i < len(left) && err == nil; i++ {
			err = publisher.Publish(&left[i], func(feed.Result) { acknowledged++ })
		}
		err = errors.Join(err, publisher.Close())
		if left = left[acknowledged:]; (err == nil) != (len(left) == 0) {
			t.Fatalf("%d are not acknowledged, and the error is %v", len(left), err)
		}
	}
	if status, err := node.Status(); err != nil || status.Spool.Stored != count || link.Connections() != 7 {
		t.Errorf("%d stored over %d connections: %v", status.Spool.Stored, link.Connections(), err)
	}
}

func TestARefusalCostsOnlyItsProduct(t *testing.T) {
	node := inprocess.Master(t, "max_product_size=100kB", "feature(spooltype)=2", "spool_memory_size=1MB", "spool_retain_mode=drop_new")
	publisher, err := node.Local().Publisher(patient(t))
	rig.Must(t, err)
	largest := feed.Product{Key: "k", Body: make([]byte, publisher.MaxProductSize())}
	for outcome, p := range map[feed.Outcome]feed.Product{feed.TooLarge: {Key: "k", Body: append(largest.Body, 0)}, feed.Invalid: {}} {
		if err := publisher.Publish(&p, nil); !errors.Is(err, client.Refusal(outcome)) {
			t.Errorf("got %v, want %v", err, outcome)
		}
	}
	rig.Must(t, errors.Join(publisher.Publish(&largest, nil), publisher.Flush()))
	for range 20 {
		rig.Must(t, publisher.Publish(&largest, nil))
	}
	if err := publisher.Flush(); !errors.Is(err, client.Refusal(feed.Full)) {
		t.Errorf("twice the spool's size gave %v", err)
	}
	rig.Must(t, publisher.Close())
}

func TestTheContextFreesAStuckPublisher(t *testing.T) {
	node := inprocess.Master(t, "server_publishers=127.0.0.1")
	link := rig.NewProxy(t, node.Address)
	ctx, cancel := context.WithCancel(patient(t))
	publisher, err := client.New(link.Address()).Publisher(ctx)
	rig.Must(t, err)
	link.Stall(rig.Up)
	go cancel()
	for err == nil {
		err = publisher.Publish(&feed.Product{Key: "k", Body: make([]byte, 8<<20)}, nil)
	}
	if _ = publisher.Close(); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
