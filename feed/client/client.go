// Package client reads products from a node and publishes products to it.
//
// A [Subscription] is a stream of samples that reconnects and resumes by
// itself. A [Publisher] stores products, pipelined. A [Topic] puts types on both.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"example.com/nbspd/feed/wire"
)

const defaultPort = "2210"

// A Client is the way to one node. It holds no connection of its own. Set its
// fields before its first use.
type Client struct {
	// Name is shown in the node's status and log.
	Name string
	// TLS, if set, secures the connection. An nbss:// address sets it to the defaults.
	TLS *tls.Config
	// ReceiveBuffer is the size of the socket's buffer; 0 leaves it to the system.
	ReceiveBuffer int

	address  string
	stateDir string
}

// New returns a client of the node at host[:port], nbs://host[:port] or nbss://host[:port].
func New(address string) *Client {
	c := &Client{}
	address, secure := strings.CutPrefix(address, "nbss://")
	if secure {
		c.TLS = &tls.Config{MinVersion: tls.VersionTLS13}
	}
	c.address = strings.TrimSuffix(strings.TrimPrefix(address, "nbs://"), "/")
	if _, _, err := net.SplitHostPort(c.address); err != nil {
		c.address = net.JoinHostPort(strings.Trim(c.address, "[]"), defaultPort)
	}
	return c
}

// Local returns a client of the node that has stateDir, through its control socket.
func Local(stateDir string) *Client { return &Client{stateDir: cmp.Or(stateDir, ".")} }

func (c *Client) String() string { return cmp.Or(c.address, c.stateDir) }

// Connect opens a connection and says Hello, with the client's name. Ending
// ctx later does not close the connection.
func (c *Client) Connect(ctx context.Context, hello wire.Hello) (*wire.Conn, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	hello.Name = c.Name
	greeted, err := wire.Greet(conn, hello)
	if err != nil {
		_ = conn.Close()
		return nil, cause(ctx, err)
	}
	return greeted, nil
}

func (c *Client) dial(ctx context.Context) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, wire.HelloTimeout)
	defer cancel()
	var dialer net.Dialer
	if c.stateDir != "" {
		err = wire.WithControlPath(c.stateDir, func(address string) error {
			conn, err = dialer.DialContext(ctx, "unix", address)
			return err
		})
		return conn, err
	}
	if conn, err = dialer.DialContext(ctx, "tcp", c.address); err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok && c.ReceiveBuffer > 0 {
		_ = tcp.SetReadBuffer(c.ReceiveBuffer) // a wish, which the system caps
	}
	if c.TLS == nil {
		return conn, nil
	}
	config := c.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(c.address)
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			err = fmt.Errorf("the node hung up, as one without tls_cert does: %w", err)
		}
		return nil, errors.Join(fmt.Errorf("TLS handshake: %w", err), conn.Close())
	}
	return secured, nil
}

// cause prefers the end of ctx to the error of the connection that it closed.
func cause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// maxReply is far more than the status of a node with ten thousand clients.
const maxReply = 64 << 20

// Command runs one of wire's commands, such as [wire.CommandStatus], and
// returns the node's answer, which is JSON.
func (c *Client) Command(ctx context.Context, name string) ([]byte, error) {
	conn, err := c.Connect(ctx, wire.Hello{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.Send(wire.Command{Name: name}); err != nil {
		return nil, cause(ctx, err)
	}
	conn.MaxBody = maxReply
	f, err := conn.Next()
	if err != nil {
		return nil, cause(ctx, err)
	}
	if f.Type != wire.TypeReply {
		return nil, f.Unexpected()
	}
	return f.Payload(), nil
}
