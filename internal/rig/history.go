package rig

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

// A Ledger records what was offered to a node, in order, and what the node
// acknowledged. Each product has a name of its own. The zero Ledger is ready,
// and safe for concurrent use.
type Ledger struct {
	mu     sync.Mutex
	offers []offer
	index  map[string]int
}

type offer struct {
	name         string
	sum          uint64
	acknowledged bool
	seq          uint64
}

// Offer notes a product before it is sent. Offering it again changes nothing.
func (l *Ledger) Offer(name string, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.index[name]; known {
		return
	}
	if l.index == nil {
		l.index = map[string]int{}
	}
	l.index[name] = len(l.offers)
	l.offers = append(l.offers, offer{name: name, sum: xxh3.Hash(body)})
}

// Acknowledge notes that the node took on a product that was offered. Its
// sequence number may be 0 for unknown, and then no range excuses its loss.
func (l *Ledger) Acknowledge(name string, seq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, known := l.index[name]
	if !known {
		panic("rig: " + name + " was acknowledged but never offered")
	}
	l.offers[i].acknowledged, l.offers[i].seq = true, seq
}

// Refuse notes that the node turned a product away. If that is offered again,
// it is due after all that were offered meanwhile.
func (l *Ledger) Refuse(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.index, name)
}

// A Record is what one consumer got, in order. The zero Record is ready, and
// safe for concurrent use.
type Record struct {
	mu     sync.Mutex
	events []event
}

// An event is a gap notice if gap is set, and otherwise a product.
type event struct {
	name string
	sum  uint64
	gap  *feed.Gap
}

// Product notes a product that arrived.
func (r *Record) Product(name string, body []byte) { r.add(event{name: name, sum: xxh3.Hash(body)}) }

// Gap notes a gap notice.
func (r *Record) Gap(gap feed.Gap) { r.add(event{gap: &gap}) }

func (r *Record) add(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// A Verdict compares a history with the promise: every product that a node
// accepts reaches every client whose rules allow it, whole, once and in order,
// or that client is told exactly which range it lost.
type Verdict struct {
	// Delivered products arrived whole. Announced ones did not, and a gap notice said so.
	Delivered, Announced int
	// Gaps are the notices.
	Gaps []feed.Gap

	// Each of these breaks the promise, and names the products.
	Lost      []string // acknowledged, and neither delivered nor announced
	Repeated  []string
	Reordered []string // arrived after one that was offered later
	Corrupt   []string
	// Unexplained products were never offered or are not allowed, or arrived
	// although a notice called them lost.
	Unexplained []string
}

// Check judges what one consumer got. allowed says which products its rules
// pass; nil means all. A product that was offered but not acknowledged may
// arrive or not.
func Check(sent *Ledger, got *Record, allowed func(name string) bool) Verdict {
	sent.mu.Lock()
	defer sent.mu.Unlock()
	got.mu.Lock()
	defer got.mu.Unlock()
	if allowed == nil {
		allowed = func(string) bool { return true }
	}

	var v Verdict
	arrived := make([]bool, len(sent.offers))
	// A break has no range: it covers what was due between the products around it.
	inBreak := make([]bool, len(sent.offers))
	next, broken := 0, false
	advance := func(to int) {
		for ; next < to; next++ {
			inBreak[next] = broken
		}
		broken = false
	}
	for _, e := range got.events {
		i, offered := sent.index[e.name]
		switch {
		case e.gap != nil:
			v.Gaps = append(v.Gaps, *e.gap)
			broken = broken || e.gap.Reason == feed.GapBreak
		case !offered || !allowed(e.name):
			v.Unexplained = append(v.Unexplained, e.name)
		case arrived[i]:
			v.Repeated = append(v.Repeated, e.name)
		case e.sum != sent.offers[i].sum:
			arrived[i] = true
			v.Corrupt = append(v.Corrupt, e.name)
		case i < next:
			arrived[i] = true
			v.Reordered = append(v.Reordered, e.name)
		default:
			arrived[i] = true
			v.Delivered++
			advance(i + 1)
		}
	}
	advance(len(sent.offers))

	for i, o := range sent.offers {
		inRange := o.seq != 0 && slices.ContainsFunc(v.Gaps, func(g feed.Gap) bool {
			return g.First <= o.seq && o.seq <= g.Last
		})
		switch {
		case arrived[i] && inRange:
			v.Unexplained = append(v.Unexplained, o.name)
		case arrived[i] || !o.acknowledged || !allowed(o.name):
		case inRange || inBreak[i]:
			v.Announced++
		default:
			v.Lost = append(v.Lost, o.name)
		}
	}
	return v
}

// Kept reports whether the promise was kept.
func (v Verdict) Kept() bool {
	return len(v.Lost)+len(v.Repeated)+len(v.Reordered)+len(v.Corrupt)+len(v.Unexplained) == 0
}

// Complete reports whether the promise was kept without any gap notice.
func (v Verdict) Complete() bool { return v.Kept() && len(v.Gaps) == 0 }

// String gives the counts, and the first few names under each fault.
func (v Verdict) String() string {
	const shown = 3
	var b strings.Builder
	fmt.Fprintf(&b, "%d delivered, %d announced in %d gaps", v.Delivered, v.Announced, len(v.Gaps))
	if len(v.Gaps) > 0 {
		fmt.Fprintf(&b, " %q", v.Gaps[:min(len(v.Gaps), shown)])
	}
	fault := func(kind string, names []string) {
		fmt.Fprintf(&b, ", %d %s", len(names), kind)
		if len(names) > 0 {
			fmt.Fprintf(&b, " %q", names[:min(len(names), shown)])
		}
	}
	fault("lost", v.Lost)
	fault("repeated", v.Repeated)
	fault("reordered", v.Reordered)
	fault("corrupt", v.Corrupt)
	fault("unexplained", v.Unexplained)
	return b.String()
}
