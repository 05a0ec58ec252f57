// Package conf reads a node's settings, in Nbsp's syntax or in INI, through
// one table that declares each setting once. The commented files that are
// shipped with the daemons lie beside it.
package conf

//go:generate go test -run TestGeneratedFiles -update

import (
	"io/fs"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/inifile"
)

// A Program selects the defaults of one of the two daemons.
type Program string

// The daemons.
const (
	Nbspd     Program = "nbspd"
	Nbspslave Program = "nbspslave"
)

// Settings is everything that configures a node, checked and with every
// default filled in. Each part of the node takes the struct of its name.
// Nothing changes a Settings once it is loaded: a reload makes a new one.
type Settings struct {
	Node      Node
	Spool     Spool
	Broadcast Broadcast
	Inbox     Inbox
	Fifo      Fifo
	Files     Files
	Filters   Filters
	Accept    Accept
	Server    Server
	Slave     Slave
	Retry     Retry
	Discovery Discovery
	TLS       TLS
	HTTP      HTTP
	Netfilter Netfilter

	// ActionFiles are the actions.conf files found, the one that wins last.
	ActionFiles []string
	// Ignored names the settings of Nbsp that were given and mean nothing here.
	Ignored []string
	// Warnings describe settings that are valid but probably not what was meant.
	Warnings []string

	program Program
	entries []entry           // every setting, in the table's order
	origins map[string]Origin // of those that were given
	sources sources
}

// Node is the process as a whole.
type Node struct {
	Name        string // empty: a UUID that is kept in StateDir
	StateDir    string
	LogLevel    hclog.Level
	PIDFile     string // empty: none
	PIDFileMode fs.FileMode
	User        string   // empty: whoever started the daemon
	Groups      []string // the main group first
	Umask       fs.FileMode
	FeedMode    FeedMode
}

// A FeedMode is the set of sources that are switched on, besides the inbox
// and insert, which always are.
type FeedMode int

// The bits of a FeedMode.
const (
	FeedBroadcast FeedMode = 1 << iota
	FeedMasters
	FeedFifo
)

// Has reports whether a source is switched on.
func (m FeedMode) Has(source FeedMode) bool { return m&source != 0 }

// Spool is the log of products and what bounds it.
type Spool struct {
	Type            SpoolType
	Retention       Retention // on disk
	MaxSize         int64
	MaxPercent      int
	MaxAge          time.Duration
	MemorySize      int64
	MaxFiles        int // plain files; 0: no limit
	RetainMode      RetainMode
	MinFree         int64
	CheckInterval   time.Duration // of age and free space
	PurgeOnOverload bool
	MaxProductSize  int64
}

// A SpoolType says where products and state are kept.
type SpoolType int

// The values of feature(spooltype).
const (
	SpoolDisk            SpoolType = 1
	SpoolMemory          SpoolType = 2
	SpoolMemoryDiskState SpoolType = 3 // positions and identities on disk
)

// InMemory reports whether products are kept in memory.
func (t SpoolType) InMemory() bool { return t != SpoolDisk }

// A Retention says which limit bounds a spool on disk.
type Retention string

// The values of spool_retention.
const (
	RetainSize    Retention = "size"
	RetainPercent Retention = "percent"
	RetainTime    Retention = "time"
)

// A RetainMode says what gives way when undelivered products fill the spool.
type RetainMode string

// The values of spool_retain_mode.
const (
	DropOld RetainMode = "drop_old"
	DropNew RetainMode = "drop_new"
)

// Broadcast is the reception of SBN frames.
type Broadcast struct {
	// Channels are multicast groups, or unicast addresses for plain UDP. A
	// product's channel index is the position in this list.
	Channels      []netip.AddrPort
	InterfaceName string
	InterfaceIP   netip.Addr // not valid: unset
	ReceiveBuffer int        // bytes; 0: the receiver chooses
}

// Inbox is the watched folder.
type Inbox struct {
	Dir    string
	Settle time.Duration // how long a file must stay unchanged
	Rescan time.Duration
}

// Fifo is the infeed fifo. Mode and Group also serve the fifos among Slave.Masters.
type Fifo struct {
	Path  string
	Mode  fs.FileMode
	Group string // empty: the daemon's
}

// Files is the tree of plain product files.
type Files struct {
	Enabled  bool
	Dir      string
	FileMode fs.FileMode // before the umask
	DirMode  fs.FileMode // before the umask
	StripCCB bool        // spoolsavefmt 1
}

// Filters are the programs that get a line for each product.
type Filters struct {
	Enabled  bool
	Programs []string      // filterlist, or else those that feature(...) enables
	DevDir   string        // empty: none
	Timeout  time.Duration // how long a filter may leave a line unread
}

// Accept holds Nbsp's pattern lists. Nil accepts all; empty rejects all.
type Accept struct {
	Input          *string // acceptpatt
	Filters        *string // filterqacceptpatt
	Server         *string // serverqacceptpatt
	KeepCompressed *string // savezacceptpatt
}

// Server is the listener and its clients' queues.
type Server struct {
	NBS1, NBS2      bool
	Host            string // empty: all addresses
	Port            int    // 0: a free one
	MaxClients      int    // 0: no limit
	SendBuffer      int    // bytes; 0: the system's
	ClientIDTimeout time.Duration
	Timeouts        Timeouts
	ClientOptions   []ClientOption
	MaxBacklog      time.Duration // NoLimit, or how far back a new connection may start

	// Lists of clients, as netfilter reads them. Empty means unset.
	Allow, Deny string
	Publishers  string // who may insert or forward to this node

	HostsAllow, HostsDeny string // paths of the TCP wrappers' files

	ForwardTo []Master // nodes to dial and serve; all of kind Native
}

