package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// A dish plays the satellite receiver of a master that listens on loopback.
type dish struct {
	t       *testing.T
	master  *rig.Node
	address string
	conn    net.Conn
	encoder sbn.Encoder
	sent    uint64
}

func newDish(t *testing.T, settings ...string) *dish {
	port := rig.FreeUDPPort(t)
	d := &dish{t: t, address: "127.0.0.1:" + port}
	d.master = rig.Master(t, append(settings, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+port)...)
	conn, err := net.Dial("udp", d.address)
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	d.conn = conn
	return d
}

func (d *dish) frames(p feed.Product, original uint32) (frames [][]byte) {
	for frame := range d.encoder.Frames(p.Body, p.SBN, original) {
		frames = append(frames, bytes.Clone(frame))
	}
	return frames
}

func (d *dish) write(frames ...[]byte) {
	for _, frame := range frames {
		_, err := d.conn.Write(frame)
		rig.Must(d.t, err)
		d.sent++
	}
}

// send waits for the master after as many frames as any socket buffer holds.
func (d *dish) send(frames ...[]byte) {
	for chunk := range slices.Chunk(frames, 32) {
		d.write(chunk...)
		d.await("the frames to be read", func(c report.Channel) bool { return c.Frames+c.KernelDrops == d.sent })
	}
}

func (d *dish) await(what string, done func(report.Channel) bool) report.Channel {
	return d.master.WaitStatus(what, func(s report.Node) bool { return done(s.Channels[0]) }).Channels[0]
}

func (d *dish) broadcast(args ...string) string {
	return rig.Output(d.t, rig.Command(d.t, "nbspctl", append([]string{"broadcast", "--to", d.address, "--rate", "30Mbit"}, args...)...))
}

// expectSpoolFiles waits for a node's plain files to be the wanted paths and sums.
func expectSpoolFiles(t *testing.T, n *rig.Node, want map[string]string) {
	t.Helper()
	got := n.WaitFiles(len(want))
	for path, sum := range want {
		if got[path] != sum {
			t.Errorf("%s has sum %q, want %s", path, got[path], sum)
		}
	}
	if len(got) != len(want) {
		t.Errorf("got %d files, want %d", len(got), len(want))
	}
}

func spoolSums(products ...feed.Product) map[string]string {
	sums := map[string]string{}
	for _, p := range products {
		sums[p.Path()] = rig.Sum(p.Body)
	}
	return sums
}

func TestBroadcastRecordingReachesASlave(t *testing.T) {
	for _, c := range []struct{ setting, capture, sums string }{
		{"feature(spooltype)=1", "2004.datagrams", "default"},
		{"feature(spooltype)=2", "2004.datagrams", "default"},
		{"feature(spooltype)=3", "2004.datagrams", "default"},
		{"spoolsavefmt=1", "2004.raw", "noccb"},
		{"savezacceptpatt=", "2004.raw", "inflate"},
	} {
		t.Run(c.setting, func(t *testing.T) {
			t.Parallel()
			capture := need.Data(t, "broadcast", c.capture)
			d := newDish(t, c.setting)
			slave := rig.Slave(t, d.master.Address())
			d.broadcast(capture)
			expectSpoolFiles(t, slave, rig.ReadSums(t, need.Data(t, "nbsp", "spool-"+c.sums+".sha256")))
			if c := d.await("708 frames", func(c report.Channel) bool { return c.Frames == 708 }); c.FramesLost+c.BadFrames != 0 {
				t.Errorf("the channel is %+v", c)
			}
		})
	}
}

