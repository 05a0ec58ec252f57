package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, node := context.Background(), client.New(address)
	for _, text := range []string{"FXUS61 KBOX 061800\nAFDBOX\n", "WFUS54 KLIX 061501\nTORLIX\n"} {
		_, err := node.Store(ctx, feed.New([]byte(text), ""))
		check(err)
	}

	for sample, err := range node.Subscribe(client.Request{Match: "awips=^TOR", From: client.Oldest()}).Samples(ctx) {
		check(err)
		fmt.Println(sample.Key, sample.Heading.Station, sample.Size)
		break
	}
	// Output: klix_wfus54-torlix KLIX 26
}

// A saved position lets a later run go on where this one stopped.
func ExampleAfter() {
	ctx, node := context.Background(), client.New(address)
	for _, text := range []string{"first", "second"} {
		_, err := node.Store(ctx, client.Keyed("diary", []byte(text)))
		check(err)
	}

	var saved feed.Position // its MarshalText suits a file
	for range 2 {
		diary := node.Subscribe(client.Request{Keys: []string{"diary"}, From: client.After(saved)})
		for sample, err := range diary.Samples(ctx) {
			if gap, ok := errors.AsType[feed.Gap](err); ok {
				log.Printf("lost %d products: %s", gap.Count(), gap.Reason)
				continue
			}
			check(err)
			fmt.Printf("%s %s\n", sample.Event, sample.Body)
			saved = diary.Position()
			break
		}
	}
	// Output:
	// add first
	// update second
}

func ExamplePublisher() {
	publisher, err := client.New(address).Publisher(context.Background())
	check(err)
	for _, text := range []string{"one", "two", "one"} {
		product := feed.New([]byte(text), text+".txt")
		check(publisher.Publish(&product, func(r feed.Result) { fmt.Println(text, r.Outcome) }))
	}
	check(publisher.Close())
	// Output:
	// one stored
	// two stored
	// one duplicate
}

func ExampleClient_Get() {
	ctx, node := context.Background(), client.New(address)
	_, err := node.Store(ctx, client.Keyed("notice", []byte("back at 12Z")))
	check(err)
	_, err = node.Store(ctx, client.Partial("notice", client.TagAppend, []byte(", or later")))
	check(err)

	value, err := node.Get(ctx, "notice")
	check(err)
	fmt.Printf("%s\n", value)
	// Output: back at 12Z, or later
}

func ExampleTopic() {
	type Gauge struct{ Metres float64 }
	rivers := client.NewTopic[string, Gauge]("rivers")
	rise := client.NewTag(rivers, "rise", func(g *Gauge, metres float64) { g.Metres += metres })

	ctx, node := context.Background(), client.New(address)
	store := func(sample feed.Product, err error) {
		check(err)
		_, err = node.Store(ctx, sample)
		check(err)
	}
	store(rivers.Set("ohio", Gauge{Metres: 4}))
	store(rise.Change("ohio", 0.5))
	store(rivers.Remove("ohio"), nil)

	for reading, err := range rivers.Read(ctx, node, client.Oldest()) {
		check(err)
		fmt.Println(reading.Key, reading.Sample.Event, reading.Value.Metres)
		if !reading.Exists {
			break
		}
	}
	// Output:
	// ohio add 4
	// ohio partialupdate 4.5
	// ohio remove 0
}
