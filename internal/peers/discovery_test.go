package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/wire"
)

const interval = 5 * time.Second

// A fakeLAN carries multicast in memory, so that it can run on a fake clock.
type fakeLAN struct {
	mu    sync.Mutex
	down  bool
	ports []*fakePort
}

type fakePort struct {
	lan    *fakeLAN
	addr   netip.Addr
	in     chan datagram
	closed chan struct{}
}

type datagram struct {
	data []byte
	from netip.Addr
}

func (l *fakeLAN) join(addr netip.Addr) (medium, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return nil, errors.New("no such device")
	}
	port := &fakePort{l, addr, make(chan datagram, 100), make(chan struct{})}
	l.ports = append(l.ports, port)
	return port, nil
}

func (p *fakePort) send(data []byte) error {
	p.lan.mu.Lock()
	defer p.lan.mu.Unlock()
	for _, port := range p.lan.ports {
		select {
		case port.in <- datagram{data, p.addr}:
		default:
		}
	}
	return nil
}

func (p *fakePort) receive(buf []byte) (int, netip.Addr, error) {
	select {
	case d := <-p.in:
		return copy(buf, d.data), d.from, nil
	case <-p.closed:
		return 0, netip.Addr{}, net.ErrClosed
	}
}

func (p *fakePort) Close() error {
	close(p.closed)
	return nil
}

type fakeNode struct {
	*Discovery
	addr netip.Addr
	book *logbook
	ctx  context.Context
	stop context.CancelFunc
}

// start runs a node at 10.0.0.host. With port 0 it has no listener.
func (l *fakeLAN) start(t *testing.T, name string, host byte, port uint16, forward bool) fakeNode {
	t.Helper()
	n := fakeNode{addr: netip.AddrFrom4([4]byte{10, 0, 0, host}), book: new(logbook)}
	var listener netip.AddrPort
	if port != 0 {
		listener = netip.AddrPortFrom(netip.IPv6Unspecified(), port)
	}
	n.Discovery = NewDiscovery(n.book.logger(), conf.Discovery{Interval: interval, Forward: forward}, name, listener)
	n.join = func(conf.Discovery) (medium, error) { return l.join(n.addr) }
	n.ctx, n.stop = context.WithCancel(t.Context())
	background(t, func(context.Context) error { return n.Run(n.ctx) })
	synctest.Wait()
	return n
}

func connectionFrom(addr netip.Addr) *wire.Conn { return &wire.Conn{Net: connFrom{addr: addr}} }

// connFrom is a connection of which only the other end is known.
type connFrom struct {
	net.Conn
	addr netip.Addr
}

func (c connFrom) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.addr, 40000))
}

// connect has two nodes announce to each other, as over a subscription.
func connect(a, b fakeNode) {
	tell := func(from, to fakeNode) {
		for from.ctx.Err() == nil {
			nodes, wait := from.Tell()
			to.Hear(connectionFrom(from.addr), nodes)
			select {
			case <-time.After(wait):
			case <-from.ctx.Done():
			}
		}
	}
	go tell(a, b)
	go tell(b, a)
}

func (n fakeNode) checkKnows(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, neighbour := range n.Report() {
		got = append(got, neighbour.Name+"@"+neighbour.Endpoint)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s knows %q, want %q", n.self.Name, got, want)
	}
}

func TestMulticast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := new(fakeLAN)
		a, b := lan.start(t, "a", 1, 2210, false), lan.start(t, "b", 2, 2211, false)
		pass(1)
		slave := lan.start(t, "slave", 3, 0, false)
		pass(roundSpacing.Seconds())
		slave.checkKnows(t, "a@10.0.0.1:2210", "b@10.0.0.2:2211")
		a.checkKnows(t, "b@10.0.0.2:2211")

		b.stop()
		lan.start(t, "b", 2, 40000, false)
		slave.checkKnows(t, "a@10.0.0.1:2210", "b@10.0.0.2:40000")

		a.stop()
		pass(55)
		slave.checkKnows(t, "a@10.0.0.1:2210", "b@10.0.0.2:40000")
		pass(10)
		slave.checkKnows(t, "b@10.0.0.2:40000")
		slave.book.check(t, "discovered", "discovered", "40000", "forgot")
	})
}

func TestNamesakeIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := new(fakeLAN)
		a := lan.start(t, "a", 1, 2210, false)
		lan.start(t, "a", 2, 2210, false)
		pass(20)
		a.checkKnows(t)
	})
}

func TestGossipAndForwarding(t *testing.T) {
	for _, forward := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			here, there := new(fakeLAN), new(fakeLAN)
			far, hub := there.start(t, "far", 1, 1, false), there.start(t, "hub", 2, 2, false)
			bridge, local := here.start(t, "bridge", 3, 0, forward), here.start(t, "local", 4, 0, false)
			connect(hub, bridge)
			pass(interval.Seconds() + 1)
			bridge.checkKnows(t, "far@10.0.0.1:1", "hub@10.0.0.2:2")
			if !forward {
				local.checkKnows(t)
				return
			}
			local.checkKnows(t, "far@10.0.0.1:1", "hub@10.0.0.2:2")

			// The news now goes round in a circle, which must not keep it fresh.
			connect(local, hub)
			far.stop()
			pass(70)
			hub.checkKnows(t)
			bridge.checkKnows(t, "hub@10.0.0.2:2")
			local.checkKnows(t, "hub@10.0.0.2:2")
		})
	}
}

func TestLateInterface(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := &fakeLAN{down: true}
		a, b := lan.start(t, "a", 1, 1, false), lan.start(t, "b", 2, 0, false)
		pass(31)
		lan.mu.Lock()
		lan.down = false
		lan.mu.Unlock()
		pass(5)
		b.checkKnows(t, "a@10.0.0.1:1")
		a.book.check(t, "cannot announce", "works again")
	})
}

func TestNodeWithTwoAddressesKeepsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := new(fakeLAN).start(t, "n", 9, 0, false)
		hear := func(endpoint string) {
			n.Hear(connectionFrom(n.addr), []wire.Announcement{{Name: "a", Endpoint: endpoint, Master: true}})
		}
		for range 10 {
			hear("10.0.0.1:1")
			pass(5)
			hear("10.0.1.1:1")
			n.checkKnows(t, "a@10.0.0.1:1")
		}
		pass(10)
		hear("10.0.1.1:1")
		n.checkKnows(t, "a@10.0.1.1:1")
	})
}

func TestTableIsBounded(t *testing.T) {
	d := NewDiscovery(hclog.NewNullLogger(), conf.Discovery{Interval: interval}, "self", netip.AddrPort{})
	escaped := strings.Repeat("<", 251)
	for i := range 10 * maxNeighbours {
		d.Hear(connectionFrom(netip.MustParseAddr("10.0.0.1")), []wire.Announcement{{Name: fmt.Sprintf("%04d", i) + escaped, Endpoint: ":1", Master: true}})
	}
	if got := d.Report(); len(got) != maxNeighbours || got[0].Name != "0000"+escaped {
		t.Errorf("the table has %d nodes from %s, want the first %d", len(got), got[0].Name, maxNeighbours)
	}

	told, _ := d.Tell()
	if _, err := wire.Append(nil, wire.Announce{Nodes: told}); err != nil || len(told) == 0 {
		t.Errorf("passed on %d nodes: %v", len(told), err)
	}
}

