package netfilter

import (
	"math"
	"slices"
)

// An index answers for all the patterns of a set of rules. It is immutable.
type index struct {
	banks  []bank
	places map[*pattern]place
	// slow counts the instructions that are left to the regexp package.
	slow int
	// byNeedle says that a pattern with a needle is first looked for by that.
	byNeedle bool
}

// A bank is some patterns on one field that are searched for together.
type bank struct {
	field *field
	// automaton is nil where one would be too large; the bank is then alone.
	automaton *automaton
	alone     *pattern
}

// A place is where the answer for a pattern is found.
type place struct {
	bank int
	mask uint64
}

func (b *bank) scan(text string) uint64 {
	switch {
	case b.automaton != nil:
		return b.automaton.scan(text)
	case b.alone.search(text):
		return 1
	}
	return 0
}

// unlimited is the work allowed for the operator's own files.
const unlimited = math.MaxInt

// maxNeedles is how many searches for a needle cost as much as one pass of an automaton.
const maxNeedles = 8

// newIndex spends about work, at most, on automata for patterns.
func newIndex(patterns []*pattern, work int) *index {
	needles := 0
	for _, pt := range patterns {
		if pt.needle.text != "" {
			needles++
		}
	}
	x := &index{places: map[*pattern]place{}, byNeedle: needles <= maxNeedles}
	var fields []*field
	byField := map[*field][]*pattern{}
	for _, pt := range patterns {
		if pt.plain && x.byNeedle {
			continue // the graph searches for these itself
		}
		if byField[pt.field] == nil {
			fields = append(fields, pt.field)
		}
		byField[pt.field] = append(byField[pt.field], pt)
	}
	for _, f := range fields {
		for group := range slices.Chunk(byField[f], maxBankSize) {
			x.add(group, &work)
		}
	}
	return x
}

// add puts group in one bank or, if they do not fit, halves it.
func (x *index) add(group []*pattern, work *int) {
	b := bank{field: group[0].field}
	if *work > 0 {
		var spent int
		b.automaton, spent = newAutomaton(group, min(*work, workPerAutomaton))
		*work -= spent
	}
	if b.automaton == nil {
		if half := len(group) / 2; half > 0 {
			x.add(group[:half], work)
			x.add(group[half:], work)
			return
		}
		b.alone = group[0]
		x.slow += len(b.alone.prog.Inst)
	}
	for bit, pt := range group {
		x.places[pt] = place{len(x.banks), 1 << bit}
	}
	x.banks = append(x.banks, b)
}
