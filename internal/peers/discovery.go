package peers

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

// roundSpacing is the least time between two rounds, however much news there is.
const roundSpacing = 250 * time.Millisecond

// Discovery tells other nodes of this one, and keeps a table of the masters
// that it hears of, by multicast or through the nodes it is connected to. It
// works in rounds: one each interval, and one soon after any news.
type Discovery struct {
	log      hclog.Logger
	settings conf.Discovery
	self     wire.Announcement
	join     func(conf.Discovery) (medium, error)
	news     wait.Signal

	mu    sync.Mutex
	table table
	round chan struct{}

	// Only Run uses these.
	lan       medium // nil while the group cannot be joined
	lanFault  string
	receiving sync.WaitGroup
}

// NewDiscovery returns the discovery of the node of that name. listener is the
// address that its server got, and not valid if it has none.
func NewDiscovery(log hclog.Logger, settings conf.Discovery, name string, listener netip.AddrPort) *Discovery {
	d := &Discovery{
		log:      log,
		settings: settings,
		self:     wire.Announcement{Name: name},
		join:     joinGroup,
		news:     wait.NewSignal(),
		table:    table{interval: settings.Interval, neighbours: map[string]neighbour{}},
		round:    make(chan struct{}),
	}
	if listener.IsValid() {
		d.self.Master, d.self.Endpoint = true, publish(settings.Address, listener)
	}
	return d
}

// publish returns the endpoint to announce, given the setting: a host, host:port or nothing.
func publish(address string, listener netip.AddrPort) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	if addr := listener.Addr().Unmap(); address == "" && !addr.IsUnspecified() && addr.Zone() == "" {
		address = addr.String()
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(int(listener.Port())))
}

// Run holds rounds until ctx ends. A node that cannot use multicast, perhaps
// because its interface is not up yet, goes on without and tries again.
func (d *Discovery) Run(ctx context.Context) error {
	defer d.leave()
	for {
		d.holdRound()
		due := time.After(d.settings.Interval)
		if !wait.For(ctx, min(roundSpacing, d.settings.Interval)) {
			return nil
		}
		select {
		case <-due:
		case <-d.news:
		case <-ctx.Done():
			return nil
		}
	}
}

func (d *Discovery) holdRound() {
	d.mu.Lock()
	gone := d.table.expire()
	close(d.round)
	d.round = make(chan struct{})
	d.mu.Unlock()
	for _, name := range gone {
		d.log.Info("forgot a node that is no longer announced", "name", name)
	}

	fault := ""
	if err := d.multicast(); err != nil {
		fault = rootCause(err).Error()
		if fault != d.lanFault {
			d.log.Warn("cannot announce by multicast; check discovery_interface and the route to the group", "group", d.settings.Group, "error", err)
		}
		d.leave()
	} else if d.lanFault != "" {
		d.log.Info("multicast works again", "group", d.settings.Group)
	}
	d.lanFault = fault
}

func (d *Discovery) multicast() error {
	b := beacon{asks: d.lan == nil}
	if d.lan == nil {
		lan, err := d.join(d.settings)
		if err != nil {
			return err
		}
		d.lan = lan
		d.receiving.Go(func() { d.receive(lan) })
	}
	b.masters = d.announce(func(n report.Neighbour) bool { return d.settings.Forward && n.Relayed })
	if !b.asks && len(b.masters) == 0 {
		return nil
	}
	for _, datagram := range b.datagrams() {
		if err := d.lan.send(datagram); err != nil {
			return err
		}
	}
	return nil
}

func (d *Discovery) leave() {
	if d.lan != nil {
		d.lan.Close()
		d.receiving.Wait()
		d.lan = nil
	}
}

func (d *Discovery) receive(lan medium) {
	buf := make([]byte, maxBeacon+1)
	for {
		n, from, err := lan.receive(buf)
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				d.log.Warn("cannot hear announcements any more; restart the node", "error", err)
			}
			return
		}
		b, err := parseBeacon(buf[:n])
		if err != nil {
			d.log.Warn("ignored an announcement", "from", from, "error", err)
			continue
		}
		d.learn(from, b.masters, false)
		if b.asks {
			d.news.Raise()
		}
	}
}

// Hear takes in the announcements of a connected node.
func (d *Discovery) Hear(conn *wire.Conn, announcements []wire.Announcement) {
	if from, ok := conn.Net.RemoteAddr().(*net.TCPAddr); ok {
		d.learn(from.AddrPort().Addr(), announcements, true)
	}
}

func (d *Discovery) learn(from netip.Addr, announcements []wire.Announcement, relayed bool) {
	for _, a := range announcements {
		if !a.Master || a.Name == d.self.Name {
			continue
		}
		d.mu.Lock()
		changed, err := d.table.add(a, from, relayed)
		endpoint := d.table.neighbours[a.Name].endpoint()
		d.mu.Unlock()
		switch {
		case errors.Is(err, errLocalEndpoint):
			// Usual where a relay shares a host with its master, and it recurs each round.
			d.log.Debug("ignored an announcement", "from", from, "name", a.Name, "error", err)
		case err != nil:
			d.log.Warn("ignored an announcement", "from", from, "name", a.Name, "error", err)
		case changed:
			d.log.Info("discovered a node", "name", a.Name, "endpoint", endpoint, "from", from)
			d.news.Raise()
		}
	}
}

// Tell returns what to announce to a connected node, and when to do so again:
// this node, and as many of those that it knows as fit into one frame.
func (d *Discovery) Tell() ([]wire.Announcement, time.Duration) {
	list := d.announce(everyone)
	// Only a table full of very long names is too large, and it must not end a feed.
	for {
		if _, err := wire.Append(nil, wire.Announce{Nodes: list}); err == nil {
			return list, d.settings.Interval
		}
		list = list[:len(list)*3/4]
	}
}

func everyone(report.Neighbour) bool { return true }

func (d *Discovery) nextRound() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.round
}

// announce lists this node and the chosen neighbours. Each carries the age of
// its news, so that nodes cannot keep a dead one alive by telling each other.
func (d *Discovery) announce(chosen func(report.Neighbour) bool) []wire.Announcement {
	var list []wire.Announcement
	if d.self.Master {
		list = append(list, d.self)
	}
	for _, n := range d.Report() {
		if chosen(n) {
			list = append(list, wire.Announcement{Name: n.Name, Endpoint: n.Endpoint, Master: true, Age: time.Since(n.Heard)})
		}
	}
	return list
}

// Report returns the masters that have been heard of, in the order of their names.
func (d *Discovery) Report() []report.Neighbour {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table.list()
}
