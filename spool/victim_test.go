package spool_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/spool"
)

// A victim is a spool, through any number of runs, and the ledger of what it took.
type victim struct {
	*spool.Spool
	t        *testing.T
	options  spool.Options
	sent     *rig.Ledger
	count    int
	bodySize int
	stop     func() error
}

func newVictim(t *testing.T) *victim {
	v := &victim{t: t, bodySize: 48, sent: new(rig.Ledger), options: spool.Options{
		Dir: t.TempDir(), Origin: "victim", Log: hclog.New(&hclog.LoggerOptions{Output: t.Output()}),
		Settings: conf.Spool{
			Type: conf.SpoolDisk, Retention: conf.RetainSize, RetainMode: conf.DropOld,
			MaxSize: 16 << 20, MemorySize: 16 << 20, MaxAge: time.Hour, MaxProductSize: 1 << 20, CheckInterval: time.Minute,
		},
	}}
	t.Cleanup(func() {
		if v.stop != nil {
			_ = v.stop()
		}
	})
	return v
}

func (v *victim) open() *victim {
	v.t.Helper()
	s, err := spool.Open(v.options)
	rig.Must(v.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx) })
	v.Spool, v.stop = s, func() error {
		cancel()
		running.Wait()
		v.stop = nil
		return s.Close()
	}
	return v
}

func (v *victim) close() {
	v.t.Helper()
	rig.Must(v.t, v.stop())
}

func (v *victim) offer(products ...feed.Product) error {
	for _, p := range products {
		v.sent.Offer(p.Name, p.Body)
	}
	receipt, err := v.Append(v.t.Context(), spool.Refuse, products)
	if err == nil {
		err = receipt.Sync(v.t.Context())
	}
	if err != nil {
		return err
	}
	for i, result := range receipt.Results {
		if !result.Outcome.Accepted() {
			return errors.New(result.Outcome.String())
		}
		v.sent.Acknowledge(products[i].Name, result.Seq)
	}
	return nil
}

func (v *victim) samples(count int) (products []feed.Product) {
	for range count {
		v.count++
		products = append(products, rig.Sample(v.count, v.bodySize))
	}
	return products
}

func (v *victim) add(count int) {
	v.t.Helper()
	rig.Must(v.t, v.offer(v.samples(count)...))
}

// read records all that follows a position, and returns the position reached.
func (v *victim) read(got *rig.Record, after feed.Position) feed.Position {
	v.t.Helper()
	r := v.NewReader(after, nil)
	defer r.Close()
	for {
		select {
		case <-r.Ready():
		default:
			return r.Position()
		}
		batch, err := r.Read()
		rig.Must(v.t, err)
		if batch.Gap != nil {
			got.Gap(*batch.Gap)
		}
		for _, p := range batch.Products {
			got.Product(p.Name, p.Body)
		}
	}
}

func (v *victim) verdict(after feed.Position) rig.Verdict {
	v.t.Helper()
	var got rig.Record
	v.read(&got, after)
	return rig.Check(v.sent, &got, nil)
}

func (v *victim) files(pattern string) []string {
	v.t.Helper()
	paths, err := filepath.Glob(filepath.Join(v.options.Dir, "log", pattern))
	if len(paths) == 0 {
		v.t.Fatalf("no %s in the log: %v", pattern, err)
	}
	return paths
}

func (v *victim) newest(pattern string) string { return slices.Max(v.files(pattern)) }

func (v *victim) size(path string) int {
	info, err := os.Stat(path)
	rig.Must(v.t, err)
	return int(info.Size())
}

// crash leaves the spool's files as they are now, and opens a copy of them.
func (v *victim) crash() *victim {
	v.t.Helper()
	dir := v.t.TempDir()
	// A file that goes while it is copied spoils the copy.
	rig.Eventually(v.t, "a copy of the spool", func() bool {
		return errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(v.options.Dir))) == nil
	})
	v.close()
	v.options.Dir = dir
	return v.open()
}

func (v *victim) reconfigure(change func(*conf.Spool)) {
	change(&v.options.Settings)
	v.Reconfigure(v.options.Settings, v.options.Files)
}