// NoLimit is a duration that is never reached.
const NoLimit = time.Duration(1<<63 - 1)

// Enabled reports whether the node listens for clients.
func (s Server) Enabled() bool { return s.NBS1 || s.NBS2 }

// Listen returns the address to listen on.
func (s Server) Listen() string { return net.JoinHostPort(s.Host, strconv.Itoa(s.Port)) }

// TimeoutsFor returns the timeouts of the first entry of clientoptions that
// has the client's address or one of its names, or else the general ones.
func (s Server) TimeoutsFor(addr netip.Addr, names ...string) Timeouts {
	for _, option := range s.ClientOptions {
		if ip, err := netip.ParseAddr(option.Host); err == nil && ip.Unmap() == addr.Unmap() {
			return option.Timeouts
		}
		for _, name := range names {
			if strings.EqualFold(strings.TrimSuffix(name, "."), option.Host) {
				return option.Timeouts
			}
		}
	}
	return s.Timeouts
}

// Timeouts are the four client_* settings.
type Timeouts struct {
	WriteTimeout   time.Duration
	WriteRetry     int
	ReconnectSleep time.Duration
	ReconnectRetry int
}

// Stall is how long a client may take nothing before it is disconnected.
func (t Timeouts) Stall() time.Duration { return t.WriteTimeout * time.Duration(t.WriteRetry+1) }

// Window is how long a queue is held for a client that has gone.
func (t Timeouts) Window() time.Duration { return t.ReconnectSleep * time.Duration(t.ReconnectRetry) }

// A ClientOption is an entry of clientoptions, with the general settings
// filled in for the values that it leaves out.
type ClientOption struct {
	Host string // a name or an address
	Timeouts
}

// Slave is whom the node feeds from, and what it asks of them.
type Slave struct {
	Masters  []Master // empty unless FeedMode has FeedMasters
	Start    Start
	Match    string // terms; empty: everything
	Express  string // terms; empty: nothing
	Compress bool
	Link     Link // for masters that are found by discovery or DNS
}

// Start is where a slave with no saved position begins.
type Start struct {
	From From
	Age  time.Duration // with FromAge
}

// A From is a kind of Start.
type From string

// The values of slave_start.
const (
	FromOldest From = "oldest"
	FromNow    From = "now"
	FromLatest From = "latest"
	FromAge    From = "age"
)

// Link holds the slave_* settings that one master can override.
type Link struct {
	ReadTimeout   time.Duration
	ReadRetry     int
	RetryDelay    time.Duration // the back-off's base: slave_reopen_timeout_secs where set, else Retry.Delay
	ReceiveBuffer int           // bytes; 0: the system's
}

// Silence is how long a master may send nothing before it is dialled again.
func (l Link) Silence() time.Duration { return l.ReadTimeout * time.Duration(l.ReadRetry+1) }

// Retry is the back-off and the blacklist.
type Retry struct {
	Delay             time.Duration
	Multiplier        float64
	Count             int // may be 0 or less
	FailureThreshold  int // 0: no blacklist
	BlacklistInterval time.Duration
}

// Discovery is how nodes find each other.
type Discovery struct {
	Enabled   bool
	Group     netip.AddrPort
	Interface string // a name; empty: the system's choice
	Address   string // host or host:port to publish; empty: the announcement's source
	Forward   bool   // multicast what is heard from connected nodes
	Interval  time.Duration
}

// TLS holds the node's certificate and whom it trusts. The paths name PEM files.
type TLS struct {
	Cert, Key  string // both or neither
	CA         string // empty: the system's roots for masters, and no client certificates
	ClientAuth ClientAuth
}

// A ClientAuth says whether a client must show a certificate.
type ClientAuth string

// The values of tls_client_auth.
const (
	CertOptional ClientAuth = "optional"
	CertRequired ClientAuth = "required" // which also shuts out clients without TLS
)

// HTTP is the status page, /metrics and /healthz.
type HTTP struct {
	Enabled bool
	Listen  string
	Hosts   []string      // further names under which a browser may ask for the page
	Silence time.Duration // without a product for this long /healthz is red; 0: never
}

// Netfilter says where the rules are.
type Netfilter struct {
	Enabled bool
	// Files are the netfilter.conf that holds rules, if any, and then the
	// netfilter.rc files in the order of evaluation. Empty unless Enabled.
	Files []string

	// These two apply to netfilter.rc alone.
	AllowDefault bool // the verdict that its rules start from
	Body         bool // whether its rules see rc(body)
}

// An Origin is where a setting got its value.
type Origin struct {
	File string // or "--set", "command line" or "default"
	Line int    // 0 outside a file
}

func (o Origin) String() string {
	if o.Line == 0 {
		return o.File
	}
	return o.File + ":" + strconv.Itoa(o.Line)
}

// Origin returns where the setting of that name got its value.
func (s *Settings) Origin(name string) Origin {
	if origin, ok := s.origins[name]; ok {
		return origin
	}
	return Origin{File: "default"}
}

// isSet reports whether the setting of that name was given a value.
func (s *Settings) isSet(name string) bool {
	_, ok := s.origins[name]
	return ok
}

// Blame adds a setting's origin and name to an error in its value. It returns
// nil for nil.
func (s *Settings) Blame(name string, err error) error {
	if err == nil {
		return nil
	}
	origin := s.Origin(name)
	return inifile.Errorf(origin.File, origin.Line, "%s: %w", name, err)
}
