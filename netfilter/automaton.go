package netfilter

import (
	"slices"
	"unicode/utf8"
)

// maxBankSize is how many patterns one automaton answers for: a bit each.
const maxBankSize = 64

// An automaton searches for several patterns in one pass, with one table
// look-up a character. It is immutable.
type automaton struct {
	alphabet
	// cells has a row for each state, with a column for each class of
	// character and a last one for the end of the text.
	cells []cell
	// found lists the sets of patterns that a step can complete.
	found []uint64
	// start and idle are rows. In the idle one no match is under way, and only
	// the bytes marked in wakes can change that.
	start, idle uint32
	wakes       [256]bool
}

// A cell holds the offset of the next row in its low half. Its high half is
// zero for a step of no consequence, and otherwise an index into found.
type cell uint32

const (
	rowMask = 1<<16 - 1
	deadRow = 0 // no pattern can match any more
)

// scan returns a bit for each pattern that occurs in text.
func (a *automaton) scan(text string) (found uint64) {
	row, cells := a.start, a.cells
	for i := 0; i < len(text); {
		b := text[i]
		i++
		if row == a.idle && !a.wakes[b] {
			continue
		}
		class := a.narrow[b]
		if b >= utf8.RuneSelf && !a.latin1 {
			r, size := utf8.DecodeRuneInString(text[i-1:])
			class = a.classOf(r)
			i += size - 1
		}
		row = uint32(cells[row+uint32(class)])
		if row > rowMask {
			found |= a.found[row>>16]
			if row &= rowMask; row == deadRow {
				return found
			}
		}
	}
	return found | a.found[cells[row+uint32(len(a.samples))]>>16]
}

// hopelessStarts returns a bit for each ASCII character with which no text
// that has a match can start.
func (a *automaton) hopelessStarts() (set [2]uint64) {
	for b := range utf8.RuneSelf {
		if c := a.cells[a.start+uint32(a.narrow[b])]; c&rowMask == deadRow && a.found[c>>16] == 0 {
			set[b/64] |= 1 << (b % 64)
		}
	}
	return set
}

// An alphabet sorts characters into classes that no pattern tells apart.
type alphabet struct {
	latin1 bool
	narrow [256]uint8 // the class of each of the first characters
	// The characters from firsts[i] up to firsts[i+1] are of classes[i].
	firsts  []rune
	classes []uint8
	samples []rune // a member of each class
}

func (a *alphabet) classOf(r rune) uint8 {
	i, exact := slices.BinarySearch(a.firsts, r)
	if !exact {
		i--
	}
	return a.classes[i]
}
