package server

import (
	"bytes"
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"example.com/nbspd/feed/wire"
)

// maxUnidentified bounds the connections that have not said what they want.
const maxUnidentified = 1024

// The lobby holds those connections. When it is full the oldest is closed, so
// that ones which stay silent cannot keep out a client that speaks.
type lobby struct {
	mu    sync.Mutex
	conns list.List
}

func (l *lobby) enter(conn net.Conn) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns.Len() >= maxUnidentified {
		_ = l.conns.Remove(l.conns.Front()).(net.Conn).Close()
	}
	place := l.conns.PushBack(conn)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.conns.Remove(place)
	}
}

// tlsRecord is the first byte of a TLS handshake.
const tlsRecord = 0x16

// replayed is a connection whose first bytes have been looked at.
type replayed struct {
	net.Conn
	io.Reader
}

func (r replayed) Read(b []byte) (int, error) { return r.Reader.Read(b) }

// serve finds out which protocol a connection speaks, and serves it. It returns
// an error only for one that was turned away.
func (s *Server) serve(ctx context.Context, conn net.Conn) error {
	config := s.config.Load()
	identified := s.lobby.enter(conn)
	defer identified()
	if err := conn.SetDeadline(time.Now().Add(config.ClientIDTimeout)); err != nil {
		return err
	}
	if tcp, ok := conn.(*net.TCPConn); ok && config.SendBuffer > 0 {
		_ = tcp.SetWriteBuffer(config.SendBuffer) // a wish, which the system caps
	}
	magic := make([]byte, len(wire.Magic))
	_, err := io.ReadFull(conn, magic)
	if errors.Is(err, io.EOF) {
		return nil // a port check
	}
	if err == nil && magic[0] == tlsRecord {
		if config.tls == nil {
			return errors.New("it asks for TLS, and this node has no tls_cert")
		}
		conn = tls.Server(replayed{conn, io.MultiReader(bytes.NewReader(magic), conn)}, config.tls)
		magic = make([]byte, len(wire.Magic))
		_, err = io.ReadFull(conn, magic)
	}
	if err != nil {
		return fmt.Errorf("no hello: %w", err)
	}

	v := s.newVisitor(conn)
	if protocol, ok := nbsProtocol(magic); ok {
		identified()
		return s.serveNBS(ctx, conn, v, protocol)
	}
	if string(magic) != wire.Magic {
		return fmt.Errorf("unknown hello %q", magic)
	}
	native, err := wire.Accept(conn)
	if err != nil {
		return err
	}
	if err := config.admit(ctx, v); err != nil {
		return native.Refuse(wire.CodeDenied, "%v", err)
	}
	if native.Peer.Offer {
		identified()
		return s.offered(ctx, native, v)
	}
	if err := native.Answer(s.hello()); err != nil {
		return err
	}
	request, err := native.Next()
	if errors.Is(err, io.EOF) {
		return nil // a slave that has found itself
	} else if err != nil {
		return err
	}
	identified()
	return s.dispatch(ctx, native, v, request)
}

func (s *Server) hello() wire.Hello {
	return wire.Hello{Name: s.name, Spool: s.spool.ID(), MaxProduct: s.spool.MaxProductSize()}
}

func (s *Server) dispatch(ctx context.Context, conn *wire.Conn, v *visitor, request wire.Frame) error {
	if err := conn.Net.SetDeadline(time.Time{}); err != nil {
		return err
	}
	var subscribe wire.Subscribe
	var command wire.Command
	switch {
	case request.Type == wire.TypePublish:
		return s.publish(ctx, conn, v)
	case request.Decode(&command) == nil:
		return s.command(ctx, conn, v, command.Name)
	case request.Decode(&subscribe) == nil:
		return s.subscribe(ctx, conn, v, subscribe, func() {})
	}
	return conn.Refuse(wire.CodeInvalid, "%v", request.Unexpected())
}

// offered hands on the connection of a master that wants to feed this node.
func (s *Server) offered(ctx context.Context, conn *wire.Conn, v *visitor) error {
	if s.hooks.Offered == nil || !s.config.Load().mayPublish(v) {
		return conn.Refuse(wire.CodeDenied, "this node takes products only from those in its server_publishers")
	}
	if err := errors.Join(conn.Answer(s.hello()), conn.Net.SetDeadline(time.Time{})); err != nil {
		return err
	}
	ctx, cancel := s.whileListed(ctx, conn, v)
	defer cancel()
	// The session reports its own end.
	_ = s.hooks.Offered(ctx, conn, fmt.Sprintf("%s (%s)", cmp.Or(v.Name, v.address), clip(conn.Peer.Name)))
	return nil
}

// whileListed closes conn if a reload takes its visitor off the list of publishers.
func (s *Server) whileListed(ctx context.Context, conn *wire.Conn, v *visitor) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if config := s.config.Load(); config.admit(ctx, v) != nil || !config.mayPublish(v) {
				_ = conn.Close()
				return
			}
		}
	})
	return ctx, func() { cancel(); watcher.Wait() }
}

// Forward serves a node that this one has dialled, as if that node had
// connected. Dial is given the Hello to say; established is called once the
// other node has subscribed. It returns why the connection ended.
func (s *Server) Forward(ctx context.Context, dial func(context.Context, wire.Hello) (*wire.Conn, error), established func(name string)) error {
	hello := s.hello()
	hello.Offer = true
	return s.offer(ctx, dial, hello, established)
}

func (s *Server) offer(ctx context.Context, dial func(context.Context, wire.Hello) (*wire.Conn, error), hello wire.Hello, established func(name string)) error {
	var lane sync.WaitGroup
	defer lane.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := dial(ctx, hello)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var request wire.Subscribe
	if !hello.Lane { // which is not used until a snapshot is over
		conn.SetPatience(wire.HelloTimeout)
	}
	if err := conn.Receive(&request); err != nil {
		return err
	}
	conn.SetPatience(0)
	if request.Lane && !hello.Lane {
		hello.Lane = true
		lane.Go(func() { cancel(fmt.Errorf("express lane: %w", s.offer(ctx, dial, hello, func(string) {}))) })
	}
	v := s.newVisitor(conn.Net)
	v.dialled = true
	return cmp.Or(s.subscribe(ctx, conn, v, request, func() { established(conn.Peer.Name) }), context.Cause(ctx), io.EOF)
}
