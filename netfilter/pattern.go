package netfilter

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"example.com/nbspd/feed"
)

// maxPatternSize bounds a pattern once its counted repeats are written out.
const maxPatternSize = 20_000

// A pattern is a regular expression to be searched for in a field.
type pattern struct {
	field *field
	re    *regexp.Regexp
	prog  *syntax.Prog
	// needle is set only for a body. If plain, it is all that the pattern asks for.
	needle needle
	plain  bool
}

func newPattern(f *field, expr string, flags syntax.Flags) (*pattern, error) {
	tree, err := syntax.Parse(expr, flags)
	if err != nil {
		if bad, ok := errors.AsType[*syntax.Error](err); ok {
			return nil, fmt.Errorf("bad regular expression: %s: %.60q", bad.Code, bad.Expr)
		}
		return nil, err
	}
	if expandedSize(tree) > maxPatternSize {
		return nil, errors.New("the regular expression is too large: use smaller repeat counts, or split it over several rules")
	}
	// String spells the flags out, so that every dialect ends up as Go's.
	re, err := regexp.Compile(tree.String())
	if err != nil {
		return nil, err
	}
	tree = tree.Simplify()
	prog, err := syntax.Compile(tree)
	if err != nil {
		return nil, err
	}
	pt := &pattern{field: f, re: re, prog: prog}
	if f.cost == costBody {
		pt.needle = needleOf(tree)
		pt.plain = tree.Op == syntax.OpLiteral && len(pt.needle.text) == len(tree.Rune)
	}
	return pt, nil
}

func (pt *pattern) holds(_ Client, p *feed.Product) bool {
	return pt.search(pt.field.text(p, new(buffer)))
}

// search runs the pattern through the regexp package.
func (pt *pattern) search(text string) bool {
	if !pt.field.latin1 || isASCII(text) {
		return pt.re.MatchString(text)
	}
	wide := make([]byte, 0, 2*len(text))
	for i := range len(text) {
		wide = utf8.AppendRune(wide, rune(text[i]))
	}
	return pt.re.Match(wide)
}

// expandedSize estimates the number of instructions that tree compiles to,
// without the cost of compiling it.
func expandedSize(tree *syntax.Regexp) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += expandedSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max, 1)
	}
	return size
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}