func TestLocate(t *testing.T) {
	for _, tt := range []struct{ endpoint, from, want string }{
		{":2210", "::ffff:10.0.0.1", "10.0.0.1:2210"},
		{"0.0.0.0:02210", "10.0.0.1", "10.0.0.1:2210"},
		{"[::]:2210", "fe80::1%eth0", "[fe80::1%eth0]:2210"},
		{"master.example:1", "10.0.0.1", "master.example:1"},
		{"127.0.0.1:1", "::1", "127.0.0.1:1"},
		{"127.0.0.1:1", "10.0.0.1", ""},
		{"[::ffff:127.0.0.1]:1", "10.0.0.1", ""},
		{"LocalHost:1", "10.0.0.1", ""},
		{"[fe80::1%eth0]:1", "10.0.0.1", ""},
		{"239.0.0.1:1", "10.0.0.1", ""},
		{"a b:1", "10.0.0.1", ""},
		{"a:0", "10.0.0.1", ""},
		{"a:65536", "10.0.0.1", ""},
		{"a", "10.0.0.1", ""},
		{strings.Repeat("a", 253) + ":2210", "10.0.0.1", ""},
	} {
		host, port, err := locate(wire.Announcement{Name: "a", Endpoint: tt.endpoint}, netip.MustParseAddr(tt.from))
		if (err != nil) != (tt.want == "") || err == nil && net.JoinHostPort(host, port) != tt.want {
			t.Errorf("%s from %s: got %s, %s, %v; want %q", tt.endpoint, tt.from, host, port, err, tt.want)
		}
	}
}

func TestPublish(t *testing.T) {
	for _, tt := range []struct{ setting, listener, want string }{
		{"", "[::]:7", ":7"},
		{"", "10.0.0.1:7", "10.0.0.1:7"},
		{"gate.example", "10.0.0.1:7", "gate.example:7"},
		{"gate.example:9", "10.0.0.1:7", "gate.example:9"},
		{"2001:db8::1", "[::]:7", "[2001:db8::1]:7"},
		{"[2001:db8::1]", "[::]:7", "[2001:db8::1]:7"},
	} {
		if got := publish(tt.setting, netip.MustParseAddrPort(tt.listener)); got != tt.want {
			t.Errorf("%+v: got %s", tt, got)
		}
	}
}

func TestBeaconBytes(t *testing.T) {
	b := beacon{asks: true, masters: []wire.Announcement{{Name: "a", Endpoint: ":7", Master: true, Age: 258 * time.Millisecond}}}
	const want = "NBSD\x01\x01\x00\x00\x01\x02\x01a\x02:7"
	if got := b.datagrams(); len(got) != 1 || string(got[0]) != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for cut := beaconHeader + 1; cut < len(want); cut++ {
		_, err := parseBeacon([]byte(want[:cut]))
		checkFault(t, err, "cut short")
	}
	_, err := parseBeacon([]byte("NBSD\x02\x00"))
	checkFault(t, err, "version 2")
}

func TestLongBeaconIsSplit(t *testing.T) {
	long := wire.Announcement{Name: strings.Repeat("n", 255), Endpoint: strings.Repeat("e", 255), Master: true}
	sent := beacon{masters: slices.Repeat([]wire.Announcement{long}, maxNeighbours+1)}
	var got []wire.Announcement
	for _, data := range sent.datagrams() {
		b, err := parseBeacon(data)
		checkFault(t, err, "")
		got = append(got, b.masters...)
	}
	if !slices.Equal(got, sent.masters) {
		t.Errorf("%d of %d announcements came through", len(got), len(sent.masters))
	}
}

func FuzzBeacon(f *testing.F) {
	f.Add([]byte("NBSD\x01\x01\x00\x00\x01\x02\x01a\x02:7"))
	f.Add([]byte("NBSD\x01\x00\x00\x00\x00\x00\x01b\x07[::1]:7"))
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := parseBeacon(data)
		if err != nil {
			return
		}
		if again := b.datagrams(); len(again) != 1 || !bytes.Equal(again[0][beaconHeader:], data[beaconHeader:]) {
			t.Fatalf("%q came back as %q", data, again)
		}
		// Whatever a node takes in, it must be able to pass on.
		d := NewDiscovery(hclog.NewNullLogger(), conf.Discovery{Interval: interval}, "self", netip.AddrPort{})
		d.Hear(connectionFrom(netip.IPv6Loopback()), b.masters)
		for _, data := range (beacon{masters: d.announce(everyone)}).datagrams() {
			if _, err := parseBeacon(data); err != nil {
				t.Fatal(err)
			}
		}
	})
}
