package netfilter

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

// tclClasses are Tcl's character classes, as far as the bytes of a body reach.
// Go's stop at ASCII.
var tclClasses = map[string]string{
	"alpha":  tclLetters,
	"alnum":  "0-9" + tclLetters,
	"upper":  `A-Z\xc0-\xd6\xd8-\xde`,
	"lower":  `a-z\xb5\xdf-\xf6\xf8-\xff`,
	"digit":  `0-9`,
	"xdigit": `0-9A-Fa-f`,
	"blank":  `\t\x20`,
	"space":  `\t-\r\x20\x85\xa0`,
	"graph":  `\x21-\x7e\xa1-\xac\xae-\xff`,
	"print":  `\x20-\x7e\x85\xa0-\xac\xae-\xff`,
	"cntrl":  `\x00-\x1f\x7f-\x9f\xad`,
	"punct":  `\x21-\x23\x25-\x2a\x2c-\x2f\x3a\x3b\x3f\x40\x5b-\x5d\x5f\x7b\x7d\xa1\xa7\xab\xb6\xb7\xbb\xbf`,
}

const tclLetters = `A-Za-z\xaa\xb5\xba\xc0-\xd6\xd8-\xf6\xf8-\xff`

var (
	tclShorthands = map[string]string{"d": tclClasses["digit"], "s": tclClasses["space"], "w": "_" + tclClasses["alnum"]}
	// tclEscapes are those that Go spells otherwise.
	tclEscapes = map[string]string{"b": `\x08`, "B": `\\`, "e": `\x1b`}
	tclAnchors = map[string]string{"A": `\A`, "Z": `\z`}

	// tclToken splits a pattern into escapes, named classes, group openings and
	// single characters.
	tclToken = regexp.MustCompile(`(?s)^(?:\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|\[:\w+:\]|\[[.=]|\(\?.|.)`)
)

// newTclPattern compiles one of Tcl's advanced regular expressions. What Go
// would read otherwise is translated, or refused.
func newTclPattern(f *field, expr string, nocase bool) (*pattern, error) {
	if rest, ok := strings.CutPrefix(expr, "(?i)"); ok {
		expr, nocase = rest, true
	}
	t := tclTranslator{rest: expr, nocase: nocase}
	for t.rest != "" && t.refused == "" {
		t.outside()
	}
	if t.refused != "" {
		return nil, fmt.Errorf("%s in a regular expression is not supported; write the pattern without it", t.refused)
	}
	flags := syntax.Perl | syntax.MatchNL
	if nocase {
		flags |= syntax.FoldCase
	}
	return newPattern(f, t.out.String(), flags)
}

type tclTranslator struct {
	rest    string
	nocase  bool
	out     strings.Builder
	refused string
}

func (t *tclTranslator) next() string {
	token := tclToken.FindString(t.rest)
	t.rest = t.rest[len(token):]
	return token
}

func (t *tclTranslator) eat(prefix string) bool {
	rest, found := strings.CutPrefix(t.rest, prefix)
	if found {
		t.rest = rest
		t.out.WriteString(prefix)
	}
	return found
}

// outside translates the next piece that is not within brackets.
func (t *tclTranslator) outside() {
	if t.eat("[") {
		t.bracket()
		return
	}
	token := t.next()
	letter, escaped := strings.CutPrefix(token, `\`)
	switch {
	case strings.HasPrefix(token, "(?") && token != "(?:":
		t.refused = token
	case !escaped:
		t.out.WriteString(token)
	case tclAnchors[letter] != "":
		t.out.WriteString(tclAnchors[letter])
	case tclShorthands[letter] != "":
		t.out.WriteString("[" + tclShorthands[letter] + "]")
	case tclShorthands[strings.ToLower(letter)] != "":
		t.out.WriteString("[^" + tclShorthands[strings.ToLower(letter)] + "]")
	default:
		t.escape(letter)
	}
}

func (t *tclTranslator) bracket() {
	t.eat("^")
	t.eat("]")
	for t.rest != "" && t.refused == "" && !t.eat("]") {
		if t.eat("(") {
			continue
		}
		token := t.next()
		letter, escaped := strings.CutPrefix(token, `\`)
		switch {
		case escaped && tclShorthands[letter] != "":
			t.out.WriteString(tclShorthands[letter])
		case escaped:
			t.escape(letter)
		case len(token) > 1 && token[0] == '[':
			t.class(token)
		default:
			t.out.WriteString(token)
		}
	}
}

func (t *tclTranslator) class(token string) {
	name := strings.Trim(token, "[:]")
	if t.nocase && (name == "upper" || name == "lower") {
		name = "alnum" // a quirk of Tcl's
	}
	if tclClasses[name] == "" {
		t.refused = token
	}
	t.out.WriteString(tclClasses[name])
}

// escape translates what follows a backslash and stands for one character.
func (t *tclTranslator) escape(text string) {
	switch {
	case tclEscapes[text] != "":
		t.out.WriteString(tclEscapes[text])
	case len(text) > 1 && (text[0] == 'x' || text[0] == 'u'):
		t.out.WriteString(`\x{` + text[1:] + `}`)
	case len(text) == 1 && (strings.Contains("afnrtv_", text) || !syntax.IsWordChar(rune(text[0]))):
		t.out.WriteString(`\` + text)
	default:
		t.refused = `\` + text
	}
}
