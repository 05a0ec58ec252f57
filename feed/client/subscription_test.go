package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/inprocess"
	"example.com/nbspd/internal/rig"
)

// catchUp returns "key=body" for each sample, and the reason for each gap, until there is no more.
func catchUp(t *testing.T, c *client.Client, request client.Request) (got []string, _ feed.Position) {
	t.Helper()
	ctx, done := context.WithCancel(patient(t))
	defer done()
	request.OnHeartbeat = func(h wire.Heartbeat) {
		if h.CaughtUp {
			done()
		}
	}
	subscription := c.Subscribe(request)
	for sample, err := range subscription.Samples(ctx) {
		if gap, ok := errors.AsType[feed.Gap](err); ok {
			got = append(got, string(gap.Reason))
		} else if err == nil {
			got = append(got, sample.Key+"="+string(sample.Body))
		} else if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	return got, subscription.Position()
}

func TestRequests(t *testing.T) {
	node := inprocess.Master(t)
	c := client.New(node.Address)
	publish(t, node, keyed("a", "1"), keyed("b", "2"))
	_, middle := catchUp(t, c, client.Request{})
	between := time.Now()
	publish(t, node, keyed("a", "3"), keyed("c", "44"))

	for name, test := range map[string]struct {
		client.Request
		want string
	}{
		"now":           {client.Request{}, "[]"},
		"oldest":        {client.Request{From: client.Oldest()}, "[a=1 b=2 a=3 c=44]"},
		"latest":        {client.Request{From: client.Latest()}, "[b=2 a=3 c=44]"},
		"a position":    {client.Request{From: client.After(middle)}, "[a=3 c=44]"},
		"another spool": {client.Request{From: client.After(feed.Position{Spool: 1, Epoch: 1, Seq: 99})}, "[break a=1 b=2 a=3 c=44]"},
		"a time":        {client.Request{From: client.Since(between)}, "[a=3 c=44]"},
		"the year 1":    {client.Request{From: client.Since(time.Time{})}, "[a=1 b=2 a=3 c=44]"},
		"the year 9999": {client.Request{From: client.Since(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))}, "[]"},
		"an age":        {client.Request{From: client.Ago(time.Hour)}, "[a=1 b=2 a=3 c=44]"},
		"keys":          {client.Request{From: client.Oldest(), Keys: []string{"a", "C"}}, "[a=1 a=3]"},
		"terms":         {client.Request{From: client.Latest(), Match: "key!=b size<2"}, "[a=3]"},
		"no bodies":     {client.Request{From: client.Latest(), NoBodies: true}, "[b= a= c=]"},
		"compressed":    {client.Request{From: client.Latest(), Compress: true}, "[b=2 a=3 c=44]"},
	} {
		if got, end := catchUp(t, c, test.Request); fmt.Sprint(got) != test.want || end.Seq != 4 {
			t.Errorf("%s: got %v up to %v, want %s", name, got, end, test.want)
		}
	}
}

func TestAQueueRemembersThePosition(t *testing.T) {
	node := inprocess.Master(t)
	c, request := client.New(node.Address), client.Request{Queue: "mine"}
	catchUp(t, c, request)
	for _, value := range []string{"1", "2"} {
		publish(t, node, keyed("k", value))
		got, end := catchUp(t, c, request)
		if fmt.Sprint(got) != "[k="+value+"]" {
			t.Errorf("got %v, want only %s", got, value)
		}
		rig.Eventually(t, "the last acknowledgement", func() bool {
			status, err := node.Status()
			return err == nil && len(status.Server.Clients) == 1 && status.Server.Clients[0].Seq == end.Seq
		})
	}
}

func TestCutsAndFlippedBitsGoUnseen(t *testing.T) {
	const count = 1000
	node := inprocess.Master(t)
	var sent rig.Ledger
	var products []feed.Product
	for n := range count {
		p := rig.Sample(n, 100+n)
		products = append(products, p)
		sent.Offer(p.Name, p.Body)
		sent.Acknowledge(p.Name, 0)
	}
	publish(t, node, products...)

	for _, compress := range []bool{false, true} {
		link, random := rig.NewProxy(t, node.Address), rand.New(rand.NewPCG(1, 2))
		link.Sabotage(func(n int) rig.Plan {
			if n >= 20 {
				return rig.Plan{}
			}
			return rig.Plan{Harm: []rig.Harm{rig.Cut, rig.FlipBit}[n%2], Direction: rig.Down, At: 140_000 + random.Int64N(5000)}
		})
		var got rig.Record
		var session *client.Session
		for sample, err := range client.New(link.Address()).Subscribe(client.Request{From: client.Oldest(), Compress: compress}).Samples(patient(t)) {
			rig.Must(t, err)
			if got.Product(sample.Name, sample.Body); sample.Position.Seq == count {
				session = sample.Session
				break
			}
		}
		if verdict := rig.Check(&sent, &got, nil); !verdict.Complete() {
			t.Errorf("compressed %v: %v", compress, verdict)
		}
		if session.Number < 4 || session.Number != link.Connections() || session.Remote.String() != link.Address() || session.Node == "" {
			t.Errorf("the last of %d connections is %+v", link.Connections(), session)
		}
	}
}

