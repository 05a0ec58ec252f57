package node

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/source"
)

// updatePeers has a session kept with each source, and with each node to forward to.
func (n *node) updatePeers(c *config) {
	var masters, forwards []peers.Target
	var searches []peers.Search
	if c.Node.FeedMode.Has(conf.FeedFifo) {
		masters = append(masters, n.master(c, conf.Master{Kind: conf.InfeedFifo, Address: c.Fifo.Path}, ""))
	}
	for _, master := range c.Slave.Masters {
		if master.Kind == conf.Auto || master.Kind == conf.SRV {
			searches = append(searches, n.search(c, master))
		} else {
			masters = append(masters, n.master(c, master, ""))
		}
	}
	for _, peer := range c.Server.ForwardTo {
		forwards = append(forwards, n.forward(c, peer))
	}
	n.masters.Update(c.Retry, masters, searches)
	n.forwards.Update(c.Retry, forwards)
}

// search returns the search for the masters that "auto" or "srv:" stands for.
func (n *node) search(c *config, wanted conf.Master) peers.Search {
	s := peers.Search{Name: wanted.String(), Find: peers.SRV(net.DefaultResolver, wanted.Address, c.Retry)}
	if wanted.Kind == conf.Auto {
		s.Find, s.KeepConnected = n.discovery.Matching(wanted.Address), true
	}
	s.Target = func(found report.Neighbour) peers.Target {
		return n.master(c, conf.Master{Kind: conf.Native, Address: found.Endpoint, TLS: wanted.TLS, Link: wanted.Link}, found.Name)
	}
	return s
}

// master returns the target for one source. Announced is its name, if it was discovered.
func (n *node) master(c *config, master conf.Master, announced string) peers.Target {
	t := peers.Target{Address: master.String(), Options: fmt.Sprint(master.Link), Delay: master.RetryDelay}
	log := n.log.Named("masters").With("master", t.Address)
	var session func(context.Context, source.Link) error
	switch master.Kind {
	case conf.NBS1, conf.NBS2:
		session = source.NBS{Log: log, Spool: n.spool, Master: master, SpoolDir: c.Files.Dir, Accept: n.accepts}.Session
	case conf.InfeedFifo:
		fifo := source.Fifo{Log: log, Spool: n.spool, Settings: c.Fifo}
		fifo.Settings.Path = master.Address
		session = fifo.Session
	case conf.JetStream:
		t.Options += fmt.Sprintf("%q %q", c.Slave.Match, string(master.NATS.Login))
		session = source.NATS{Log: log, Spool: n.spool, Master: master, Start: c.Slave.Start, Match: c.match, Accept: n.accepts}.Session
	default:
		t.Options += fmt.Sprintf("%q %q %t %q", c.Slave.Match, c.Slave.Express, c.Slave.Compress, announced)
		upstream, dialer := n.upstream(c, cmp.Or(announced, t.Address), master.Link), n.dialer(c, master)
		if announced != "" && master.TLS {
			// Anybody can announce an endpoint, so it is the name that has to be proved.
			dialer.TLS = dialer.TLS.Clone()
			dialer.TLS.ServerName = announced
		}
		connect := func(ctx context.Context) (*wire.Conn, error) { return dialer.Connect(ctx, wire.Hello{}) }
		session = func(ctx context.Context, link source.Link) error { return upstream.Session(ctx, link, connect) }
	}
	t.Session = func(ctx context.Context, link *peers.Link) error { return session(ctx, link) }
	return t
}

// forward returns the target for a node that this one dials in order to serve it.
func (n *node) forward(c *config, peer conf.Master) peers.Target {
	dialer := n.dialer(c, peer)
	return peers.Target{Address: peer.String(), Session: func(ctx context.Context, link *peers.Link) error {
		return n.server.Forward(ctx, dialer.Connect, link.Established)
	}}
}

// offered feeds from a master that has dialled this node.
func (n *node) offered(ctx context.Context, conn *wire.Conn, key string) error {
	c, call := n.config.Load(), peers.Call{Key: key, Spool: conn.Peer.Spool}
	if conn.Peer.Lane {
		n.callers.OfferLane(call, conn)
		return nil
	}
	lane := func(ctx context.Context) (*wire.Conn, error) { return n.callers.AwaitLane(ctx, call) }
	return n.callers.Answer(ctx, c.Retry, call, func(ctx context.Context, link *peers.Link) error {
		return n.upstream(c, key, c.Slave.Link).Feed(ctx, link, conn, lane)
	})
}

// upstream returns the reader of a native master, whose position is kept under name.
func (n *node) upstream(c *config, name string, link conf.Link) *source.Upstream {
	return &source.Upstream{
		Log: n.log.Named("masters"), Spool: n.spool, Name: n.name, Queue: n.uuid,
		Source: name, Slave: c.Slave, Silence: link.Silence(), Accept: n.accepts, Gossip: n.gossip(c),
	}
}

// gossip is the node's discovery, which is made after the server that it announces.
type gossip struct{ *node }

func (g gossip) Tell() ([]wire.Announcement, time.Duration) { return g.discovery.Tell() }

func (g gossip) Hear(from *wire.Conn, nodes []wire.Announcement) { g.discovery.Hear(from, nodes) }

func (n *node) gossip(c *config) wire.Gossip {
	if !c.Discovery.Enabled {
		return nil
	}
	return gossip{n}
}

// dialer returns the way to a node that speaks the native protocol.
func (n *node) dialer(c *config, peer conf.Master) *client.Client {
	dialer := client.New(peer.Address)
	dialer.Name, dialer.ReceiveBuffer = n.name, peer.ReceiveBuffer
	if peer.TLS {
		dialer.TLS = c.credentials.Client
	}
	return dialer
}

// accepts applies acceptpatt, and counts what it turns away.
func (n *node) accepts(key string) bool {
	ok := n.config.Load().intake.Accept.Accepts(key)
	if !ok {
		n.filtered.Add(1)
	}
	return ok
}
