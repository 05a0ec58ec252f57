package wire

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Conn is a connection on which the two sides have said Hello. One goroutine
// may read; Send is safe for any number.
type Conn struct {
	*Reader
	// Net is the connection underneath.
	Net net.Conn
	// Peer is the other side's Hello.
	Peer Hello

	patience atomic.Int64
	received atomic.Int64
	sending  sync.Mutex
}

// HelloTimeout bounds the handshake.
const HelloTimeout = 10 * time.Second

func newConn(conn net.Conn) *Conn {
	c := &Conn{Net: conn}
	c.Reader = NewReader((*patient)(c))
	return c
}

// Greet says Hello on a connection that this side dialled.
func Greet(conn net.Conn, hello Hello) (*Conn, error) {
	c := newConn(conn)
	hello.Version = Version
	if err := conn.SetDeadline(time.Now().Add(HelloTimeout)); err != nil {
		return nil, err
	}
	greeting, err := Append([]byte(Magic), hello)
	if err == nil {
		_, err = conn.Write(greeting)
	}
	if err == nil {
		err = c.Receive(&c.Peer)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, ErrChecksum):
		return nil, fmt.Errorf("no answer to the hello: %w (if that master runs Nbsp, write 1,HOST)", err)
	case err != nil:
		return nil, err
	case c.Peer.Version != Version:
		return nil, &Error{CodeVersion, fmt.Sprintf("the other node speaks version %d of the protocol, and this one %d; upgrade the older", c.Peer.Version, Version)}
	}
	return c, conn.SetDeadline(time.Time{})
}

// Accept reads the Hello that follows Magic, within the connection's deadline.
// The caller answers it with Answer, or with an Error.
func Accept(conn net.Conn) (*Conn, error) {
	c := newConn(conn)
	if err := c.Receive(&c.Peer); err != nil {
		return nil, err
	}
	if c.Peer.Version < Version {
		return nil, c.Refuse(CodeVersion, "this node speaks version %d of the protocol; upgrade the other", Version)
	}
	return c, nil
}

// Answer completes the handshake that Accept began.
func (c *Conn) Answer(hello Hello) error {
	hello.Version = Version
	return c.Send(hello)
}

// SetPatience makes a read fail once the peer has sent nothing for that long.
// Zero leaves the connection's deadline alone.
func (c *Conn) SetPatience(d time.Duration) { c.patience.Store(int64(d)) }

type patient Conn

func (c *patient) Read(b []byte) (int, error) {
	patience := time.Duration(c.patience.Load())
	if patience > 0 {
		if err := c.Net.SetReadDeadline(time.Now().Add(patience)); err != nil {
			return 0, err
		}
	}
	n, err := c.Net.Read(b)
	c.received.Add(int64(n))
	if patience > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the peer sent nothing for %v: %w", patience, os.ErrDeadlineExceeded)
	}
	return n, err
}

// Received returns how many bytes have been read.
func (c *Conn) Received() int64 { return c.received.Load() }

// Append appends the frame of a message.
func Append(b []byte, m Message) ([]byte, error) {
	meta, err := json.Marshal(m)
	if err == nil && len(meta) > MaxMeta {
		err = &Error{CodeInvalid, fmt.Sprintf("the request has %d bytes, and the limit is %d", len(meta), MaxMeta)}
	}
	if err != nil {
		return b, err
	}
	return appendHead(b, m.frameType(), meta, 0), nil
}

// Send writes one message.
func (c *Conn) Send(m Message) error {
	frame, err := Append(nil, m)
	if err != nil {
		return err
	}
	return c.Write(frame)
}

// Write writes whole frames.
func (c *Conn) Write(frames ...[]byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := (*net.Buffers)(&frames).WriteTo(c.Net)
	return err
}

// Reply answers a Command.
func (c *Conn) Reply(answer []byte) error {
	return c.Write(appendHead(nil, TypeReply, nil, len(answer)), answer)
}

// Refuse sends an Error, and returns it.
func (c *Conn) Refuse(code Code, format string, args ...any) error {
	refusal := &Error{code, fmt.Sprintf(format, args...)}
	refusal.Message = refusal.Message[:min(len(refusal.Message), MaxMeta/8)]
	_ = c.Send(refusal) // the connection ends either way
	return refusal
}

// Receive reads the next frame into m.
func (c *Conn) Receive(m Message) error {
	f, err := c.Next()
	if err != nil {
		return err
	}
	return f.Decode(m)
}

// Close closes the connection at once. It leaves out the closing alert of TLS,
// which waits for a peer that has stopped reading; frames show a cut by themselves.
func (c *Conn) Close() error {
	if secured, ok := c.Net.(*tls.Conn); ok {
		return secured.NetConn().Close()
	}
	return c.Net.Close()
}