func TestAGapIsExactAndTheSamplesGoOn(t *testing.T) {
	const count = 400
	node := inprocess.Master(t, "feature(spooltype)=2", "spool_memory_size=1MB")
	_, start := catchUp(t, node.Local(), client.Request{})
	for n := range count / 10 {
		publish(t, node, slices.Repeat([]feed.Product{{Key: strconv.Itoa(n), Body: make([]byte, 10_000)}}, 10)...)
	}
	next := uint64(1)
	for sample, err := range node.Local().Subscribe(client.Request{From: client.After(start)}).Samples(patient(t)) {
		gap, isGap := errors.AsType[feed.Gap](err)
		switch {
		case isGap && gap.Reason == feed.GapEvicted && gap.First == next:
			next = gap.Last + 1
		case err == nil && sample.Position.Seq == next && next > 1:
			next++
		default:
			t.Fatalf("in place of product %d: %+v, %v", next, sample, err)
		}
		if next > count {
			break
		}
	}
}

// Each key counts up, so a reader sees at once if it has missed a value or got one twice.
func TestLatestJoinsTheLiveStreamWithoutAGap(t *testing.T) {
	const keys = 50
	node := inprocess.Master(t)
	ctx, stop := context.WithCancel(patient(t))
	publisher, err := node.Local().Publisher(ctx)
	rig.Must(t, err)
	var writer sync.WaitGroup
	writer.Go(func() {
		defer func() { _ = publisher.Close() }()
		for n := 0; ; n++ {
			p := keyed(strconv.Itoa(n%keys), strconv.Itoa(n/keys))
			if publisher.Publish(&p, nil) != nil || n%333 == 0 && publisher.Flush() != nil {
				return
			}
		}
	})
	defer writer.Wait()
	defer stop()

	for range 10 {
		last, seen := map[string]int{}, 0
		for sample, err := range node.Local().Subscribe(client.Request{From: client.Latest()}).Samples(ctx) {
			rig.Must(t, err)
			value, _ := strconv.Atoi(string(sample.Body))
			if before, ok := last[sample.Key]; ok && (value != before+1 || len(last) != keys) {
				t.Fatalf("key %s went from %d to %d, with %d keys known", sample.Key, before, value, len(last))
			}
			if last[sample.Key], seen = value, seen+1; seen == 10*keys {
				break
			}
		}
	}
}

func TestWhatEndsASubscription(t *testing.T) {
	node := inprocess.Master(t, "server_deny=127.0.0.1")
	dead := rig.NewProxy(t, node.Address)
	dead.Refuse()
	end := func(ctx context.Context, c *client.Client, request client.Request) (last error) {
		for _, last = range c.Subscribe(request).Samples(ctx) {
			if last == nil {
				t.Error("a sample came from an empty node")
			}
		}
		return last
	}
	for code, err := range map[wire.Code]error{
		wire.CodeInvalid: end(patient(t), node.Local(), client.Request{Match: "colour=red"}),
		wire.CodeDenied:  end(patient(t), client.New(node.Address), client.Request{}),
	} {
		if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != code {
			t.Errorf("got %v, want the code %s", err, code)
		}
	}

	enough, attempts := errors.New("enough"), 0
	err := end(patient(t), client.New(dead.Address()), client.Request{OnDisconnect: func(error) error {
		if attempts++; attempts == 3 {
			return enough
		}
		return nil
	}})
	if !errors.Is(err, enough) {
		t.Errorf("after %d attempts: %v", attempts, err)
	}

	mute := rig.NewProxy(t, node.Address)
	mute.Swallow(rig.Up)
	for _, c := range []*client.Client{node.Local(), client.New(dead.Address()), client.New(mute.Address())} {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 50*time.Millisecond, enough)
		if err := end(ctx, c, client.Request{}); !errors.Is(err, enough) {
			t.Errorf("%s: the end of the context gave %v", c, err)
		}
		cancel()
	}
}
