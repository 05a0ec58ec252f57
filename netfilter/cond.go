package netfilter

import "example.com/nbspd/feed"

// A cond is a parsed condition. Its holds method is the plain, slow meaning,
// which explanations use and which the compiled form must equal.
type cond interface {
	holds(c Client, p *feed.Product) bool
}

type (
	constant bool
	not      struct{ cond }
	allOf    []cond
	anyOf    []cond
	// A productTest is a question about a product that no pattern can put.
	productTest func(p *feed.Product, buf *buffer) bool
	// A clientCond is settled, or at least simplified, once the client is known.
	clientCond func(Client) cond
)

func (k constant) holds(Client, *feed.Product) bool { return bool(k) }

func (n not) holds(c Client, p *feed.Product) bool { return !n.cond.holds(c, p) }

func (all allOf) holds(c Client, p *feed.Product) bool {
	for _, part := range all {
		if !part.holds(c, p) {
			return false
		}
	}
	return true
}

func (some anyOf) holds(c Client, p *feed.Product) bool {
	for _, part := range some {
		if part.holds(c, p) {
			return true
		}
	}
	return false
}

func (test productTest) holds(_ Client, p *feed.Product) bool { return test(p, new(buffer)) }

func (bind clientCond) holds(c Client, p *feed.Product) bool { return bind(c).holds(c, p) }

// patternsIn appends the patterns that conds contain.
func patternsIn(found []*pattern, conds ...cond) []*pattern {
	for _, c := range conds {
		switch c := c.(type) {
		case *pattern:
			found = append(found, c)
		case not:
			found = patternsIn(found, c.cond)
		case allOf:
			found = patternsIn(found, c...)
		case anyOf:
			found = patternsIn(found, c...)
		}
	}
	return found
}