func TestBroadcastByMulticast(t *testing.T) {
	t.Parallel()
	capture := need.Data(t, "broadcast", "2004.datagrams")
	network := newNetwork(t)
	receiver, home, away := network.AddHost(), network.AddHost(), network.AddHost()
	master := home.Adopt(rig.NewMaster(t)).Unset("multicastip", "multicastport").Set("feedmode=1", "ifname="+rig.Interface).Start()
	slave := away.Adopt(rig.NewSlave(t))
	slave.Masters = []string{master.Address()}
	slave.Start()
	broadcast := func(to string, args ...string) {
		receiver.Run(rig.Program(t, "nbspctl"), append([]string{"broadcast", "--to", to, "--rate", "30Mbit"}, args...)...)
	}

	broadcast(home.IP+":1201", "--synthetic", "--count", "5") // unicast, which a group must not take
	broadcast("224.0.1.1:1201", capture)
	want := rig.ReadSums(t, need.Data(t, "nbsp", "spool-default.sha256"))
	expectSpoolFiles(t, slave, want)

	broadcast("224.1.1.1:1201", "--synthetic", "--seed", "1", "--size", "1000", "--count", "7")
	maps.Copy(want, spoolSums(syntheticProducts(1, 1000, 7)...))
	expectSpoolFiles(t, slave, want)
	for _, c := range master.Status().Channels {
		if c.Frames != map[string]uint64{"224.0.1.1:1201": 708, "224.1.1.1:1201": 7}[c.Address] || c.FramesLost != 0 || c.Error != "" {
			t.Errorf("a channel is %+v", c)
		}
	}
}

func TestBroadcastJoinIsRetriedAndTheHostIsChecked(t *testing.T) {
	t.Parallel()
	host := newNetwork(t).AddHost()
	host.Do(func() error {
		return os.WriteFile("/proc/sys/net/ipv4/conf/"+rig.Interface+"/rp_filter", []byte("1"), 0)
	})
	host.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/conf/all/rp_filter", []byte("0"), 0) })
	const late = "10.77.0.200"
	master := host.Adopt(rig.NewMaster(t, "feedmode=1", "multicastip=224.0.1.1", "multicastport=1201", "ifip="+late)).Start()
	if c := master.Status().Channels[0]; !strings.Contains(c.Error, late) {
		t.Errorf("the channel is %+v", c)
	}
	master.WaitLog("sysctl -w net.ipv4.ipfrag_max_dist=0")
	master.WaitLog("sysctl -w net.ipv4.conf." + rig.Interface + ".rp_filter=2")

	host.Run("ip", "address", "add", late+"/24", "dev", rig.Interface)
	master.WaitStatus("the join", func(s report.Node) bool { return s.Channels[0].Error == "" })
	host.Run(rig.Program(t, "nbspctl"), "broadcast", "--to", "224.0.1.1:1201", "--interface", rig.Interface, "--synthetic", "--size", "9kB", "--count", "3")
	master.WaitSeq(3)
}

func TestBroadcastSurvivesReorderRepeatsWrapAndReset(t *testing.T) {
	t.Parallel()
	d := newDish(t)
	d.encoder.Sequence = math.MaxUint32 - 50
	random := rand.New(rand.NewPCG(1, 2))
	products := syntheticProducts(2, 3*sbn.BlockSize, 80)
	for half := range slices.Chunk(products, 40) {
		var frames [][]byte
		for _, p := range half {
			frames = append(frames, d.frames(p, 0)...)
		}
		d.send(frames[:2]...)
		for chunk := range slices.Chunk(frames[2:], 30) {
			chunk = append(chunk, chunk[0], chunk[9])
			random.Shuffle(len(chunk), func(i, j int) { chunk[i], chunk[j] = chunk[j], chunk[i] })
			d.send(chunk...)
		}
		d.send([]byte("not a frame"))
		d.encoder.Sequence = 1 << 30
	}
	expectSpoolFiles(t, d.master, spoolSums(products...))
	s := d.master.Status()
	if c := s.Channels[0]; c.FramesLost+c.Incomplete+s.Spool.Duplicates != 0 || c.BadFrames != 2 {
		t.Errorf("the channel is %+v, with %d duplicates", c, s.Spool.Duplicates)
	}
}

