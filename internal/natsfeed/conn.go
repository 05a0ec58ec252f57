// Package natsfeed is how products travel through NATS JetStream: the
// connection, the streams, and the form of the messages, which
// docs/repositories.md describes. Publishing and receiving are in sink and source.
package natsfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"example.com/nbspd/conf"
)

const (
	dialTimeout = 5 * time.Second
	// TransferPatience is how long a few large messages may take to cross the link.
	TransferPatience = 15 * time.Second
	// answerPatience is how long a stream may take to answer. It is short, since
	// a leader that has died never does, and nor do the rest during the election.
	answerPatience = 5 * time.Second
	// pingInterval finds a dead server on an idle connection, after three.
	pingInterval = 20 * time.Second
)

// A Conn is one connection to a cluster. It never reconnects: that is left to
// the node's back-off, and to its record of where it had got to.
type Conn struct {
	Layout
	JetStream jetstream.JetStream

	nats *nats.Conn
	life context.Context
	end  context.CancelCauseFunc
}

// Dial connects to any one server of a cluster. The connection ends with ctx.
func Dial(ctx context.Context, cluster conf.NATS) (*Conn, error) {
	layout, err := NewLayout(cluster)
	if err != nil {
		return nil, err
	}
	options, err := securityOptions(cluster)
	if err != nil {
		return nil, err
	}
	c := &Conn{Layout: layout}
	c.life, c.end = context.WithCancelCause(ctx)
	c.nats, err = nats.Connect(cluster.Servers, append(options,
		nats.Name("nbspd"),
		nats.NoReconnect(),
		nats.SkipHostLookup(), // the dialer does it, and can be interrupted
		nats.SetCustomDialer(dialer{c.life}),
		nats.Timeout(dialTimeout),
		nats.PingInterval(pingInterval),
		nats.FlusherTimeout(TransferPatience),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.end(err) }),
		nats.ClosedHandler(func(closed *nats.Conn) {
			c.end(fmt.Errorf("the connection to NATS has ended: %w", cmp.Or(closed.LastError(), nats.ErrConnectionClosed)))
		}),
	)...)
	if errors.Is(err, nats.ErrNoServers) {
		err = errors.New("connection refused; check that its servers are running")
	}
	if err == nil {
		c.JetStream, err = jetstream.New(c.nats, jetstream.WithDefaultTimeout(answerPatience))
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("cannot connect to NATS at %s: %w", cluster.Servers, err)
	}
	return c, nil
}

// Context ends when the connection does, with the reason as its cause.
func (c *Conn) Context() context.Context { return c.life }

// Blame returns why the connection ended, if it has, and otherwise err.
func (c *Conn) Blame(err error) error { return cmp.Or(context.Cause(c.life), err) }

// Close ends the connection at once.
func (c *Conn) Close() {
	c.end(nats.ErrConnectionClosed)
	c.nats.Close()
}

// Flush waits until the server has read all that was sent.
func (c *Conn) Flush() error {
	if err := c.nats.FlushTimeout(TransferPatience); err != nil {
		return c.Blame(fmt.Errorf("the NATS server does not answer: %w", err))
	}
	return nil
}

// A dialer makes sockets that close when ctx ends. The library's own Close
// waits for a write, which a stalled server would hold up.
type dialer struct{ ctx context.Context }

func (d dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(d.ctx, network, address)
	if err == nil {
		context.AfterFunc(d.ctx, func() { conn.Close() })
	}
	return conn, err
}

// securityOptions reads the files anew, so renewed ones need no restart.
func securityOptions(cluster conf.NATS) ([]nats.Option, error) {
	var options []nats.Option
	if cluster.TLS == "1" {
		options = append(options, nats.Secure())
	}
	if cluster.CA != "" {
		options = append(options, nats.RootCAs(cluster.CA))
	}
	if cluster.Cert != "" {
		options = append(options, nats.ClientCert(cluster.Cert, cluster.Key))
	}
	secret, err := conf.ReadSecret(cluster.Credentials, cluster.CredentialsEnv)
	if err != nil {
		return nil, err
	}
	text := string(secret)
	if text == "" {
		if text, err = url.PathUnescape(string(cluster.Login)); err != nil {
			return nil, errors.New("the login in the nats:// URL has a bare %; write it as %25")
		}
	}
	if text == "" {
		return options, nil
	}
	login, err := loginOption(text)
	return append(options, login), err
}

// loginOption takes a NATS .creds file's text, USER:PASSWORD, or a token.
func loginOption(secret string) (nats.Option, error) {
	if strings.Contains(secret, "BEGIN NATS USER JWT") {
		if _, err := nkeys.ParseDecoratedUserNKey([]byte(secret + "\n")); err != nil {
			return nil, errors.New("the credentials have a JWT but no user's seed; give the whole .creds file")
		}
		return nats.UserCredentialBytes([]byte(secret + "\n")), nil
	}
	if user, password, ok := strings.Cut(secret, ":"); ok {
		return nats.UserInfo(user, password), nil
	}
	return nats.Token(secret), nil
}
