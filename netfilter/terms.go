package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"example.com/nbspd/feed"
)

// Terms also come from remote clients, so these bound what they can cost.
const (
	// MaxTermsLength is the longest text that ParseTerms takes, in bytes.
	MaxTermsLength = 8192

	maxTerms = 32
	// maxWide bounds references to Unicode, each of which can take the regexp
	// parser milliseconds to fold.
	maxWide = 32
	// maxSlow bounds the instructions that the regexp package may have to run
	// on each byte.
	maxSlow   = 256
	termsWork = 3 * workPerAutomaton
)

// Terms are conditions on a product that must all hold, such as
// `wmoid=^sdus size<5MB`. They are immutable. Nil Terms hold for every product.
type Terms struct {
	text  string
	terms []term
	index *index
	root  *node
}

// A term is one condition.
type term struct {
	text string
	cond cond
	// field is nil for size.
	field *field
}

// ParseTerms compiles terms. Blank text gives nil.
func ParseTerms(text string) (*Terms, error) {
	if len(text) > MaxTermsLength {
		return nil, fmt.Errorf("the terms have %d bytes: shorten them to %d", len(text), MaxTermsLength)
	}
	if countWide(text) > maxWide {
		return nil, fmt.Errorf("the terms have more than %d characters or classes beyond ASCII: use fewer", maxWide)
	}
	terms, err := parseTermList(text)
	if err != nil || len(terms) == 0 {
		return nil, err
	}
	all := conjunction(terms)
	x := newIndex(patternsIn(nil, all), termsWork)
	if x.slow > maxSlow {
		return nil, errors.New("the terms would be too slow to match: use fewer or smaller counted repeats, such as .{100}")
	}
	return &Terms{strings.TrimSpace(text), terms, x, x.branch(all, Client{}, allowed, denied)}, nil
}

func countWide(text string) int {
	n := strings.Count(text, `\p`) + strings.Count(text, `\P`) + strings.Count(text, `\x{`)
	for _, r := range text {
		if r > unicode.MaxLatin1 {
			n++
		}
	}
	return n
}

// String returns the terms as they were written.
func (t *Terms) String() string {
	if t == nil {
		return ""
	}
	return t.text
}

// Matcher returns a new Matcher for the products for which all terms hold.
func (t *Terms) Matcher() Matcher {
	if t == nil {
		return nil
	}
	return t.index.matcher(t.root)
}

// Which returns a function that calls found with the index of each of list that
// holds for a product. It searches a field for many patterns at once, and like a
// Matcher is not safe for concurrent use. None of list may be nil.
func Which(list []*Terms, found func(int, *feed.Product)) func(*feed.Product) {
	each := make(anyOf, len(list))
	for i, t := range list {
		each[i] = conjunction(t.terms)
	}
	x := newIndex(patternsIn(nil, each), unlimited)
	roots := make([]*node, len(list))
	for i, c := range each {
		roots[i] = x.branch(c, Client{}, allowed, denied)
	}
	w := &walker{banks: x.banks, answers: make([]answer, len(x.banks))}
	return func(p *feed.Product) {
		w.turn++
		for i, root := range roots {
			if w.walk(root, p) {
				found(i, p)
			}
		}
	}
}

// Groups returns the number of capturing groups in the field=regex terms.
func (t *Terms) Groups() int {
	n := 0
	for _, pt := range t.capturing() {
		n += pt.re.NumSubexp()
	}
	return n
}

// Captures returns the text of each of the Groups in a product that matches,
// from left to right across the terms: element 0 is a template's {1}. A group
// that took no part in the match is empty.
func (t *Terms) Captures(p *feed.Product) []string {
	var captures []string
	for _, pt := range t.capturing() {
		groups := make([]string, 1+pt.re.NumSubexp())
		copy(groups, pt.re.FindStringSubmatch(strings.Clone(pt.field.text(p, new(buffer)))))
		captures = append(captures, groups[1:]...)
	}
	return captures
}

func (t *Terms) capturing() []*pattern {
	if t == nil {
		return nil
	}
	var patterns []*pattern
	for _, term := range t.terms {
		if pt, ok := term.cond.(*pattern); ok && pt.re.NumSubexp() > 0 {
			patterns = append(patterns, pt)
		}
	}
	return patterns
}

// conjunction joins terms, the cheapest first.
func conjunction(terms []term) allOf {
	var all allOf
	for _, t := range slices.SortedStableFunc(slices.Values(terms), func(a, b term) int { return cmp.Compare(a.cost(), b.cost()) }) {
		all = append(all, t.cond)
	}
	return all
}