func TestBroadcastLossRetransmissionsAndRepeats(t *testing.T) {
	t.Parallel()
	d := newDish(t)
	products := syntheticProducts(3, 3*sbn.BlockSize, 3)
	whole, damaged, unfinished := products[0], products[1], products[2]
	again := func(p feed.Product, number uint32) feed.Product {
		p.Renumber(number)
		return p
	}
	d.send(slices.Concat(
		d.frames(whole, 0),
		slices.Delete(d.frames(damaged, 0), 1, 2),
		d.frames(again(whole, 10), whole.SBN.Number),
		d.frames(again(whole, 11), 0), // with no retransmission flag
		d.frames(again(damaged, 12), damaged.SBN.Number),
		d.frames(again(damaged, 13), damaged.SBN.Number),
		d.frames(unfinished, 0)[:2],
	)...)
	c := d.await("two products to be given up", func(c report.Channel) bool { return c.Incomplete == 2 })
	expectSpoolFiles(t, d.master, spoolSums(whole, again(damaged, 12)))
	if duplicates := d.master.Status().Spool.Duplicates; c.FramesLost != 1 || c.KernelDrops != 0 || c.Recovered != 1 || duplicates != 3 {
		t.Errorf("the channel is %+v, with %d duplicates", c, duplicates)
	}
	d.master.WaitLog(damaged.Name)
	d.master.WaitLog(unfinished.Name)
}

// A busy channel is read at intervals, and a quiet one frame by frame.
func TestBroadcastGoesFromBusyToQuietAndBack(t *testing.T) {
	t.Parallel()
	const busy = 600
	port := rig.FreeUDPPort(t)
	master := rig.Master(t, "feedmode=1", "multicastip=::1", "multicastport="+port, "spool_files=0")
	var sent uint64
	for _, phase := range []struct{ count, rate uint64 }{{busy, 1000}, {6, 10}, {busy, 1000}} {
		rig.Output(t, rig.Command(t, "nbspctl", "broadcast", "--to", "[::1]:"+port, "--synthetic", "--size", "100",
			"--count", fmt.Sprint(phase.count), "--rate", fmt.Sprint(phase.rate)))
		sent += phase.count
	}
	master.WaitStatus("every product", func(s report.Node) bool { return s.Spool.Stored+s.Channels[0].KernelDrops == sent })
}

func TestBroadcastRepeatIsKnownAfterItLeftTheSpool(t *testing.T) {
	t.Parallel()
	d := newDish(t, "feature(spooltype)=2", "spool_memory_size=8MB")
	p := syntheticProducts(7, 2*sbn.BlockSize, 1)[0]
	d.send(d.frames(p, 0)...)
	d.master.WaitSeq(1)
	const others = 10
	for n := range others {
		d.master.Drop(fmt.Sprint(n), rig.Sample(n, 1e6).Body)
	}
	if s := d.master.WaitSeq(1 + others); s.Spool.FirstSeq == 1 {
		t.Fatalf("the spool has not wrapped: %+v", s.Spool)
	}
	original := p.SBN.Number
	p.Renumber(99)
	d.send(d.frames(p, original)...)
	s := d.master.WaitStatus("the duplicate", func(s report.Node) bool { return s.Spool.Duplicates == 1 })
	if s.Spool.Stored != 1+others || s.Channels[0].Recovered != 0 {
		t.Errorf("the node is %+v", s)
	}
}

func TestBroadcastProductsThatNeverFinishTakeBoundedMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the rig reads a process's memory on Linux only")
	}
	t.Parallel()
	d := newDish(t)
	before := d.master.Usage().Resident
	// Each announces 250 kB, and has only its first frame sent: 500 MB in all.
	const unfinished = 2000
	p, sound := syntheticProducts(8, 250_000, 1)[0], syntheticProducts(9, 10_000, 1)[0]
	var frames [][]byte
	for n := range uint32(unfinished) {
		p.Renumber(1000 + n)
		for frame := range d.encoder.Frames(p.Body, p.SBN, 0) {
			frames = append(frames, bytes.Clone(frame))
			break
		}
	}
	d.send(append(frames, d.frames(sound, 0)...)...)
	expectSpoolFiles(t, d.master, spoolSums(sound))
	d.await("all to be given up", func(c report.Channel) bool { return c.Incomplete == unfinished })
	if grown := d.master.Usage().PeakResident - before; grown > 150e6 {
		t.Errorf("the master grew by %d bytes", grown)
	}
	if lines := strings.Count(d.master.Log(), "gave up"); lines > 50 {
		t.Errorf("the log has %d lines about it", lines)
	}
}

