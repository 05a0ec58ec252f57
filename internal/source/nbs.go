package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

// refusalWait is how long a master has to hang up on a hello. It sends no
// greeting, so one that stays connected and silent has accepted it.
const refusalWait = 500 * time.Millisecond

// NBS is a slave of one master that speaks NBS1 or NBS2.
type NBS struct {
	Log    hclog.Logger
	Spool  *spool.Spool
	Master conf.Master
	// SpoolDir is where the files that an NBS2 master names are found.
	SpoolDir string
	// Accept applies acceptpatt to the fname of a product from NBS1.
	Accept func(fname string) bool
}

// Session dials the master once, stores what it sends, and returns why that ended.
func (s NBS) Session(ctx context.Context, link Link) error {
	protocol := nbs.Protocol(s.Master.Kind)
	conn, err := s.dial(ctx, protocol)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()

	storing, stop := wait.WithGrace(ctx, grace)
	defer stop()
	in := &masterConn{ctx: ctx, conn: conn, link: link, silence: s.Master.Silence()}
	out := &intake{log: s.Log.With("peer", s.Master.String()), spool: s.Spool, link: link}
	if protocol == nbs.NBS1 {
		err = s.receiveFiles(storing, nbs.NewReader(in), out)
	} else {
		err = s.receivePaths(storing, nbs.NewReader(in), out)
	}
	if err := out.flush(storing); err != nil {
		return err
	}

	timedOut := errors.Is(err, os.ErrDeadlineExceeded)
	if timedOut && (ctx.Err() != nil || protocol == nbs.NBS2) {
		// All that was read is stored, and nothing suggests a broken link: NBS2 has no keep-alive.
		_ = conn.SetLinger(-1)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case timedOut:
		return fmt.Errorf("nothing came for %v; if the feed is that quiet, raise slave_read_timeout_secs", in.silence)
	case !in.accepted:
		return fmt.Errorf("the master hung up at once (%w); check that it has feature(%sserver) on and admits this address", err, protocol)
	case errors.Is(err, io.EOF):
		return errors.New("the master closed the connection")
	}
	return err
}

func (s NBS) dial(ctx context.Context, protocol nbs.Protocol) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: s.Master.Silence()}
	c, err := dialer.DialContext(ctx, "tcp", s.Master.Address)
	if err != nil {
		return nil, err
	}
	conn := c.(*net.TCPConn)
	// An orderly close tells nbspd that everything read was stored. Until that
	// is so, any end of this process must reset the connection instead.
	err = conn.SetLinger(0)
	if size := s.Master.ReceiveBuffer; err == nil && size > 0 {
		err = conn.SetReadBuffer(size)
	}
	if err == nil {
		_, err = io.WriteString(conn, protocol.Hello())
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// A masterConn reads from a master until it falls silent or ctx ends.
type masterConn struct {
	ctx      context.Context
	conn     net.Conn
	link     Link
	silence  time.Duration
	accepted bool
}

func (m *masterConn) Read(b []byte) (int, error) {
	if m.accepted {
		return m.readWithin(b, m.silence)
	}
	n, err := m.readWithin(b, refusalWait)
	if n == 0 && (m.ctx.Err() != nil || !errors.Is(err, os.ErrDeadlineExceeded)) {
		return 0, err
	}
	m.accepted = true
	m.link.Established("")
	return n, nil
}

func (m *masterConn) readWithin(b []byte, limit time.Duration) (int, error) {
	if err := m.conn.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return 0, err
	}
	if m.ctx.Err() != nil { // the new deadline may have replaced the one that ends the session
		return 0, os.ErrDeadlineExceeded
	}
	return m.conn.Read(b)
}
