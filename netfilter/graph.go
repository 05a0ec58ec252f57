package netfilter

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"example.com/nbspd/feed"
)

// A node is one question in a decision graph: test if it has one, or else
// whether any pattern at place matches. Nodes are immutable.
type node struct {
	yes, no *node
	place
	test productTest
}

// The two ends of every graph.
var allowed, denied = &node{}, &node{}

func verdict(allow bool) *node {
	if allow {
		return allowed
	}
	return denied
}

// branch returns a graph that goes on to yes if c holds, and otherwise to no.
// A question whose answer makes no difference is left out, so rules that come
// to the same for every product collapse into their verdict.
func (x *index) branch(c cond, client Client, yes, no *node) *node {
	if yes == no {
		return yes
	}
	switch c := c.(type) {
	case constant:
		if c {
			return yes
		}
		return no
	case clientCond:
		return x.branch(c(client), client, yes, no)
	case not:
		return x.branch(c.cond, client, no, yes)
	case allOf:
		for _, part := range slices.Backward(c) {
			yes = x.branch(part, client, yes, no)
		}
		return yes
	case anyOf:
		for _, part := range slices.Backward(c) {
			no = x.branch(part, client, yes, no)
		}
		return no
	case productTest:
		return &node{yes: yes, no: no, test: c}
	case *pattern:
		return x.branchOnPattern(c, yes, no)
	}
	panic(fmt.Sprintf("netfilter: no graph for a %T", c))
}

func (x *index) branchOnPattern(pt *pattern, yes, no *node) *node {
	at, indexed := x.places[pt]
	if pt.needle.text != "" && x.byNeedle {
		if indexed {
			yes = &node{yes: yes, no: no, place: at}
		}
		return &node{yes: yes, no: no, test: func(p *feed.Product, buf *buffer) bool {
			return pt.needle.in(pt.field.text(p, buf))
		}}
	}
	if no.yes == yes && no.test == nil && no.bank == at.bank {
		// Neighbouring rules on one field with one outcome are one question.
		at.mask |= no.mask
		no = no.no
	}
	return &node{yes: yes, no: no, place: at}
}

// matcher returns a Matcher that walks the graph from root.
func (x *index) matcher(root *node) Matcher {
	if root == allowed {
		return nil
	}
	w := &walker{root: root, banks: x.banks, answers: make([]answer, len(x.banks))}
	if root.no != denied || root.test != nil || x.banks[root.bank].automaton == nil {
		return w.passes
	}
	// Most products fail an action's terms at their first letter. A thousand
	// actions' tables do not fit in the processor's cache, but these gates do.
	b := &x.banks[root.bank]
	text, hopeless := b.field.text, b.automaton.hopelessStarts()
	if hopeless == [2]uint64{} {
		return w.passes
	}
	return func(p *feed.Product) bool {
		if t := text(p, &w.buf); t != "" && t[0] < utf8.RuneSelf && hopeless[t[0]/64]>>(t[0]%64)&1 != 0 {
			return false
		}
		return w.passes(p)
	}
}

// A walker holds all that changes while a product is judged.
type walker struct {
	root    *node
	banks   []bank
	answers []answer
	turn    uint64
	buf     buffer
}

// An answer is what a bank found in the product of that turn. A bank is asked
// only when the walk needs it, and once.
type answer struct{ turn, found uint64 }

func (w *walker) passes(p *feed.Product) bool {
	w.turn++
	return w.walk(w.root, p)
}

func (w *walker) walk(n *node, p *feed.Product) bool {
	for n.yes != nil {
		var holds bool
		if n.test != nil {
			holds = n.test(p, &w.buf)
		} else {
			a := &w.answers[n.bank]
			if a.turn != w.turn {
				b := &w.banks[n.bank]
				*a = answer{w.turn, b.scan(b.field.text(p, &w.buf))}
			}
			holds = a.found&n.mask != 0
		}
		if holds {
			n = n.yes
		} else {
			n = n.no
		}
	}
	return n == allowed
}
