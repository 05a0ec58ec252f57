package e2e

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

const (
	recordedSpoolDir = "/var/noaaport/nbsp/spool"
	recordedProducts = 178
	bothProtocols    = "feature(nbs2server)=1"
)

// An nbsClient is as plain a client as Nbsp's: it says hello and reads.
type nbsClient struct {
	t    *testing.T
	conn *net.TCPConn
	in   *nbs.Reader
	raw  bytes.Buffer
}

func dialNBS(t *testing.T, address string, hello ...string) *nbsClient {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	rig.Must(t, conn.SetDeadline(time.Now().Add(need.Patience)))
	for i, piece := range hello {
		if i > 0 {
			time.Sleep(50 * time.Millisecond) // to keep the pieces in separate segments
		}
		_, err := io.WriteString(conn, piece)
		rig.Must(t, err)
	}
	c := &nbsClient{t: t, conn: conn.(*net.TCPConn)}
	c.in = nbs.NewReader(io.TeeReader(conn, &c.raw))
	return c
}

// next returns the body of the next NBS1 product.
func (c *nbsClient) next() string {
	c.t.Helper()
	var body []byte
	for {
		b, err := c.in.ReadBlock()
		rig.Must(c.t, err)
		if body = append(body, b.Data...); b.Index == b.Count {
			return string(body)
		}
	}
}

// want requires the next products to be the bulletins with these numbers.
func (c *nbsClient) want(numbers ...int) {
	c.t.Helper()
	for _, n := range numbers {
		if got := c.next(); got != metarText(n) {
			c.t.Fatalf("got %.60q, want bulletin %d", got, n)
		}
	}
}

// leave closes the connection in good order, with nothing unread.
func (c *nbsClient) leave() {
	rig.Must(c.t, c.conn.CloseWrite())
	_, err := io.Copy(io.Discard, c.conn)
	rig.Must(c.t, err)
	c.conn.Close()
}

func (c *nbsClient) reset() {
	rig.Must(c.t, c.conn.SetLinger(0))
	c.conn.Close()
}

func metarText(n int) string {
	return fmt.Sprintf("SAUS70 KWBC 261200\r\r\nMETAR %d\r\r\n", n)
}

func insertMetars(t *testing.T, node *rig.Node, numbers ...int) {
	t.Helper()
	for _, n := range numbers {
		node.Insert([]byte(metarText(n)))
	}
}

func nbspRecording(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(need.Data(t, "nbsp", name))
	rig.Must(t, err)
	return data
}

// replayNBS is a master that sends each client the same bytes, and then nothing.
func replayNBS(t *testing.T, protocol nbs.Protocol, stream []byte) (entry string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write(stream)
			if said, _ := io.ReadAll(conn); string(said) != protocol.Hello() {
				t.Errorf("the slave said %q", said)
			}
			conn.Close()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return rig.MasterEntry(protocol, listener.Addr().String())
}

func TestNBSStreamsEqualNbsps(t *testing.T) {
	t.Parallel()
	datagrams, d := need.Data(t, "broadcast", "2004.datagrams"), newDish(t, bothProtocols)
	master := d.master
	files, paths := dialNBS(t, master.Address(), "NBS1"), dialNBS(t, master.Address(), "NBS2")
	master.WaitClients(2)
	d.broadcast(datagrams)

	// The test cannot write to Nbsp's spooldir, so it moves each path there.
	var moved []byte
	for range recordedProducts {
		files.next()
		n, err := paths.in.ReadNotice()
		rig.Must(t, err)
		if _, err := os.Stat(n.Path); err != nil {
			t.Fatalf("announced too early: %v", err)
		}
		n.Path = recordedSpoolDir + strings.TrimPrefix(n.Path, master.Path("spool"))
		moved = n.AppendPacket(moved, recordedSpoolDir)
	}
	if got := bytes.ReplaceAll(files.raw.Bytes(), nbs.KeepAlive(), nil); !bytes.Equal(got, nbspRecording(t, "nbs1.stream")) {
		t.Error("the NBS1 stream differs")
	}
	if !bytes.Equal(moved, nbspRecording(t, "nbs2.stream")) {
		t.Error("the NBS2 stream differs")
	}
	if got, want := paths.raw.Len(), recordedProducts*(len(master.Path("spool"))+82); got != want {
		t.Errorf("the NBS2 stream has %d bytes, want %d", got, want)
	}
}