func (t term) cost() cost {
	if t.field == nil {
		return costNumber
	}
	return t.field.cost
}

func parseTermList(text string) ([]term, error) {
	var terms []term
	size := 0
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		if len(terms) == maxTerms {
			return nil, fmt.Errorf("there are more than %d terms: join those on one field with |", maxTerms)
		}
		t, err := parseTerm(text)
		if err != nil {
			return nil, fmt.Errorf("term %.60q: %w", t.text, err)
		}
		for _, pt := range patternsIn(nil, t.cond) {
			size += len(pt.prog.Inst)
		}
		if size > 2*maxPatternSize {
			return nil, errors.New("the terms are too large: use smaller repeat counts")
		}
		terms = append(terms, t)
		text = text[len(t.text):]
	}
	return terms, nil
}

// parseTerm reads the term that text starts with. Even after an error the
// result has the term's text.
func parseTerm(text string) (term, error) {
	afterName := strings.TrimLeftFunc(text, unicode.IsLetter)
	name := strings.ToLower(text[:len(text)-len(afterName)])
	op := ""
	for _, known := range []string{"=", "!=", "<", ">"} {
		if strings.HasPrefix(afterName, known) {
			op = known
		}
	}
	value, rest, err := cutValue(afterName[len(op):])
	t := term{text: text[:len(text)-len(rest)]}
	switch {
	case err != nil:
	case name == "" || op == "":
		err = errors.New(`write field=regex, field!=regex, size>N or size<N, with no space around the sign and "quotes" around a regex that has one`)
	case name == "size":
		t.cond, err = sizeTerm(op, value)
	default:
		t.field, t.cond, err = fieldTerm(name, op, value)
	}
	return t, err
}

// cutValue splits text after a value, which is quoted or ends at white space.
// A backslash protects the next character and stays, as the regexp needs it.
func cutValue(text string) (value, rest string, err error) {
	stops, from := unicode.IsSpace, 0
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		stops, from = func(r rune) bool { return r == rune(text[0]) }, 1
	}
	escaped := false
	end := strings.IndexFunc(text[from:], func(r rune) bool {
		stop := !escaped && stops(r)
		escaped = !escaped && r == '\\'
		return stop
	})
	switch {
	case from == 0 && end < 0:
		return text, "", nil
	case from == 0:
		return text[:end], text[end:], nil
	case end < 0:
		return "", "", fmt.Errorf("add the closing %c", text[0])
	}
	value, rest = text[1:end+1], text[end+2:]
	if rest != "" && strings.IndexFunc(rest, unicode.IsSpace) != 0 {
		return "", "", fmt.Errorf(`put a space after the closing %c, or write \%[1]c for one inside the regex`, text[0])
	}
	return value, rest, nil
}

func sizeTerm(op, value string) (cond, error) {
	limit, err := humanize.ParseBytes(value)
	if err != nil || limit > math.MaxInt64 || op != "<" && op != ">" {
		return nil, errors.New("write size>N or size<N, where N is a size such as 4000 or 5MB")
	}
	if op == "<" {
		return productTest(func(p *feed.Product, _ *buffer) bool { return int64(p.Size) < int64(limit) }), nil
	}
	return productTest(func(p *feed.Product, _ *buffer) bool { return int64(p.Size) > int64(limit) }), nil
}

func fieldTerm(name, op, expr string) (*field, cond, error) {
	i := slices.IndexFunc(termFields, func(f *field) bool { return f.name == name })
	switch {
	case i < 0:
		var names []string
		for _, f := range termFields {
			names = append(names, f.name)
		}
		return nil, nil, fmt.Errorf("unknown field: use %s or size", strings.Join(names, ", "))
	case op != "=" && op != "!=":
		return nil, nil, fmt.Errorf("only size can be compared: write %s=regex or %[1]s!=regex", name)
	case expr == "":
		return nil, nil, fmt.Errorf("the regex is missing: put no space after the sign, and write %s%s^$ for an empty field", name, op)
	case expr[0] == '=':
		return nil, nil, fmt.Errorf(`write one sign, as in %s%sregex, or \= to search for an equals sign`, name, op)
	}
	f, flags := termFields[i], syntax.Perl
	if f != bodyField {
		flags |= syntax.FoldCase
	}
	pt, err := newPattern(f, expr, flags)
	switch {
	case err != nil:
		return nil, nil, err
	case op == "!=":
		return f, not{pt}, nil
	}
	return f, pt, nil
}
