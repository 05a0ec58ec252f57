package server

import (
	"cmp"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/spool"
	"example.com/nbspd/spool/state"
)

// A queueRecord is what is kept of a queue across a restart.
type queueRecord struct {
	// Identity is how a client that returns is known. Several queues can share one.
	Identity string
	Name     string
	Address  string
	Protocol string
	TLS      bool
	Rule     string
	Window   time.Duration
	// Position is the last product that the client is sure to have.
	Position feed.Position
	// Floor is the oldest position that client_max_backlog_secs allowed when the queue was made.
	Floor feed.Position `json:",omitzero"`
}

// A queue is a client's place in the spool. queues.mu guards all but the counters.
type queue struct {
	queueRecord
	key     string
	hold    *spool.Hold
	since   time.Time
	expires time.Time // zero while connected
	dirty   bool
	// answered marks a waiting queue whose client has probably returned.
	answered bool

	sent, lost atomic.Uint64
	// received is how far a client that never acknowledges has probably come.
	received atomic.Pointer[feed.Position]
}

func (q *queue) waiting() bool { return !q.expires.IsZero() }

// maxWaiting bounds the queues of absent clients, since a client can return under any number of names.
const maxWaiting = 20_000

// queues are those of all clients, connected or within their reconnect window.
type queues struct {
	log   hclog.Logger
	spool *spool.Spool
	table *state.Table[queueRecord]

	mu         sync.Mutex
	byIdentity map[string][]*queue
	absent     int
}

// loadQueues restores the queues of the last run. Each gets its whole window,
// as the client could not return while the node was down.
func loadQueues(log hclog.Logger, sp *spool.Spool) *queues {
	qs := &queues{log: log, spool: sp, table: state.NewTable[queueRecord](sp.State(), "queues"), byIdentity: map[string][]*queue{}}
	for key, record := range qs.table.All() {
		q := &queue{queueRecord: record, key: key, hold: sp.Hold(record.Position, spool.Consumer)}
		qs.byIdentity[q.Identity] = append(qs.byIdentity[q.Identity], q)
		qs.wait(q)
	}
	return qs
}

func (qs *queues) wait(q *queue) {
	q.since = time.Now()
	q.expires = q.since.Add(q.Window)
	qs.absent++
}

// claim gives a client that has connected a queue. If its identity has any,
// start is told the oldest of their positions, even of one that is connected:
// that may be this client, on a connection that is dead and not yet known to
// be. So nobody is evicted, and nobody misses anything. For a new client
// start is told zero. It returns where the queue begins.
func (qs *queues) claim(record queueRecord, unique bool, start func(known feed.Position) feed.Position) *queue {
	// A queue may be the only record of a client's place, so it must outlast a crash.
	defer qs.flush()
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.expire(record.Identity)
	var known feed.Position
	var q *queue
	for _, other := range qs.byIdentity[record.Identity] {
		if known.IsZero() || other.Position.Seq < known.Seq {
			known = other.Position
		}
		// Taking the newest leaves the oldest for whoever else is away.
		if other.waiting() && !other.answered && (q == nil || other.Position.Seq > q.Position.Seq) {
			q = other
		}
	}
	record.Position = start(known)
	hold := qs.spool.Hold(record.Position, spool.Consumer)
	if q != nil && !unique && len(qs.byIdentity[record.Identity]) > 1 {
		// It may be another client's, so its place is kept for the rest of its window.
		q.answered, q = true, nil
	}
	if q == nil {
		q = &queue{key: rand.Text()}
		qs.byIdentity[record.Identity] = append(qs.byIdentity[record.Identity], q)
	} else {
		q.hold.Release()
		q.received.Store(nil)
		qs.absent--
	}
	q.queueRecord, q.hold, q.since, q.expires = record, hold, time.Now(), time.Time{}
	qs.table.Put(q.key, record)
	return q
}

func (qs *queues) flush() {
	if err := qs.spool.State().Flush(); err != nil {
		qs.log.Warn("cannot save a client's queue, so a crash now would lose it", "cause", err)
	}
}

// floor returns how far back a client may go: to where a new connection may, or
// further if one of its queues could. Coming back at once gains it nothing.
func (qs *queues) floor(identity string, ofNew feed.Position) feed.Position {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.expire(identity)
	floor := ofNew
	for _, q := range qs.byIdentity[identity] {
		if q.Floor.Seq < floor.Seq {
			floor = q.Floor
		}
	}
	return floor
}

// connected reports whether a client of this identity seems to be connected.
func (qs *queues) connected(identity string) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return slices.ContainsFunc(qs.byIdentity[identity], func(q *queue) bool { return !q.waiting() })
}

// move records that the client has all up to p.
func (qs *queues) move(q *queue, p feed.Position) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q.Position != p {
		q.Position, q.dirty = p, true
		q.hold.Move(p)
	}
}

// setTerms records what a reload has changed for a connected client.
func (qs *queues) setTerms(q *queue, t terms) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.Rule, q.Window, q.dirty = t.section, t.Window(), true
}

// leave starts a queue's reconnect window. If identities are unique to a client,
// one whose connections have overlapped needs only the queue of the last to end.
func (qs *queues) leave(q *queue, unique bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	replaced := unique && len(qs.byIdentity[q.Identity]) > 1
	if qs.wait(q); replaced || q.Window == 0 || qs.absent > maxWaiting {
		qs.remove(q)
	} else {
		qs.table.Put(q.key, q.queueRecord)
	}
}

func (qs *queues) remove(q *queue) {
	qs.absent--
	q.hold.Release()
	qs.table.Delete(q.key)
	rest := slices.DeleteFunc(slices.Clone(qs.byIdentity[q.Identity]), func(other *queue) bool { return other == q })
	if qs.byIdentity[q.Identity] = rest; len(rest) == 0 {
		delete(qs.byIdentity, q.Identity)
	}
}

func (qs *queues) expire(identity string) {
	for _, q := range qs.byIdentity[identity] {
		if q.waiting() && time.Now().After(q.expires) {
			if !q.answered {
				qs.log.Warn("a client did not return within its reconnect window; its queue is deleted",
					"client", q.Name, "address", q.Address, "undelivered", qs.spool.Backlog(q.Position).Products)
			}
			qs.remove(q)
		}
	}
}

// review deletes the queues whose window has passed, and saves those that have moved.
func (qs *queues) review() {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for identity, list := range qs.byIdentity {
		for _, q := range list {
			if q.dirty {
				q.dirty = false
				qs.table.Put(q.key, q.queueRecord)
			}
		}
		qs.expire(identity)
	}
}

func (qs *queues) report() []report.Client {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	clients := make([]report.Client, 0, len(qs.byIdentity))
	for identity := range qs.byIdentity {
		qs.expire(identity)
		for _, q := range qs.byIdentity[identity] {
			if q.answered {
				continue
			}
			at := q.Position
			if received := q.received.Load(); received != nil && !q.waiting() {
				at = *received
			}
			c := report.Client{
				Name: q.Name, Address: q.Address, Protocol: q.Protocol, TLS: q.TLS, Rule: q.Rule,
				State: report.Connected, Since: q.since, Expires: q.expires,
				Seq: at.Seq, Backlog: qs.spool.Backlog(at), SentBytes: q.sent.Load(), Lost: q.lost.Load(),
			}
			if q.waiting() {
				c.State = report.Waiting
			}
			clients = append(clients, c)
		}
	}
	slices.SortFunc(clients, func(a, b report.Client) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address), a.Since.Compare(b.Since))
	})
	return clients
}
