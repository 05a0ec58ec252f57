package netfilter

import (
	"encoding/binary"
	"math"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

// An automaton can be exponentially larger than its patterns, so building one
// is given up after this much work: some tens of milliseconds.
const (
	workPerAutomaton = 4 << 20
	workPerCell      = 32
)

// A state is a set of places in the patterns, with what the last character was
// as far as ^ and \b care.
type state struct {
	places []uint32
	last   rune
}

// A determiniser builds an automaton by the subset construction.
type determiniser struct {
	*automaton
	insts    []syntax.Inst // all patterns' programs; a match's Arg is its bit
	starts   []uint32
	floating []uint32 // the starts of patterns that are not tied to the text's beginning
	// looksBack says that a pattern asks about word or line boundaries.
	looksBack bool

	states   []state
	rows     map[string]uint32
	outcomes map[uint64]uint32
	visited  []int
	visit    int
	work     int
}

// newAutomaton returns nil if patterns, all of one field, need too large a
// table or more than limit work. It also returns the work done.
func newAutomaton(patterns []*pattern, limit int) (*automaton, int) {
	d := &determiniser{
		automaton: &automaton{found: []uint64{0, 0}},
		rows:      map[string]uint32{},
		outcomes:  map[uint64]uint32{0: 1},
	}
	d.latin1 = patterns[0].field.latin1
	for bit, pt := range patterns {
		d.link(pt.prog, uint32(bit))
	}
	if !d.classify(limit) || !d.fill(limit) {
		return nil, d.work
	}
	return d.automaton, d.work
}

func (d *determiniser) link(prog *syntax.Prog, bit uint32) {
	base := uint32(len(d.insts))
	for _, inst := range prog.Inst {
		inst.Out += base
		switch inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			inst.Arg += base
		case syntax.InstMatch:
			inst.Arg = bit
		case syntax.InstEmptyWidth:
			d.looksBack = d.looksBack || syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0
		default:
		}
		d.insts = append(d.insts, inst)
	}
	start := base + uint32(prog.Start)
	d.starts = append(d.starts, start)
	if prog.StartCond()&syntax.EmptyBeginText == 0 {
		d.floating = append(d.floating, start)
	}
}

// kind reduces a character to what the patterns' boundary tests can see of it.
func (d *determiniser) kind(r rune) rune {
	switch {
	case d.looksBack && r == '\n':
		return r
	case d.looksBack && syntax.IsWordChar(r):
		return 'a'
	}
	return ' '
}

// characterSets returns one instruction for each different set of characters.
func (d *determiniser) characterSets() []*syntax.Inst {
	var sets []*syntax.Inst
	seen := map[string]bool{}
	for i := range d.insts {
		inst := &d.insts[i]
		if len(inst.Rune) == 0 {
			continue
		}
		if d.work += len(inst.Rune); d.work > workPerAutomaton {
			break
		}
		if key := packed(rune(inst.Arg), inst.Rune); !seen[key] {
			seen[key] = true
			sets = append(sets, inst)
		}
	}
	return sets
}

// edges returns the characters at which membership of any set can change.
func edges(sets []*syntax.Inst) []rune {
	cuts := []rune{0, '\n', '\n' + 1, '0', '9' + 1, 'A', 'Z' + 1, '_', '_' + 1, 'a', 'z' + 1}
	for _, set := range sets {
		if len(set.Rune) == 1 {
			r := set.Rune[0]
			cuts = append(cuts, r, r+1)
			for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
				cuts = append(cuts, other, other+1)
			}
			continue
		}
		for i := 0; i < len(set.Rune); i += 2 {
			cuts = append(cuts, set.Rune[i], set.Rune[i+1]+1)
		}
	}
	slices.Sort(cuts)
	return slices.Clone(slices.Compact(cuts))
}