func TestBroadcastGivesBackTheMemoryOfAHugeProduct(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the rig reads a process's memory on Linux only")
	}
	t.Parallel()
	const size = 30_000_000
	d, p := newDish(t), syntheticProducts(10, size, 1)[0]
	before := d.master.Usage().Resident
	d.send(d.frames(p, 0)...)
	expectSpoolFiles(t, d.master, spoolSums(p))
	rig.Eventually(t, "the master to shrink", func() bool { return d.master.Usage().Resident < before+size*2/3 })
}

func TestBroadcastNamesTheRemedyForASmallBuffer(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the remedy is Linux's")
	}
	t.Parallel()
	master := rig.NewMaster(t, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+rig.FreeUDPPort(t), "udprcvsize=1000000000")
	if os.Geteuid() == 0 { // whom rmem_max does not bind
		runAsNobody(t, master)
	}
	master.Start().WaitLog("sysctl -w net.core.rmem_max=1000000000")
}

func TestBroadcastKernelDropsAreNotAlsoGaps(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts a socket's drops")
	}
	t.Parallel()
	d := newDish(t, "udprcvsize=65536")
	products := syntheticProducts(4, sbn.BlockSize, 202)
	d.send(d.frames(products[0], 0)...)
	d.master.Pause()
	for _, p := range products[1:200] {
		d.write(d.frames(p, 0)...)
	}
	d.master.Resume()
	d.await("the drops to be counted", func(c report.Channel) bool { return c.Frames+c.KernelDrops == d.sent })
	d.frames(products[200], 0) // lost on the way
	d.send(d.frames(products[201], 0)...)
	c := d.await("the gap to be counted", func(c report.Channel) bool { return c.FramesLost > 0 })
	if c.FramesLost != 1 || c.KernelDrops == 0 || c.Products != c.Frames {
		t.Errorf("the channel is %+v", c)
	}
}

func TestBroadcastAcceptpattAndOddHeadings(t *testing.T) {
	t.Parallel()
	d := newDish(t, "acceptpatt=.*,!_sdus")
	dir := t.TempDir()
	for i, body := range []string{
		"SDUS53 KDDC 170501\r\r\nN0QDDC\r\r\n\x00",
		"SAEW KAWN 060000\r\r\nMETAR EDHI",
		"UBUS1 KNKA 191800 RRA\r\r\n123",
		"FXUS61 KBOX 011200 AAA\r\r\nAFDBOX\r\r\n",
		"\x89HDF\r\n",
	} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte(body), 0o644))
	}
	if out := d.broadcast(dir); !strings.HasPrefix(out, "sent 5 products in 5 frames") {
		t.Errorf("nbspctl says %q", out)
	}
	var keys []string
	for path := range d.master.WaitFiles(4) {
		key, _, _ := strings.Cut(path, ".")
		keys = append(keys, key)
	}
	slices.Sort(keys)
	want := []string{"kawn/kawn_saew+metar", "kbox/kbox_fxus61-afdbox", "knka/knka_ubus1+rra", "other/4_unnamed"}
	if filtered := d.master.Status().Filtered; !slices.Equal(keys, want) || filtered != 1 {
		t.Errorf("got %v and %d filtered, want %v and 1", keys, filtered, want)
	}
}

func TestBroadcastCommandExplainsMistakes(t *testing.T) {
	t.Parallel()
	to := "--to 127.0.0.1:" + rig.FreeUDPPort(t)
	for args, want := range map[string]string{
		"--synthetic":                     "--to",
		to:                                "--synthetic",
		to + " --synthetic --rate fast":   "80Mbit",
		to + " --synthetic --rate 80mbit": "capital M",
		to + " --synthetic --size 1":      "--size",
		"--to 127.0.0.1 --synthetic":      "HOST:PORT",
		to + " no-such-file":              "no-such-file",
	} {
		r := rig.Exec(t, rig.Command(t, "nbspctl", strings.Fields("broadcast "+args)...))
		if r.Code == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s gives %+v, want an error with %q", args, r, want)
		}
	}
}
