// Package server serves the spool to clients, and keeps each one's queue.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

// Hooks are what the server needs of the rest of the node.
type Hooks struct {
	// Command runs one of wire's commands, and returns its answer as JSON.
	Command func(ctx context.Context, name string) ([]byte, error)
	// ProvedName returns the name that a peer's certificate proves, if any.
	ProvedName func(tls.ConnectionState) string
	// Offered, if set, feeds from a listed master that has dialled this node.
	// Key tells such masters apart.
	Offered func(ctx context.Context, conn *wire.Conn, key string) error
	// AwaitFile returns the path by which NBS2 announces a product, once its file is there.
	AwaitFile func(context.Context, *feed.Product) (string, error)
	// Gossip, if set, is told and asked of other nodes.
	Gossip wire.Gossip
}

// A Server is safe for concurrent use.
type Server struct {
	log    hclog.Logger
	name   string
	spool  *spool.Spool
	hooks  Hooks
	config atomic.Pointer[Config]
	queues *queues
	sums   blockSums

	listener net.Listener // nil if the node does not listen
	control  net.Listener
	lobby    lobby

	clients                  atomic.Int64
	sent, filtered, rejected atomic.Uint64
}

// New restores the clients' queues, and opens the port and the control socket
// in stateDir. Run must follow.
func New(log hclog.Logger, name, stateDir string, sp *spool.Spool, config *Config, hooks Hooks) (*Server, error) {
	s := &Server{log: log, name: name, spool: sp, hooks: hooks, queues: loadQueues(log, sp)}
	s.config.Store(config)
	var err error
	if config.Enabled() {
		if s.listener, err = net.Listen("tcp", config.Listen()); err != nil {
			return nil, fmt.Errorf("%w; stop what uses the port, or set servername and serverport", err)
		}
	}
	if s.control, err = listenControl(stateDir); err != nil {
		s.closeListeners()
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	return s, nil
}

func (s *Server) closeListeners() {
	for _, l := range []net.Listener{s.listener, s.control} {
		if l != nil {
			_ = l.Close()
		}
	}
}

// Reconfigure applies new rules and timeouts, to connected clients too.
func (s *Server) Reconfigure(config *Config) { close(s.config.Swap(config).replaced) }

// Address returns where the server listens, or "".
func (s *Server) Address() string {
	if s.listener == nil {
		return ""
	}
	return s.listener.Addr().String()
}

// Report returns the state of the server and of each queue.
func (s *Server) Report() report.Server {
	return report.Server{
		Address: s.Address(), Clients: s.queues.report(),
		SentBytes: s.sent.Load(), Filtered: s.filtered.Load(), Rejected: s.rejected.Load(),
	}
}

// Run serves until ctx ends, and returns once every connection is closed.
func (s *Server) Run(ctx context.Context) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer s.closeListeners()
	for _, l := range []net.Listener{s.listener, s.control} {
		if l != nil {
			connections.Go(func() { s.acceptLoop(ctx, l, &connections) })
		}
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.queues.review()
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Server) acceptLoop(ctx context.Context, l net.Listener, connections *sync.WaitGroup) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Usually descriptors have run out, and some will come free.
			s.log.Error("cannot accept a connection", "cause", err)
			wait.For(ctx, 100*time.Millisecond)
			continue
		}
		connections.Go(func() {
			defer func() { _ = conn.Close() }()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			if err := s.serve(ctx, conn); err != nil && ctx.Err() == nil {
				s.rejected.Add(1)
				s.log.Warn("turned a connection away", "address", conn.RemoteAddr(), "cause", err)
			}
		})
	}
}

var errBusy = errors.New("the master has as many clients as server_maxclients allows")

// seat counts a client against server_maxclients until leave is called.
func (s *Server) seat(v *visitor, config *Config) (leave func(), err error) {
	if v.local || v.dialled {
		return func() {}, nil
	}
	leave = func() { s.clients.Add(-1) }
	if n := s.clients.Add(1); config.MaxClients > 0 && n > int64(config.MaxClients) {
		leave()
		return nil, errBusy
	}
	return leave, nil
}
