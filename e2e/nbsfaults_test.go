package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func insertSamples(t *testing.T, node *rig.Node, sizes ...int) (products []feed.Product) {
	t.Helper()
	for n, size := range sizes {
		p := rig.Sample(n, size)
		node.Insert(p.Body)
		products = append(products, p)
	}
	return products
}

func (c *nbsClient) wantProducts(products ...feed.Product) {
	c.t.Helper()
	for _, p := range products {
		if got := c.next(); got != string(p.Body) {
			c.t.Fatalf("got %d bytes, %.30q; want %s", len(got), got, p.Name)
		}
	}
}

func TestNBS1StalledClientMissesNothing(t *testing.T) {
	t.Parallel()
	for _, spool := range []string{"feature(spooltype)=1", "feature(spooltype)=2"} {
		t.Run(spool, func(t *testing.T) {
			t.Parallel()
			master := rig.NewMaster(t, spool).WriteConfig("nbspd.conf", "set client_write_timeout_ms 100\n").Start()
			dialNBS(t, master.Address(), "NBS1")
			master.WaitClients(1)
			products := insertSamples(t, master, 100, 16<<10, 16<<10+1, nbs.BlockSize, 50, nbs.BlockSize+1, 20<<20, 60)
			master.WaitLog("it took nothing within the write timeout")
			master.WriteConfig("nbspd.conf", "set client_write_timeout_ms 60000\n").Ctl("reload")
			for range 2 {
				dialNBS(t, master.Address(), "NBS1").wantProducts(products...)
			}
		})
	}
}

// Nbsp ignores the checksum of NBS1, so only the master can keep damage from it.
func TestNBS1NeverSendsADamagedProduct(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	away := dialNBS(t, master.Address(), "NBS1")
	master.WaitClients(1)
	away.leave()
	master.WaitClients(0)
	products := insertSamples(t, master, 100, 1000, 100, 1<<20, 100)
	segments, err := filepath.Glob(master.Path("log", "*.seg"))
	if len(segments) != 1 {
		t.Fatalf("the segments are %q, %v", segments, err)
	}
	segment, err := os.OpenFile(segments[0], os.O_RDWR, 0)
	rig.Must(t, err)
	defer segment.Close()
	stored, err := os.ReadFile(segment.Name())
	rig.Must(t, err)
	for _, p := range []feed.Product{products[1], products[3]} {
		last := bytes.Index(stored, p.Body) + p.Size - 1
		_, err = segment.WriteAt([]byte{^stored[last]}, int64(last))
		rig.Must(t, err)
	}

	dialNBS(t, master.Address(), "NBS1").wantProducts(products[0], products[2], products[4])
	master.WaitStatus("both to be counted", func(s report.Node) bool { return s.Spool.Damaged == 2 && s.Server.Clients[0].Lost == 2 })
}

func TestNBS2LinksToALongPath(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, bothProtocols)
	stale := master.Path("spool", ".nbs", "stale")
	rig.Must(t, os.MkdirAll(filepath.Dir(stale), 0o755))
	rig.Must(t, os.Symlink("../other/gone", stale))
	c := dialNBS(t, master.Address(), "NBS2")
	slave := rig.Slave(t, rig.MasterEntry(nbs.NBS2, master.Address()), "spooldir="+master.Path("spool"))
	master.WaitClients(2)
	master.Drop(strings.Repeat("long", 20), []byte("no heading"))

	n, err := c.in.ReadNotice()
	rig.Must(t, err)
	if body, err := os.ReadFile(n.Path); string(body) != "no heading" || c.raw.Len() != len(master.Path("spool"))+82 {
		t.Errorf("a packet of %d bytes names %s, which holds %q, %v", c.raw.Len(), n.Path, body, err)
	}
	if _, err := os.Lstat(stale); err == nil {
		t.Error("a link outlives its file")
	}
	slave.WaitSeq(1)
}
