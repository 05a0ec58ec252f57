package e2e

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// These benchmarks time a node that works off a backlog, and then the server's
// own client with the same products. At this size, 1,000 products a second are
// 800 Mbit/s: ten times the broadcast.
const (
	backlogCount    = 10_000
	backlogSize     = 100_000
	backlogGigabits = backlogCount * backlogSize * 8 / 1e9
)

// backlogged returns a stopped master whose action has products waiting, because
// its server has not been started.
func backlogged(b *testing.B, action string, products []feed.Product) *rig.Node {
	master, _ := forwardingMaster(b, action)
	rig.Must(b, fillMaster(b, master.Start(), products))
	master.Stop()
	return master
}

// awaitCount returns a node's state as soon as a counter has reached count.
// Unlike WaitStatus it starts no programs, which would weigh on the figures,
// and it waits for as long as the counter moves.
func awaitCount(b *testing.B, n *rig.Node, counter func(report.Node) uint64, count int) report.Node {
	var s report.Node
	for last, moved := uint64(0), time.Now(); time.Since(moved) < need.Patience; time.Sleep(20 * time.Millisecond) {
		answer, err := client.Local(n.StateDir).Command(b.Context(), wire.CommandStatus)
		rig.Must(b, err)
		rig.Must(b, json.Unmarshal(answer, &s))
		if now := counter(s); now >= uint64(count) {
			return s
		} else if now > last {
			last, moved = now, time.Now()
		}
	}
	b.Fatalf("%s has stopped short of %d products: %+v", n.Program, count, s)
	return s
}

// rateOf returns how fast a node's counter goes from its first move to backlogCount.
func rateOf(b *testing.B, n *rig.Node, counter func(report.Node) uint64) float64 {
	first, last := awaitCount(b, n, counter, 1), awaitCount(b, n, counter, backlogCount)
	return float64(counter(last)-counter(first)) / last.Now.Sub(first.Now).Seconds()
}

func storedCount(s report.Node) uint64 { return s.Spool.Stored }

func forwardedCount(s report.Node) uint64 { return s.Sinks[0].Done }

func reportRates(b *testing.B, name string, ours float64, ownClient func()) {
	start := time.Now()
	ownClient()
	theirs := backlogCount / time.Since(start).Seconds()
	b.ReportMetric(ours, name+"-products/s")
	b.ReportMetric(ours*backlogSize*8/1e6, name+"-Mbit/s")
	b.ReportMetric(theirs, name+"-own-client/s")
	b.ReportMetric(100*ours/theirs, name+"-%-of-own-client")
}

func BenchmarkRepositoryMongo(b *testing.B) {
	products := syntheticProducts(1, backlogSize, backlogCount)
	for b.Loop() {
		mongod := newMongod(b)
		uri := "mongodb://" + mongod.address + "/wx?w=majority&journal=true"
		master := backlogged(b, "mongodb = "+uri, products)
		mongod.start()
		ours := rateOf(b, master.Start(), forwardedCount)
		reportCores(b, "store-node", backlogGigabits, master.Process)
		reportCores(b, "store-server", backlogGigabits, mongod.Process)

		// A new server, so that neither run pays for the other's checkpoint.
		mongod = newMongod(b)
		mongod.start()
		collection := openMongo(b, "mongodb://"+mongod.address+"/wx?w=majority&journal=true").Collection("own")
		_, err := collection.Indexes().CreateOne(b.Context(), mongo.IndexModel{Keys: bson.D{{Key: "key", Value: 1}, {Key: "time", Value: 1}}})
		rig.Must(b, err)
		reportRates(b, "store", ours, func() {
			for batch := range slices.Chunk(products, 80) {
				var documents []bson.M
				for _, p := range batch {
					documents = append(documents, bson.M{"_id": p.ID.String(), "key": p.Key, "time": time.Now(), "body": p.Body})
				}
				_, err := collection.InsertMany(b.Context(), documents, options.InsertMany().SetOrdered(false))
				rig.Must(b, err)
			}
		})
	}
}

func BenchmarkRepositoryNATS(b *testing.B) {
	products := syntheticProducts(1, backlogSize, backlogCount)
	for b.Loop() {
		cluster := newNATSCluster(b)
		master := backlogged(b, "nats = "+cluster.url(), products)
		cluster.start()
		ours := rateOf(b, master.Start(), forwardedCount)
		reportCores(b, "publish-node", backlogGigabits, master.Process)
		reportCores(b, "publish-each-server", backlogGigabits, cluster.processes()...)

		cluster.start()
		js := openJetStream(b, cluster.url())
		stream := awaitStream(b, js, "NBSP")
		slave := natsSlave(b, cluster.url(), "spool_files=0", "slave_read_timeout_secs=10")
		received := rateOf(b, slave, storedCount)
		reportCores(b, "receive-node", backlogGigabits, slave.Process)
		reportRates(b, "receive", received, func() { consumeAll(b, stream) })

		rig.Must(b, js.DeleteStream(b.Context(), "NBSP"))
		_, err := js.CreateStream(b.Context(), stream.CachedInfo().Config)
		rig.Must(b, err)
		awaitStream(b, js, "NBSP")
		reportRates(b, "publish", ours, func() { publishAll(b, js, products) })
	}
}

// consumeAll reads a stream as fast as the library can, and stores nothing.
func consumeAll(b *testing.B, stream jetstream.Stream) {
	consumer, err := stream.OrderedConsumer(b.Context(), jetstream.OrderedConsumerConfig{})
	rig.Must(b, err)
	messages, err := consumer.Messages(jetstream.PullMaxBytes(16 << 20))
	rig.Must(b, err)
	defer messages.Stop()
	for range backlogCount {
		_, err := messages.Next()
		rig.Must(b, err)
	}
}

// publishAll keeps the pipe full, with no pause between batches.
func publishAll(b *testing.B, js jetstream.JetStream, products []feed.Product) {
	const window = 80
	acks := make([]jetstream.PubAckFuture, len(products))
	for i := range len(products) + window {
		if i >= window {
			select {
			case <-acks[i-window].Ok():
			case err := <-acks[i-window].Err():
				b.Fatal(err)
			}
		}
		if i < len(products) {
			var err error
			acks[i], err = js.PublishAsync("nbsp.own.client.bodies", products[i].Body, jetstream.WithMsgID(products[i].ID.String()))
			rig.Must(b, err)
		}
	}
}
