// Package node joins the parts of a daemon, reloads their configuration and
// stops them in order.
package node

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/server"
	"example.com/nbspd/internal/sink"
	"example.com/nbspd/internal/source"
	"example.com/nbspd/internal/status"
	"example.com/nbspd/internal/version"
	"example.com/nbspd/spool"
)

// A node is a running nbspd or nbspslave.
type node struct {
	program    conf.Program
	log        hclog.Logger
	load       Loader
	name, uuid string
	started    time.Time

	spool     *spool.Spool
	sinks     *sink.Set
	server    *server.Server
	inbox     *source.Inbox
	broadcast *source.Broadcast // nil unless feedmode has it
	masters   *peers.Roster
	forwards  *peers.Set
	callers   *peers.Callers
	discovery *peers.Discovery // nil unless it is on
	monitor   *status.Monitor

	hangups   chan os.Signal
	reloading sync.Mutex
	config    atomic.Pointer[config]
	loaded    atomic.Pointer[report.Config]
	filtered  atomic.Uint64
}

// Run runs a node until ctx ends.
func Run(ctx context.Context, program conf.Program, load Loader, log hclog.Logger) error {
	// SIGHUP is caught from the start, as it would otherwise end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	c, err := loadConfig(load)
	if err != nil {
		return err
	}
	log.SetLevel(c.Node.LogLevel)
	leave, err := settleProcess(c.Node)
	if err != nil {
		return err
	}
	defer leave()

	n := &node{program: program, log: log, load: load, started: time.Now(), hangups: hangups}
	if n.uuid, err = loadUUID(c.Node.StateDir); err != nil {
		log.Warn("cannot keep the node's UUID; it will have another after a restart", "cause", err)
	}
	n.name = cmp.Or(c.Node.Name, n.uuid)
	n.adopt(c)
	n.spool, err = spool.Open(spool.Options{
		Dir: c.Node.StateDir, Settings: c.Spool, Files: c.Files.Enabled, Origin: n.name, Log: log.Named("spool"),
	})
	if err != nil {
		return err
	}
	defer func() {
		// The products are safe, or their sources have been told otherwise.
		if err := n.spool.Close(); err != nil {
			log.Error("the spool did not close cleanly; the next start recovers", "cause", err)
		}
		log.Info("stopped")
	}()
	if err := n.assemble(c); err != nil {
		return err
	}
	log.Info("started", "version", version.String(), "name", n.name, "statedir", c.Node.StateDir, "server", n.server.Address())
	return n.run(ctx)
}

// assemble makes the parts. Consumers come first, so that the spool knows what
// they need before anything can be evicted.
func (n *node) assemble(c *config) (err error) {
	n.sinks = sink.New(n.log.Named("sink"), n.spool, c.sinks)
	if n.inbox, err = source.NewInbox(n.log.Named("inbox"), c.Inbox, n.spool); err != nil {
		return fmt.Errorf("open the inbox: %w", err)
	}
	hooks := server.Hooks{
		Command: n.command, ProvedName: peers.ProvedName, Offered: n.offered, AwaitFile: n.sinks.Files().Await, Gossip: n.gossip(c),
	}
	if n.server, err = server.New(n.log.Named("server"), n.name, c.Node.StateDir, n.spool, c.server, hooks); err != nil {
		return err
	}
	if c.Discovery.Enabled {
		listener, _ := netip.ParseAddrPort(n.server.Address()) // not valid without one
		n.discovery = peers.NewDiscovery(n.log.Named("discovery"), c.Discovery, n.name, listener)
	}
	if c.Node.FeedMode.Has(conf.FeedBroadcast) {
		n.broadcast = source.NewBroadcast(n.log.Named("broadcast"), c.Broadcast, c.intake, n.spool)
	}
	n.masters = peers.NewRoster(n.log.Named("masters"), c.Retry)
	n.forwards = peers.NewSet(n.log.Named("forwardto"), c.Retry)
	n.callers = peers.NewCallers(n.log.Named("masters"))
	n.updatePeers(c)
	n.monitor = status.New(n.log.Named("status"), c.HTTP, n.spool, n.report)
	return nil
}

// run stops the parts in stages: first those that bring products, then those
// that take them, and last the spool, which both need.
func (n *node) run(ctx context.Context) error {
	sources := []part{n.inbox.Run, n.masters.Run, n.watchConfig, n.tellSystemd}
	if n.broadcast != nil {
		sources = append(sources, n.broadcast.Run)
	}
	if n.discovery != nil {
		sources = append(sources, n.discovery.Run)
	}
	defer n.callers.Close()
	return runStages(ctx, sources, []part{n.server.Run, n.forwards.Run, n.sinks.Run, n.monitor.Run}, []part{n.spool.Run})
}

func (n *node) report() report.Node {
	r := report.Node{
		Name: n.name, Program: string(n.program), Version: version.String(), Started: n.started, Now: time.Now(),
		Config: *n.loaded.Load(), Spool: n.spool.Report(), Inbox: n.inbox.Report(),
		Masters: append(n.masters.Report(), n.callers.Report()...), Forwards: n.forwards.Report(),
		Server: n.server.Report(), Sinks: n.sinks.Report(), Filtered: n.filtered.Load(),
	}
	if n.broadcast != nil {
		r.Channels = n.broadcast.Report()
		r.Filtered += n.broadcast.Filtered()
	}
	if n.discovery != nil {
		r.Neighbours = n.discovery.Report()
	}
	return r
}
