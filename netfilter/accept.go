package netfilter

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"

	"example.com/nbspd/feed"
)

// An Accept is one of Nbsp's acceptpatt lists: POSIX extended expressions,
// separated by commas, of which the last that is found in a product's key
// decides. One that starts with ! rejects, and so does finding none. An Accept
// is safe for concurrent use. A nil one accepts everything.
type Accept struct {
	text    string
	index   *index
	entries []acceptEntry // the last first
}

type acceptEntry struct {
	place
	accept bool
}

// ParseAccept compiles a list. An empty one rejects everything.
func ParseAccept(list string) (*Accept, error) {
	key := &field{name: "key", cost: costLine}
	a := &Accept{text: list}
	var patterns []*pattern
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		expr, rejects := strings.CutPrefix(item, "!")
		pt, err := newPattern(key, expr, syntax.POSIX|syntax.OneLine|syntax.MatchNL)
		if err != nil {
			return nil, fmt.Errorf("pattern %.60q: %w", item, err)
		}
		patterns = append(patterns, pt)
		a.entries = append(a.entries, acceptEntry{accept: !rejects})
	}
	a.index = newIndex(patterns, unlimited)
	for i, pt := range patterns {
		a.entries[i].place = a.index.places[pt]
	}
	slices.Reverse(a.entries)
	return a, nil
}

// Accepts reports whether the list accepts the product with that key.
func (a *Accept) Accepts(key string) bool {
	if a == nil {
		return true
	}
	scanned, found := -1, uint64(0)
	for _, e := range a.entries {
		if e.bank != scanned {
			scanned, found = e.bank, a.index.banks[e.bank].scan(key)
		}
		if found&e.mask != 0 {
			return e.accept
		}
	}
	return false
}

// Matcher returns a Matcher for the products that the list accepts.
func (a *Accept) Matcher() Matcher {
	if a == nil {
		return nil
	}
	return func(p *feed.Product) bool { return a.Accepts(p.Key) }
}

// String returns the list as it was written, or ".*" for nil.
func (a *Accept) String() string {
	if a == nil {
		return ".*"
	}
	return a.text
}