func (d *determiniser) classify(limit int) bool {
	sets := d.characterSets()
	d.firsts = edges(sets)
	if d.work += len(sets) * len(d.firsts); d.work > limit {
		return false
	}
	classes := map[string]uint8{}
	for _, r := range d.firsts {
		var members []uint32
		for i, set := range sets {
			if set.MatchRune(r) {
				members = append(members, uint32(i))
			}
		}
		key := packed(d.kind(r), members)
		if _, known := classes[key]; !known {
			if len(d.samples) > math.MaxUint8 {
				return false
			}
			classes[key] = uint8(len(d.samples))
			d.samples = append(d.samples, r)
		}
		d.classes = append(d.classes, classes[key])
	}
	for b := range d.narrow {
		d.narrow[b] = d.classOf(rune(b))
	}
	return true
}

func (d *determiniser) fill(limit int) bool {
	width := len(d.samples) + 1
	d.visited = make([]int, len(d.insts))
	d.states = []state{{}} // deadRow
	d.cells = make([]cell, width)
	d.start = d.rowOf(state{d.starts, -1})
	d.idle = d.rowOf(state{nil, ' '})
	for i := 1; i < len(d.states); i++ {
		d.addRow(d.states[i])
		if d.work += width * workPerCell; d.work > limit || len(d.states)*width > rowMask {
			return false
		}
	}
	d.cells = slices.Clone(d.cells)
	for b := range d.wakes {
		d.wakes[b] = b >= utf8.RuneSelf && !d.latin1 || d.cells[d.idle+uint32(d.narrow[b])] != cell(d.idle)
	}
	return true
}

func (d *determiniser) addRow(from state) {
	type closure struct {
		waiting []uint32
		found   uint64
	}
	closures := map[rune]closure{}
	for _, r := range d.samples {
		kind := d.kind(r)
		c, ok := closures[kind]
		if !ok {
			c.waiting, c.found = d.follow(from, kind)
			closures[kind] = c
		}
		var next []uint32
		for _, place := range c.waiting {
			if inst := &d.insts[place]; inst.MatchRune(r) {
				next = append(next, inst.Out)
			}
		}
		d.work += len(c.waiting) + len(next)
		slices.Sort(next)
		d.addCell(d.rowOf(state{slices.Compact(next), kind}), c.found)
	}
	_, found := d.follow(from, -1)
	d.addCell(deadRow, found)
}

func (d *determiniser) addCell(row uint32, found uint64) {
	if found != 0 || row == deadRow {
		if _, known := d.outcomes[found]; !known {
			d.outcomes[found] = uint32(len(d.found))
			d.found = append(d.found, found)
		}
		row |= d.outcomes[found] << 16
	}
	d.cells = append(d.cells, cell(row))
}

// follow takes every step from a state that consumes nothing, given the next
// character. It returns the places that wait for one, and the patterns that end.
func (d *determiniser) follow(from state, next rune) (waiting []uint32, found uint64) {
	context := syntax.EmptyOpContext(from.last, next)
	d.visit++
	for stack := slices.Concat(from.places, d.floating); len(stack) > 0; d.work++ {
		place := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if d.visited[place] == d.visit {
			continue
		}
		d.visited[place] = d.visit
		switch inst := &d.insts[place]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^context == 0 {
				stack = append(stack, inst.Out)
			}
		case syntax.InstMatch:
			found |= 1 << inst.Arg
		case syntax.InstFail:
		default:
			waiting = append(waiting, place)
		}
	}
	return waiting, found
}

func (d *determiniser) rowOf(s state) uint32 {
	if len(s.places) == 0 && len(d.floating) == 0 {
		return deadRow
	}
	key := packed(s.last, s.places)
	row, known := d.rows[key]
	if !known {
		row = uint32(len(d.states) * (len(d.samples) + 1))
		d.rows[key] = row
		d.states = append(d.states, s)
	}
	return row
}

// packed makes a map key of a tag and a list.
func packed[T rune | uint32](tag rune, list []T) string {
	key := binary.AppendUvarint(nil, uint64(uint32(tag)))
	for _, n := range list {
		key = binary.AppendUvarint(key, uint64(n))
	}
	return string(key)
}
