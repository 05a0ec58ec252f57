// Package report holds the facts that a node tells about itself. Each part of
// the node fills in its own type; the status page, /metrics and nbspctl show them.
package report

import (
	"time"

	"example.com/nbspd/feed"
)

// Node is the state of a whole node at one moment. Counters start at zero
// when the node does.
type Node struct {
	Name     string    `json:"name"`
	Program  string    `json:"program"`
	Version  string    `json:"version"`
	Started  time.Time `json:"started"`
	Now      time.Time `json:"now"`
	HTTP     string    `json:"http,omitempty"` // the status page's address
	Config   Config    `json:"config"`
	Spool    Spool     `json:"spool"`
	Channels []Channel `json:"channels"`
	Inbox    Inbox     `json:"inbox"`
	Masters  []Peer    `json:"masters"`
	Forwards []Peer    `json:"forwards"`
	Server   Server    `json:"server"`
	Sinks    []Sink    `json:"sinks"`
	// Neighbours are the masters that discovery has heard of.
	Neighbours []Neighbour `json:"neighbours,omitempty"`
	// Filtered counts products that acceptpatt turned away.
	Filtered uint64 `json:"filtered"`

	// The status monitor works these out from the rest.
	Health Health `json:"health"`
	Rate   Rate   `json:"rate"` // over the last minute
	Losses []Loss `json:"losses"`
}

// Config is the result of the last attempt to load the configuration.
type Config struct {
	Loaded time.Time `json:"loaded"`
	Error  string    `json:"error,omitempty"` // why the files on disk are not in force
}

// Spool is the state of the product log.
type Spool struct {
	Retention  string    `json:"retention"` // size, percent, time or memory
	RetainMode string    `json:"retain_mode"`
	Used       int64     `json:"used"`  // bytes, plain files included
	Limit      int64     `json:"limit"` // bytes, after allowing for free space
	MaxAge     float64   `json:"max_age_secs,omitempty"`
	Shrunk     bool      `json:"shrunk"`   // the disk has less room than was asked for
	Draining   int64     `json:"draining"` // bytes left in the old buffer after a switch
	FirstSeq   uint64    `json:"first_seq"`
	LastSeq    uint64    `json:"last_seq"`
	Oldest     time.Time `json:"oldest,omitzero"` // arrival of the first product held
	Newest     time.Time `json:"newest,omitzero"`
	Keys       int       `json:"keys"`
	Full       bool      `json:"full"`            // new products are being refused or held up
	Error      string    `json:"error,omitempty"` // the last write or sync failed

	Stored      uint64 `json:"stored"`
	StoredBytes uint64 `json:"stored_bytes"`
	// DelaySecs sums, over stored products, the time since their first writer stamped them.
	DelaySecs  float64 `json:"delay_secs"`
	Duplicates uint64  `json:"duplicates"`
	Refused    uint64  `json:"refused"` // too large, invalid, or no room
	Evicted    uint64  `json:"evicted"` // removed before a known consumer had them
	Damaged    uint64  `json:"damaged"`

	// CoverSecs is the longest outage of a consumer that the spool can bridge
	// at the present rate. The status monitor sets it once there is a rate.
	CoverSecs *float64 `json:"cover_secs,omitempty"`
}

// Channel is one broadcast address.
type Channel struct {
	Index       int       `json:"index"`
	Address     string    `json:"address"`
	Error       string    `json:"error,omitempty"` // why it is not being received
	LastFrame   time.Time `json:"last_frame,omitzero"`
	Frames      uint64    `json:"frames"`
	Bytes       uint64    `json:"bytes"`
	BadFrames   uint64    `json:"bad_frames"`
	FramesLost  uint64    `json:"frames_lost"` // gaps in the frame sequence, kernel drops aside
	KernelDrops uint64    `json:"kernel_drops"`
	Products    uint64    `json:"products"`
	Incomplete  uint64    `json:"incomplete"`
	Recovered   uint64    `json:"recovered"` // by a retransmission
	Dropped     uint64    `json:"dropped"`   // whole products that were too large, or that the spool could not take
}