func TestNBSSlaveReadsNbspsStreams(t *testing.T) {
	t.Parallel()
	want := rig.ReadSums(t, need.Data(t, "nbsp", "spool-default.sha256"))
	first := rig.Slave(t, replayNBS(t, nbs.NBS1, nbspRecording(t, "nbs1.stream")))
	if !maps.Equal(first.WaitFiles(recordedProducts), want) {
		t.Fatal("over NBS1, the files differ from Nbsp's")
	}

	// The recorded paths are mapped into the spool that the first slave has filled.
	master := replayNBS(t, nbs.NBS2, nbspRecording(t, "nbs2.stream"))
	relay := rig.Slave(t, master, "feature(nbs1server)=1", "spooldir="+first.Path("spool"))
	if !maps.Equal(rig.Slave(t, relay.Address()).WaitFiles(recordedProducts), want) {
		t.Error("over NBS2, the products differ from Nbsp's")
	}
}

func TestNBS1SlaveSkipsOnlyWhatItMust(t *testing.T) {
	t.Parallel()
	packets := func(name string, number uint32, size int) []byte {
		p := nbs.NewProduct(bytes.Repeat([]byte{byte(number)}, size), name, feed.SBN{Number: number})
		return nbs.AppendProduct(nil, &p)
	}
	block := len(packets("kwbc_saus70.1", 1, nbs.BlockSize))
	three := packets("kwbc_holed.2", 2, 3*nbs.BlockSize)
	stream := slices.Concat(
		packets("kwbc_cut.1", 1, 2*nbs.BlockSize)[:block],
		three[:block], three[2*block:],
		packets("kwbc_large.3", 3, 2<<20),
		packets("kwbc_sdus62.4", 4, 10),
		nbs.KeepAlive(),
		packets("kwbc_empty.5", 5, 0),
		packets("kwbc_good.6", 6, 2*nbs.BlockSize),
	)
	slave := rig.Slave(t, replayNBS(t, nbs.NBS1, stream), "max_product_size=1MB", "acceptpatt=.,!_sdus")
	got := slices.Sorted(maps.Keys(slave.WaitFiles(2)))
	if !slices.Equal(got, []string{"kwbc/kwbc_empty.5", "kwbc/kwbc_good.6"}) {
		t.Errorf("stored %q", got)
	}
	if s := slave.Status(); s.Masters[0].Lost != 3 || s.Filtered != 1 {
		t.Errorf("counted %d lost and %d filtered, want 3 and 1", s.Masters[0].Lost, s.Filtered)
	}
}

func TestNBS2SlaveReadsOnlyItsSpoolDir(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	spool, outside := filepath.Join(dir, "spool"), filepath.Join(dir, "outside")
	rig.Must(t, os.MkdirAll(filepath.Join(spool, "kwbc"), 0o755))
	rig.Must(t, os.WriteFile(outside, []byte("private"), 0o644))
	rig.Must(t, os.Symlink(outside, filepath.Join(spool, "kwbc", "link")))
	rig.Must(t, os.WriteFile(filepath.Join(spool, "kwbc", "kwbc_saus70.1"), []byte("public"), 0o644))
	var stream []byte
	for _, path := range []string{outside, "/x/../outside", "/x/kwbc/link", "/x/kwbc/", "/x/kwbc/kwbc_saus70.1"} {
		stream = nbs.Notice{FName: "kwbc_saus70", Path: path}.AppendPacket(stream, "/x")
	}
	slave := rig.Slave(t, replayNBS(t, nbs.NBS2, stream), "spooldir="+spool)
	s := slave.WaitSeq(1)
	if got := slave.Ctl("get", "kwbc_saus70"); got != "public" || s.Spool.Stored != 1 || s.Masters[0].Lost != 4 {
		t.Errorf("got %q, with %d stored and %d lost", got, s.Spool.Stored, s.Masters[0].Lost)
	}
}

