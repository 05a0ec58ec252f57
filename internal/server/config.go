package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"example.com/nbspd/conf"
	"example.com/nbspd/netfilter"
)

// A Config is the checked configuration of the server. It never changes: a
// reload makes a new one.
type Config struct {
	conf.Server
	serial      uint64        // tells it from every other
	replaced    chan struct{} // closed once another is in force
	tls         *tls.Config   // nil without a certificate
	tlsRequired bool
	rules       *netfilter.Rules
	admission   netfilter.Admission
	publishers  netfilter.Clients
	accept      *netfilter.Accept
	spoolDir    string
}

var configSerial atomic.Uint64

// Load reads and checks the rules and lists that settings name. It changes nothing.
func Load(settings *conf.Settings, secure *tls.Config) (*Config, error) {
	c := &Config{Server: settings.Server, tls: secure, tlsRequired: settings.TLS.ClientAuth == conf.CertRequired}
	c.serial, c.replaced = configSerial.Add(1), make(chan struct{})
	c.spoolDir = settings.Files.Dir
	var errs []error
	parse := func(name, list string) netfilter.Clients {
		clients, err := netfilter.ParseClients(list)
		errs = append(errs, settings.Blame(name, err))
		return clients
	}
	c.admission = netfilter.Admission{Allow: parse("server_allow", c.Allow), Deny: parse("server_deny", c.Deny)}
	c.publishers = parse("server_publishers", c.Publishers)
	var err error
	if list := settings.Accept.Server; list != nil {
		c.accept, err = netfilter.ParseAccept(*list)
		errs = append(errs, settings.Blame("serverqacceptpatt", err))
	}
	site := netfilter.Site{SpoolDir: settings.Files.Dir, AllowDefault: settings.Netfilter.AllowDefault, NoBody: !settings.Netfilter.Body}
	c.rules, err = site.Load(settings.Netfilter.Files...)
	if errs = append(errs, err); c.Enabled() {
		errs = append(errs, c.admission.CheckWrappers(c.HostsAllow, c.HostsDeny))
	}
	return c, errors.Join(errs...)
}

func (c *Config) needsHosts() bool {
	for _, option := range c.ClientOptions {
		if _, err := netip.ParseAddr(option.Host); err != nil {
			return true
		}
	}
	return c.rules.NeedsHosts() || c.admission.NeedsHosts() || c.publishers.NeedsHosts()
}

// A visitor is the other end of a connection. It belongs to one goroutine.
type visitor struct {
	netfilter.Client
	address  string
	secure   bool
	local    bool // on the control socket, and so bound by no rule
	dialled  bool // by this node, which is admission enough
	resolved bool
}

func (s *Server) newVisitor(conn net.Conn) *visitor {
	tcp, ok := conn.RemoteAddr().(*net.TCPAddr)
	if !ok {
		return &visitor{address: "local", local: true}
	}
	v := &visitor{}
	v.Addr = tcp.AddrPort().Addr().Unmap()
	v.address = v.Addr.String()
	if secured, ok := conn.(*tls.Conn); ok {
		v.secure, v.Name = true, s.hooks.ProvedName(secured.ConnectionState())
	}
	return v
}

// terms are what a configuration gives one visitor.
type terms struct {
	config *Config
	conf.Timeouts
	section string
	match   netfilter.Matcher
	// matcher is the same for all visitors with this match, or empty if it is theirs alone.
	matcher string
}

var (
	errNotAdmitted = errors.New("this address is not admitted; see server_allow and server_deny on the master")
	errNeedsTLS    = errors.New("this master serves only clients with a certificate; connect with nbss://")
	errNoRule      = errors.New("the master's netfilter rules give this client nothing")
)

// admit reports whether a visitor may be connected at all.
func (c *Config) admit(ctx context.Context, v *visitor) error {
	if v.local {
		return nil
	}
	if !v.resolved && c.needsHosts() {
		v.Hosts, v.resolved = netfilter.Resolve(ctx, v.Addr), true
	}
	switch {
	case v.dialled:
	case !c.admission.Admits(v.Client):
		return errNotAdmitted
	case c.tlsRequired && v.Name == "":
		return errNeedsTLS
	}
	return nil
}

// termsFor returns what a visitor may read, or why it may read nothing.
// Turning it away keeps its position, where passing over products would lose them.
func (c *Config) termsFor(ctx context.Context, v *visitor) (terms, error) {
	t := terms{config: c, Timeouts: c.Timeouts}
	if err := c.admit(ctx, v); err != nil || v.local {
		return t, err
	}
	grant := c.rules.For(v.Client)
	if grant.Denied {
		return t, errNoRule
	}
	t.Timeouts = c.TimeoutsFor(v.Addr, append([]string{v.Name}, v.Hosts...)...)
	t.section, t.match = grant.Section, netfilter.Both(c.accept.Matcher(), grant.Matcher)
	if !grant.Personal {
		t.matcher = fmt.Sprintf("%d %q", c.serial, grant.Section)
	}
	return t, nil
}

func (c *Config) mayPublish(v *visitor) bool { return v.local || c.publishers.Contains(v.Client) }
