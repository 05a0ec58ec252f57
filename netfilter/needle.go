package netfilter

import (
	"encoding/binary"
	"math/bits"
	"regexp/syntax"
	"strings"
	"unsafe"
)

// A needle is ASCII text that every match of a pattern contains. Looking for it
// takes a fraction of the time that an automaton needs for a body.
type needle struct {
	text     string
	foldCase bool
}

// needleOf returns the longest needle that it can find for tree, or none.
func needleOf(tree *syntax.Regexp) (longest needle) {
	consider := func(n needle) {
		if len(n.text) > len(longest.text) {
			longest = n
		}
	}
	switch tree.Op {
	case syntax.OpLiteral:
		foldCase := tree.Flags&syntax.FoldCase != 0
		// K and S also fold to the Kelvin sign and the long s.
		beyondASCII := func(r rune) bool { return r > '~' || foldCase && strings.ContainsRune("KSks", r) }
		for text := range strings.FieldsFuncSeq(string(tree.Rune), beyondASCII) {
			consider(needle{text, foldCase})
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range tree.Sub {
			consider(needleOf(sub))
		}
	default:
	}
	return longest
}

// in reports whether text contains the needle. It tries eight places at a time
// by the needle's first and last letters; strings.Contains goes by the first
// alone, which bulletins in capitals have every few dozen bytes.
func (n needle) in(text string) bool {
	const ones, caseBits, highBits = 0x0101010101010101, 0x2020202020202020, 0x8080808080808080
	span := len(n.text) - 1
	first, last := uint64(n.text[0])*ones|caseBits, uint64(n.text[span])*ones|caseBits
	b := unsafe.Slice(unsafe.StringData(text), len(text))
	i := 0
	for ; i+span+8 <= len(b); i += 8 {
		differs := (binary.LittleEndian.Uint64(b[i:i+8]) | caseBits ^ first) | (binary.LittleEndian.Uint64(b[i+span:i+span+8]) | caseBits ^ last)
		for zeros := (differs - ones) &^ differs & highBits; zeros != 0; zeros &= zeros - 1 {
			if n.starts(text[i+bits.TrailingZeros64(zeros)/8:]) {
				return true
			}
		}
	}
	for ; i+span < len(b); i++ {
		if b[i]|0x20 == byte(first) && n.starts(text[i:]) {
			return true
		}
	}
	return false
}

func (n needle) starts(text string) bool {
	text = text[:len(n.text)]
	return text == n.text || n.foldCase && strings.EqualFold(text, n.text)
}
