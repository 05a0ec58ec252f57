//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/rig"
)

// An nbsp is the real Nbsp with its netfilter off. The products lie in its
// spool beforehand, so to be given one it only has to be told.
type nbsp struct {
	*rig.Nbsp
	t       rig.T
	binary  string
	w       workload
	notices []nbs.Notice
}

// waitForReaders keeps an NBS1 client that does not read until the clock starts.
const waitForReaders = "client_write_timeout_ms=600000"

// roomy lifts the limits at which Nbsp drops products.
var roomy = []string{
	"clientqueuemaxsoft=0", "clientqueuemaxhard=0", "clientqueuedbcachemb=128",
	"queuemaxsoft=0", "queuemaxhard=250000", "dbcache_mb=128", "pctlmaxmemhard=2048",
}

func (b *bench) startNbsp() starter {
	if b.nbsp == "" {
		return nil
	}
	return func(t rig.T, w workload) server {
		n := &nbsp{Nbsp: rig.NewNbsp(t, b.nbsp, roomy...).Set(waitForReaders, "spooldir="+b.staged.dir).Start(), t: t, binary: b.nbsp, w: w}
		for i, path := range b.staged.paths(t) {
			n.notices = append(n.notices, nbs.NewNotice(&w[i], path))
		}
		return n
	}
}

func (n *nbsp) send(from, to int) { n.Announce(n.notices[from:to]...) }

func (n *nbsp) flush() {}

func (n *nbsp) readers(count int) []reader {
	defer n.WaitClients(count)
	return nbs1Readers(n.t, n.Address(), count)
}

// slaves each get an address of their own, from the route by which they connect.
func (n *nbsp) slaves(count int) (has []func(int) bool) {
	source := func(address string) {
		rig.Output(n.t, exec.Command("ip", "route", "replace", "table", "local", "local", "127.0.0.1", "dev", "lo", "src", address, "congctl", "cubic"))
	}
	defer source("127.0.0.1")
	for i := range count {
		address := fmt.Sprint("127.1.0.", i+1)
		source(address)
		slave := rig.NewNbsp(n.t, n.binary, roomy...).SlaveOf(nbs.NBS1, n.Address()).Start()
		has = append(has, func(count int) bool {
			last := &n.w[count-1]
			info, err := os.Stat(filepath.Join(slave.SpoolDir, strings.ToLower(last.Heading.Station), nbs.Name(last)))
			return err == nil && info.Size() == int64(len(last.Body))
		})
		n.t.Cleanup(func() {
			if files := len(rig.FileNames(n.t, slave.SpoolDir)); files != len(n.w) {
				n.t.Errorf("a slave has %d of %d files", files, len(n.w))
			}
		})
		n.WaitClients(i + 1)
	}
	return has
}

func nbs1Readers(t rig.T, address string, count int) (readers []reader) {
	for i := range count {
		conn, err := dialAs(t.Context(), i, address)
		rig.Must(t, err)
		_, err = io.WriteString(conn, nbs.NBS1.Hello())
		rig.Must(t, err)
		readers = append(readers, func(ctx context.Context, got func([]byte) bool) error {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			return readNBS1(nbs.NewReader(conn), got)
		})
	}
	return readers
}

func readNBS1(packets *nbs.Reader, got func([]byte) bool) error {
	var joined []byte
	for {
		block, err := packets.ReadBlock()
		if err != nil {
			return err
		}
		body := block.Data
		if block.IsKeepAlive() {
			continue
		} else if block.Count > 1 {
			joined = slices.Grow(joined, int(block.Count-block.Index+1)*nbs.BlockSize)
			if joined = append(joined, body...); block.Index < block.Count {
				continue
			}
			body, joined = joined, joined[:0]
		}
		if !got(body) {
			return nil
		}
	}
}
