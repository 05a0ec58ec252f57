package wire

import (
	"encoding/json"
	"time"

	"example.com/nbspd/feed"
)

// A Message is a frame whose meta is JSON.
type Message interface{ frameType() Type }

// Hello follows Magic from the side that dialled, and is the answer to it.
type Hello struct {
	Version int    `json:"version"`
	Name    string `json:"name,omitempty"`
	// Spool is set by a side that can serve.
	Spool feed.SpoolID `json:"spool,omitempty,string"`
	// MaxProduct is the largest body that such a side accepts.
	MaxProduct int `json:"max_product,omitempty"`
	// Offer reverses the roles: the side that dialled serves the other.
	Offer bool `json:"offer,omitempty"`
	// Lane marks the Offer that answers a Subscribe with Lane.
	Lane bool `json:"lane,omitempty"`
}

// A From says where a subscription with no position starts.
type From string

// The starts.
const (
	FromNow    From = ""
	FromOldest From = "oldest"
	FromLatest From = "latest" // each key's current value, then all that follows
	FromTime   From = "time"
)

// Subscribe asks for a stream of products. A Heartbeat answers it.
type Subscribe struct {
	// Queue, with the name in the Hello, identifies a queue that the server
	// keeps for the reconnect window. Without one the client only watches.
	Queue string `json:"queue,omitempty"`
	// After is the client's own position. Failing that the stream starts where
	// its queue is, and failing that at From.
	After feed.Position `json:"after,omitzero"`
	From  From          `json:"from,omitempty"`
	// With FromTime, Age is measured on the server's clock if Time is zero.
	Time time.Time     `json:"time,omitzero"`
	Age  time.Duration `json:"age_ns,omitempty"`

	// A product must pass all of Match, and have one of Keys if there are any.
	Match []string `json:"match,omitempty"`
	Keys  Keys     `json:"keys,omitempty"`

	NoBodies bool `json:"no_bodies,omitempty"`
	// Compress makes all that the server sends after its first Heartbeat a zstd stream.
	Compress bool `json:"compress,omitempty"`
	// Suspect has the server check its copy of the first product that it sends.
	Suspect bool `json:"suspect,omitempty"`
	// Lane asks a server that dialled with an Offer to do so once more, for express products.
	Lane bool `json:"lane,omitempty"`
	// Urgent asks for a heartbeat close behind each run of products.
	Urgent bool `json:"urgent,omitempty"`
	// Silence is how long the client waits for a frame before it gives up.
	Silence time.Duration `json:"silence_ns,omitempty"`
}

// Keys travel in base64, since a key may have bytes that a JSON string cannot.
type Keys []string

// MarshalJSON returns a list of strings in base64.
func (k Keys) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(k))
	for i, key := range k {
		raw[i] = []byte(key)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (k *Keys) UnmarshalJSON(text []byte) error {
	var raw [][]byte
	err := json.Unmarshal(text, &raw)
	*k = make(Keys, len(raw))
	for i, key := range raw {
		(*k)[i] = string(key)
	}
	return err
}

// Heartbeat says that the server has sent all that the client is to get up to Position.
type Heartbeat struct {
	Position feed.Position `json:"position"`
	// CaughtUp says that there is nothing more for now.
	CaughtUp bool `json:"caught_up,omitempty"`
	// Snapshot says that the current values of FromLatest are still being sent.
	Snapshot bool `json:"snapshot,omitempty"`
	// AckEvery is how often the server wants to hear of progress.
	AckEvery time.Duration `json:"ack_every_ns"`
}

// Ack says that the client has safely stored all up to Position.
type Ack struct {
	Position feed.Position `json:"position"`
	// Received counts the bytes read from the connection. It shows progress
	// within a large product, whatever the buffers on the way hold.
	Received int64 `json:"received"`
}

// Gap reports products that the client will never get.
type Gap struct {
	feed.Gap
	// Position is where the stream goes on.
	Position feed.Position `json:"position"`
}

// An Announcement tells where a node can be reached.
type Announcement struct {
	Name     string        `json:"name"`
	Endpoint string        `json:"endpoint"`
	Master   bool          `json:"master,omitempty"`
	Age      time.Duration `json:"age_ns,omitempty"`
}

// Announce passes on what either end of a subscription knows of other nodes.
type Announce struct {
	Nodes []Announcement `json:"nodes"`
}

// Publish opens a stream of product frames to the server, which answers with
// an empty Results frame, and then with one result for each product once it is durable.
type Publish struct{}

// Command asks a node to do something. A Reply answers it.
type Command struct {
	Name string `json:"name"`
}

// The commands.
const (
	CommandStatus = "status"
	CommandReload = "reload"
	CommandVerify = "verify"
)

// An Error ends a connection.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// A Code is the stable part of an Error.
type Code string

// The codes.
const (
	CodeVersion Code = "version" // the two ends have no version in common
	CodeInvalid Code = "invalid" // the request cannot be right, so trying again is useless
	CodeDenied  Code = "denied"
	CodeBusy    Code = "busy"   // server_maxclients is reached
	CodeFailed  Code = "failed" // the node could not do it
)

func (e *Error) Error() string { return e.Message }

func (Hello) frameType() Type     { return TypeHello }
func (Subscribe) frameType() Type { return TypeSubscribe }
func (Heartbeat) frameType() Type { return TypeHeartbeat }
func (Ack) frameType() Type       { return TypeAck }
func (Gap) frameType() Type       { return TypeGap }
func (Announce) frameType() Type  { return TypeAnnounce }
func (Publish) frameType() Type   { return TypePublish }
func (Command) frameType() Type   { return TypeCommand }
func (*Error) frameType() Type    { return TypeError }

const resultSize = 9

// AppendResults appends frames with the outcome and sequence number of each result.
func AppendResults(b []byte, results []feed.Result) []byte {
	for first := true; first || len(results) > 0; first = false {
		n, start := min(len(results), MaxMeta/resultSize), len(b)
		b = append(b, make([]byte, HeaderSize)...)
		for _, r := range results[:n] {
			b = be.AppendUint64(append(b, byte(r.Outcome)), r.Seq)
		}
		seal(b[start:], TypeResults, 0)
		results = results[n:]
	}
	return b
}

// Results appends the results in a frame of that type to list.
func (f Frame) Results(list []feed.Result) []feed.Result {
	for m := f.Meta(); len(m) >= resultSize; m = m[resultSize:] {
		list = append(list, feed.Result{Outcome: feed.Outcome(m[0]), Seq: be.Uint64(m[1:])})
	}
	return list
}

// Gossip is a node's side of the Announce frames.
type Gossip interface {
	// Tell returns what to announce, and how long to wait before asking again.
	Tell() ([]Announcement, time.Duration)
	// Hear takes what the node at the other end of conn has announced.
	Hear(conn *Conn, nodes []Announcement)
}
