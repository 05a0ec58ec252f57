package node

import (
	"context"
	"fmt"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/source"
)

// updateMasters has the roster keep a session with each configured source.
func (n *node) updateMasters(c *config) {
	var targets []peers.Target
	masters := c.Slave.Masters
	if c.Node.FeedMode.Has(conf.FeedFifo) {
		masters = append([]conf.Master{{Kind: conf.InfeedFifo, Address: c.Fifo.Path}}, masters...)
	}
	for _, master := range masters {
		targets = append(targets, n.target(c, master))
	}
	n.masters.Update(c.Retry, targets, nil)
}

func (n *node) target(c *config, master conf.Master) peers.Target {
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
	default:
		t.Options += fmt.Sprintf("%q %q %t", c.Slave.Match, c.Slave.Express, c.Slave.Compress)
		upstream, dialer := n.upstream(c, t.Address, master.Link), n.dialer(c, master)
		connect := func(ctx context.Context) (*wire.Conn, error) { return dialer.Connect(ctx, wire.Hello{}) }
		session = func(ctx context.Context, link source.Link) error { return upstream.Session(ctx, link, connect) }
	}
	t.Session = func(ctx context.Context, link *peers.Link) error { return session(ctx, link) }
	return t
}

// upstream returns the reader of a native master, whose position is kept under name.
func (n *node) upstream(c *config, name string, link conf.Link) *source.Upstream {
	return &source.Upstream{
		Log: n.log.Named("masters"), Spool: n.spool, Name: n.name, Queue: n.uuid,
		Source: name, Slave: c.Slave, Silence: link.Silence(), Accept: n.accepts,
	}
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
