package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/spool"
)

const (
	// keepAliveEvery is well inside the 30 s of silence that an Nbsp slave bears.
	keepAliveEvery = 5 * time.Second
	// closeLag is ample for news of a close to get from a socket to its session.
	closeLag = 50 * time.Millisecond
)

// nbsProtocol returns the protocol that a hello asks for, if it is one of Nbsp's.
func nbsProtocol(hello []byte) (nbs.Protocol, bool) {
	for _, p := range []nbs.Protocol{nbs.NBS1, nbs.NBS2} {
		if string(hello) == p.Hello() {
			return p, true
		}
	}
	return 0, false
}

// An nbsSession feeds one NBS1 or NBS2 client, and belongs to one goroutine.
type nbsSession struct {
	server   *Server
	log      hclog.Logger
	conn     *net.TCPConn
	visitor  *visitor
	protocol nbs.Protocol
	terms    terms
	queue    *queue
	reader   *spool.Reader

	links shortLinks
	out   []byte // packets for the next write

	flight                *flight
	written, acknowledged int64
	wrote, progressed     time.Time
}

// serveNBS serves a client until it leaves. It returns an error only if the
// client is turned away, which these protocols cannot explain to it.
func (s *Server) serveNBS(ctx context.Context, conn net.Conn, v *visitor, protocol nbs.Protocol) error {
	t, err := s.config.Load().termsFor(ctx, v)
	if err != nil {
		return err
	}
	tcp, plain := conn.(*net.TCPConn)
	if !plain {
		return fmt.Errorf("%s is served only over plain TCP", protocol.Hello())
	}
	if !t.config.serves(protocol) {
		return fmt.Errorf("it asks for %s, and feature(%sserver) is off", protocol.Hello(), protocol)
	}
	leave, err := s.seat(v, t.config)
	if err != nil {
		return err
	}
	defer leave()
	if err := conn.SetDeadline(time.Time{}); err != nil {
		return err
	}

	n := &nbsSession{server: s, conn: tcp, visitor: v, protocol: protocol, log: s.log.With("address", v.address, "protocol", protocol)}
	n.claim(t)
	defer s.queues.leave(n.queue, false)
	defer n.reader.Close()
	n.log.Info("client connected", "rule", t.section, "position", n.reader.Position().Seq)
	if err := n.run(ctx); ctx.Err() == nil {
		n.log.Info("client disconnected", "queue_held_for", n.terms.Window(), "cause", err)
	}
	return nil
}

func (c *Config) serves(p nbs.Protocol) bool {
	return p == nbs.NBS1 && c.NBS1 || p == nbs.NBS2 && c.NBS2
}

// claim finds the client's queue by its address, and opens its reader there.
func (n *nbsSession) claim(t terms) {
	s, address := n.server, n.visitor.address
	record := queueRecord{
		Identity: n.protocol.String() + " " + address,
		Name:     address, Address: address, Protocol: n.protocol.String(), Rule: t.section, Window: t.Window(),
	}
	if s.queues.connected(record.Identity) {
		time.Sleep(closeLag) // it may be this client's last connection, which then ends at an exact point
	}
	n.queue = s.queues.claim(record, false, func(known feed.Position) feed.Position {
		if known.IsZero() {
			known = s.spool.Newest()
		}
		n.reader = s.spool.NewReader(known, nil)
		return n.reader.Position()
	})
	n.flight = newFlight(n.reader.Position(), minSettleTime)
	n.wrote, n.progressed = time.Now(), time.Now()
	n.apply(t)
}

func (n *nbsSession) apply(t terms) {
	n.terms = t
	n.reader.SetMatch(t.match, t.matcher)
	n.flight.settleTime = max(minSettleTime, t.Window())
	n.server.queues.setTerms(n.queue, t)
}

// period is how often the session looks at its socket and its configuration.
func (n *nbsSession) period() time.Duration {
	return max(min(n.terms.Stall()/4, time.Second), minAckEvery)
}

var errClientClosed = errors.New("it closed the connection")

// run returns why the connection ended, with the queue where the client is to resume.
func (n *nbsSession) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var listener sync.WaitGroup
	var readErr error
	listener.Go(func() {
		_, readErr = io.Copy(io.Discard, n.conn)
		cancel()
		_ = n.conn.SetWriteDeadline(time.Now())
	})
	sendErr := n.send(ctx)
	_ = n.conn.SetReadDeadline(time.Now().Add(closeLag))
	listener.Wait()

	// A system closes a connection in good order only if its program has read
	// all that arrived. A reset is told to just one of reader and writer; the
	// reader would then see an end of file too.
	hungUp := errors.Is(sendErr, context.Canceled) || errors.Is(sendErr, syscall.EPIPE)
	switch {
	case !hungUp:
		return sendErr
	case readErr != nil:
		return readErr
	}
	if unacknowledged, err := sendQueue(n.conn); err == nil {
		n.flight.acknowledge(n.written-unacknowledged, time.Now())
		n.server.queues.move(n.queue, n.flight.received)
	}
	return errClientClosed
}

func (n *nbsSession) send(ctx context.Context) error {
	ticker := time.NewTicker(n.period())
	defer ticker.Stop()
	for {
		next := n.step
		select {
		case <-n.reader.Ready():
		case <-ticker.C:
			next = n.keepAlive
		case <-ctx.Done():
			return ctx.Err()
		}
		if config := n.server.config.Load(); config != n.terms.config {
			t, err := config.termsFor(ctx, n.visitor)
			if err != nil {
				return err
			}
			n.apply(t)
			ticker.Reset(n.period())
		}
		if err := next(ctx); err != nil {
			return err
		}
		if err := n.observe(); err != nil {
			return err
		}
	}
}
