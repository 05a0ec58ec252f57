//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"example.com/nbspd/internal/rig"
)

func natsServerPath() *exec.Cmd { return exec.Command("go", "tool", "-n", "nats-server") }

const streamName = "FEED"

// A natsServer is one JetStream server with a stream in files.
type natsServer struct {
	*rig.Process
	t             rig.T
	w             workload
	url, leafPort string
	js            jetstream.JetStream
	stream        jetstream.Stream
}

// natsWith returns NATS with that sync_interval: "always" to sync before it acknowledges.
func natsWith(syncInterval string) starter {
	return func(t rig.T, w workload) server {
		leafPort := rig.FreePort(t)
		n := startNATS(t, "hub", syncInterval, "listen: 127.0.0.1:"+leafPort, jetstream.StreamConfig{Subjects: []string{"feed"}})
		n.w, n.leafPort = w, leafPort
		return n
	}
}

// lazySync is NATS's default.
const lazySync = "2m"

func startNATS(t rig.T, domain, syncInterval, leafnodes string, stream jetstream.StreamConfig) *natsServer {
	dir, port := rig.TempDir(t), rig.FreePort(t)
	config := filepath.Join(dir, "nats.conf")
	rig.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
		listen: 127.0.0.1:%s
		max_payload: 64MB
		max_pending: 1GB
		write_deadline: 60s
		jetstream { store_dir: %q, domain: %q, sync_interval: %q, max_buffered_msgs: 1000000, max_buffered_size: 2GB }
		leafnodes { %s }`, port, dir, domain, syncInterval, leafnodes), 0o600))
	n := &natsServer{t: t, url: "127.0.0.1:" + port}
	n.Process = rig.Start(t, exec.Command(strings.TrimSpace(rig.Output(t, natsServerPath())), "-c", config))
	n.WaitLog("Server is ready")
	conn, err := nats.Connect(n.url)
	rig.Must(t, err)
	t.Cleanup(conn.Close)
	n.js, err = jetstream.New(conn, jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) {
		t.Errorf("publish to NATS: %v", err)
	}))
	rig.Must(t, err)
	stream.Name = streamName
	n.stream, err = n.js.CreateStream(t.Context(), stream)
	rig.Must(t, err)
	return n
}

// send gives each message an id, which turns on the duplicate check. It is a
// counter, so NATS is spared the hash.
func (n *natsServer) send(from, to int) {
	for i := from; i < to; i++ {
		_, err := n.js.PublishAsync("feed", n.w[i].Body, jetstream.WithMsgID(strconv.Itoa(i)), jetstream.WithStallWait(patience))
		rig.Must(n.t, err)
	}
}

func (n *natsServer) flush() {
	select {
	case <-n.js.PublishAsyncComplete():
	case <-time.After(patience):
		n.t.Fatalf("NATS did not acknowledge")
	}
}

// readers are ordered push consumers, which need no acknowledgements and no requests for more.
func (n *natsServer) readers(count int) (readers []reader) {
	read := func(ctx context.Context, got func([]byte) bool) error {
		conn, err := nats.Connect(n.url, nats.Timeout(patience))
		if err != nil {
			return err
		}
		defer conn.Close()
		js, err := conn.JetStream(nats.MaxWait(patience))
		if err != nil {
			return err
		}
		ctx, done := context.WithCancel(ctx)
		defer done()
		sub, err := js.Subscribe("", func(m *nats.Msg) {
			if ctx.Err() == nil && !got(m.Data) {
				done()
			}
		}, nats.OrderedConsumer(), nats.BindStream(streamName))
		if err != nil {
			return err
		}
		if err := sub.SetPendingLimits(-1, -1); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	for range count {
		readers = append(readers, read)
	}
	return readers
}

// slaves are leaf nodes that mirror the stream.
func (n *natsServer) slaves(count int) (has []func(int) bool) {
	for i := range count {
		leaf := startNATS(n.t, fmt.Sprint("leaf", i), lazySync, fmt.Sprintf(`remotes: [{url: "nats://127.0.0.1:%s", compression: off}]`, n.leafPort),
			jetstream.StreamConfig{Mirror: &jetstream.StreamSource{Name: streamName, Domain: "hub"}})
		has = append(has, func(count int) bool {
			info, err := leaf.stream.Info(n.t.Context())
			return err == nil && info.State.Msgs >= uint64(count) // a busy server answers late
		})
	}
	return has
}
