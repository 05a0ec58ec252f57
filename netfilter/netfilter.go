// Package netfilter decides who may connect and which products each client,
// action and repository gets.
//
// Every kind of rule is parsed into conditions (cond.go) and then compiled in
// two steps. The patterns on one field become a single automaton that reads the
// field once (automaton.go, index.go). The rules become a decision graph over
// the automata's answers (graph.go), from which all that depends on the client
// has been removed. Both are immutable and shared; a Matcher adds a few words of
// scratch space.
package netfilter

import "example.com/nbspd/feed"

// A Matcher reports whether a product passes. It looks at Size and at no more
// than the first feed.HeadSize bytes of Body. A nil Matcher passes everything.
// A Matcher is not safe for concurrent use; making another is cheap.
type Matcher = func(*feed.Product) bool

// Both returns a Matcher that passes what a and b both pass.
func Both(a, b Matcher) Matcher {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return func(p *feed.Product) bool { return a(p) && b(p) }
}
