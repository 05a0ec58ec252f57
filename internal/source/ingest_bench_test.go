package source

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/synthetic"
	"example.com/nbspd/spool"
)

func benchCheck(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// benchRun runs a part of a node until the benchmark ends.
func benchRun(b *testing.B, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	b.Cleanup(func() {
		cancel()
		benchCheck(b, <-done)
	})
}

func benchSpool(b *testing.B) *spool.Spool {
	sp, err := spool.Open(spool.Options{Dir: b.TempDir(), Settings: conf.Default(conf.Nbspd).Spool, Log: hclog.NewNullLogger()})
	benchCheck(b, err)
	b.Cleanup(func() { benchCheck(b, sp.Close()) })
	benchRun(b, sp.Run)
	return sp
}

// BenchmarkBroadcast sends 160 kB products over loopback to a disk spool, as
// fast as one goroutine can, and reports the share that was stored.
func BenchmarkBroadcast(b *testing.B) {
	sp := benchSpool(b)
	settings := conf.Broadcast{Channels: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}}
	receiver := NewBroadcast(hclog.NewNullLogger(), settings, Intake{}, sp)
	benchRun(b, receiver.Run)
	conn, err := net.Dial("udp", receiver.Report()[0].Address)
	benchCheck(b, err)
	defer conn.Close()

	var encoder sbn.Encoder
	p := synthetic.New(1, 160_000).Next()
	b.SetBytes(int64(p.Size))
	for b.Loop() {
		p.SBN.Number++
		strconv.AppendUint(p.Body[:synthetic.MinSize], uint64(p.SBN.Number), 10) // in place, to make it a new product
		for frame := range encoder.Frames(p.Body, p.SBN, 0) {
			_, err := conn.Write(frame)
			benchCheck(b, err)
		}
	}
	need.Within(time.Second, func() bool { return sp.Report().Stored == uint64(b.N) })
	b.ReportMetric(100*float64(sp.Report().Stored)/float64(b.N), "%stored")
}

// benchFiles returns a new sub-folder of files.
func benchFiles(b *testing.B, size int) string {
	dir, generator := filepath.Join(b.TempDir(), "batch"), synthetic.New(1, size)
	benchCheck(b, os.Mkdir(dir, 0o755))
	for range b.N {
		p := generator.Next()
		benchCheck(b, os.WriteFile(filepath.Join(dir, p.Name), p.Body, 0o644))
	}
	return dir
}

// BenchmarkInbox empties a folder, beside a loop that reads and removes the
// same files. Give it a count, as in -benchtime 2000x.
func BenchmarkInbox(b *testing.B) {
	for _, size := range []int{1000, 150_000} {
		b.Run(fmt.Sprint(size, "/bare"), func(b *testing.B) {
			dir := benchFiles(b, size)
			defer need.CPUTime(b)()
			entries, err := os.ReadDir(dir)
			benchCheck(b, err)
			for _, entry := range entries {
				path := filepath.Join(dir, entry.Name())
				_, err := os.ReadFile(path)
				benchCheck(b, errors.Join(err, os.Remove(path)))
			}
		})
		b.Run(fmt.Sprint(size, "/stored"), func(b *testing.B) {
			settings := conf.Inbox{Dir: filepath.Dir(benchFiles(b, size)), Rescan: time.Minute}
			inbox, err := NewInbox(hclog.NewNullLogger(), settings, benchSpool(b))
			benchCheck(b, err)
			defer need.CPUTime(b)()
			benchRun(b, inbox.Run)
			for inbox.Report().Taken < uint64(b.N) {
				time.Sleep(time.Millisecond)
			}
		})
	}
}