func TestNBSHellos(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	var clients []*nbsClient
	for _, hello := range [][]string{{"NBS1\n"}, {"NBS1\r\n"}, {"N", "BS", "1"}, {"NBS1", "\n"}} {
		clients = append(clients, dialNBS(t, master.Address(), hello...))
	}
	master.WaitClients(len(clients))
	if b, err := clients[0].in.ReadBlock(); err != nil || !b.IsKeepAlive() {
		t.Errorf("an idle client got %+v, %v", b, err)
	}
	insertMetars(t, master, 1)
	for _, c := range clients {
		c.want(1)
	}
	if got, _ := io.ReadAll(dialNBS(t, master.Address(), "NBS2").conn); len(got) > 0 {
		t.Errorf("NBS2 is off, yet sent %q", got)
	}
}

func TestNBS2NeedsFiles(t *testing.T) {
	t.Parallel()
	wantRefusedStart(t, rig.NewMaster(t, bothProtocols, "feature(spooltype)=2"), "spool_files")
}

func TestNBSResume(t *testing.T) {
	t.Parallel()
	// Each client has had bulletin 2, but not 1, when its trouble starts.
	begin := func(t *testing.T, settings ...string) (*rig.Node, *nbsClient) {
		t.Parallel()
		master := rig.Master(t, settings...)
		insertMetars(t, master, 1)
		c := dialNBS(t, master.Address(), "NBS1")
		master.WaitClients(1)
		insertMetars(t, master, 2)
		c.want(2)
		return master, c
	}
	comeBack := func(t *testing.T, master *rig.Node, want ...int) {
		t.Helper()
		insertMetars(t, master, 3)
		dialNBS(t, master.Address(), "NBS1").want(want...)
	}

	t.Run("a clean close is exact", func(t *testing.T) {
		master, c := begin(t)
		for n := 3; n < 6; n++ {
			c.leave()
			master.WaitClients(0)
			insertMetars(t, master, n)
			c = dialNBS(t, master.Address(), "NBS1")
			c.want(n)
		}
	})
	t.Run("a reset goes back", func(t *testing.T) {
		master, c := begin(t)
		c.reset()
		master.WaitClients(0)
		comeBack(t, master, 2, 3)
	})
	t.Run("a link that still looks connected goes back", func(t *testing.T) {
		master, _ := begin(t)
		comeBack(t, master, 2, 3)
	})
	t.Run("a restart goes back", func(t *testing.T) {
		master, _ := begin(t)
		master.Restart()
		comeBack(t, master, 2, 3)
	})
	t.Run("a crash goes back", func(t *testing.T) {
		master, _ := begin(t)
		master.Kill()
		master.Start()
		comeBack(t, master, 2, 3)
	})
	t.Run("after the window the client is new", func(t *testing.T) {
		master, c := begin(t, "client_reconnect_wait_sleep_secs=1", "client_reconnect_wait_sleep_retry=1")
		c.reset()
		master.WaitStatus("the queue to go", func(s report.Node) bool { return len(s.Server.Clients) == 0 })
		insertMetars(t, master, 3)
		c = dialNBS(t, master.Address(), "NBS1")
		master.WaitClients(1)
		insertMetars(t, master, 4)
		c.want(4)
	})
	t.Run("two behind one address", func(t *testing.T) {
		master, early := begin(t)
		late := dialNBS(t, master.Address(), "NBS1")
		late.want(2)
		early.leave()
		insertMetars(t, master, 3)
		late.want(3)
		late.leave()
		master.WaitClients(0)
		// Nothing tells the two apart, so each gets what the one further behind needs.
		late = dialNBS(t, master.Address(), "NBS1")
		late.want(3)
		late.leave()
		dialNBS(t, master.Address(), "NBS1").want(3)
	})
}

func TestNBSSlaveLosesNothingWhenKilled(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	slave := rig.Slave(t, rig.MasterEntry(nbs.NBS1, master.Address()), rig.Eager...)
	master.WaitClients(1)
	insertMetars(t, master, 1, 2)
	slave.WaitSeq(2)
	slave.Stop()
	master.WaitClients(0)
	insertMetars(t, master, 3)
	if s := slave.Start().WaitSeq(3); s.Spool.Duplicates != 0 {
		t.Errorf("%d repeats after a clean stop", s.Spool.Duplicates)
	}
	slave.Pause()
	insertMetars(t, master, 4, 5)
	slave.Kill()
	insertMetars(t, master, 6)
	if !maps.Equal(slave.Start().WaitFiles(6), master.WaitFiles(6)) {
		t.Error("the files differ")
	}
}