// Inbox is the state of the watched folder.
type Inbox struct {
	Dir      string `json:"dir"`
	Waiting  int    `json:"waiting"`
	Taken    uint64 `json:"taken"`
	SetAside uint64 `json:"set_aside"`
	Error    string `json:"error,omitempty"`
}

// A State is what a peer, a client or a sink is doing.
type State string

// The states.
const (
	Connecting  State = "connecting"
	Connected   State = "connected"
	Waiting     State = "waiting" // a peer before its next attempt; a client's queue before it expires
	Blacklisted State = "blacklisted"
	Running     State = "running"
	Slow        State = "slow"
	Failing     State = "failing"
)

// Peer is a node or service that this node dials, or that dialled it to feed it.
type Peer struct {
	Address     string        `json:"address"` // never with credentials
	Name        string        `json:"name,omitempty"`
	Discovered  bool          `json:"discovered"`
	State       State         `json:"state"`
	Since       time.Time     `json:"since"`
	Failures    int           `json:"failures"` // in a row
	NextAttempt time.Time     `json:"next_attempt,omitzero"`
	Error       string        `json:"error,omitempty"`
	Position    feed.Position `json:"position,omitzero"`
	Products    uint64        `json:"products"`
	Bytes       uint64        `json:"bytes"`
	Gaps        uint64        `json:"gaps"`
	Lost        uint64        `json:"lost"` // products in those gaps
}

// Neighbour is a master that was announced, or named in DNS.
type Neighbour struct {
	Name     string    `json:"name"`
	Endpoint string    `json:"endpoint"`
	Heard    time.Time `json:"heard"`
	Relayed  bool      `json:"relayed"` // heard of through a connected node
}

// Server is the state of the feed server.
type Server struct {
	Address string   `json:"address,omitempty"` // empty if the node does not listen
	Clients []Client `json:"clients"`
	// The counters cover clients that have gone, too.
	SentBytes uint64 `json:"sent_bytes"`
	Filtered  uint64 `json:"filtered"` // products that a rule kept from a client
	Rejected  uint64 `json:"rejected"` // connections that were turned away
}

// Backlog is how far a consumer is behind the newest product.
type Backlog struct {
	Products uint64  `json:"products"`
	Bytes    int64   `json:"bytes"`
	Secs     float64 `json:"secs"` // since the next product for it arrived
}

// Client is one queue of the server.
type Client struct {
	Name      string    `json:"name"`
	Address   string    `json:"address"`
	Protocol  string    `json:"protocol"` // native, nbs1 or nbs2
	TLS       bool      `json:"tls"`
	Rule      string    `json:"rule"` // the netfilter section that applies
	State     State     `json:"state"`
	Since     time.Time `json:"since"`
	Expires   time.Time `json:"expires,omitzero"` // while waiting: when the queue is deleted
	Seq       uint64    `json:"seq"`              // the last product that it is known to have
	Backlog   Backlog   `json:"backlog"`
	SentBytes uint64    `json:"sent_bytes"`
	Lost      uint64    `json:"lost"` // products in the gaps that it met
	// LossSecs is how long the client could take nothing more before it lost
	// a product. The status monitor sets it, where it can tell.
	LossSecs *float64 `json:"loss_secs,omitempty"`
}

// Sink is one local consumer: the plain files, a filter or an action.
type Sink struct {
	Name     string  `json:"name"`
	Kind     string  `json:"kind"` // files, filter, file, pipe, exec, mongodb or nats
	State    State   `json:"state"`
	Error    string  `json:"error,omitempty"`
	Backlog  Backlog `json:"backlog"`
	Done     uint64  `json:"done"`
	SetAside uint64  `json:"set_aside"`
	Lost     uint64  `json:"lost"`
}
