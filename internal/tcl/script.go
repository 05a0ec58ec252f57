// Package tcl parses the part of Tcl that Nbsp's configuration is written in:
// scripts, lists and expressions. It runs no commands; what each one means is
// up to the caller.
package tcl

import (
	"fmt"
	"strings"
)

// An Error is a fault at a line of a script.
type Error struct {
	Line int
	Err  error
}

// Errorf returns an *Error with a cause made as by fmt.Errorf.
func Errorf(line int, format string, args ...any) error {
	return &Error{line, fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// A Command is one or more words.
type Command struct {
	Line  int
	Words []Word
}

// A Word is the concatenation of its parts. It is also an Expr.
type Word struct {
	Line  int
	Parts []Part
	// Source is the text between the braces of a braced word, as written, so
	// that a script or an expression in it keeps its line numbers.
	Source string
	Braced bool
}

// A Part is a Text, a Variable or a Substitution.
type Part interface{ part() }

// Text is literal text, with its backslashes resolved.
type Text string

// A Variable is $name, ${name} or $name(index).
type Variable struct {
	Name  string
	Index *Word // nil for a scalar
}

// A Substitution is a script in brackets.
type Substitution []Command

func (Text) part()         {}
func (Variable) part()     {}
func (Substitution) part() {}

// Literal returns the word's text if nothing in it is substituted.
func (w Word) Literal() (string, bool) {
	if len(w.Parts) == 0 {
		return "", true
	}
	text, ok := w.Parts[0].(Text)
	if !ok || len(w.Parts) > 1 {
		return "", false
	}
	return string(text), true
}

// Script parses a literal word as a script.
func (w Word) Script() ([]Command, error) {
	text, err := w.code()
	if err != nil {
		return nil, err
	}
	return Parse(text, w.Line)
}

// Expr parses a literal word as an expression.
func (w Word) Expr() (Expr, error) {
	text, err := w.code()
	if err != nil {
		return nil, err
	}
	return ParseExpr(text, w.Line)
}

func (w Word) code() (string, error) {
	if w.Braced {
		return w.Source, nil
	}
	text, ok := w.Literal()
	if !ok {
		return "", Errorf(w.Line, "code with substitutions cannot be read; put it in braces")
	}
	return text, nil
}

// Parse splits a script that starts at the given line into commands. Its
// errors are of type *Error.
func Parse(text string, line int) ([]Command, error) {
	p := parser{text: text, line: line}
	return p.script(false)
}

// maxDepth bounds the nesting of brackets, indexes and operators.
const maxDepth = 10000

const blanks = " \t\v\f\r"

type parser struct {
	text  string // what is left
	line  int
	depth int
}

func (p *parser) take(n int) string {
	taken := p.text[:n]
	p.line += strings.Count(taken, "\n")
	p.text = p.text[n:]
	return taken
}

func (p *parser) at(prefix string) bool { return strings.HasPrefix(p.text, prefix) }

func (p *parser) atAny(set string) bool {
	return p.text != "" && strings.IndexByte(set, p.text[0]) >= 0
}

func (p *parser) eat(prefix string) bool {
	if !p.at(prefix) {
		return false
	}
	p.take(len(prefix))
	return true
}

// skip passes over the characters in set and over continued lines.
func (p *parser) skip(set string) {
	for p.atAny(set) || p.at("\\\n") {
		if !p.eat("\\\n") {
			p.take(1)
		}
	}
}

func (p *parser) descend() error {
	if p.depth++; p.depth > maxDepth {
		return Errorf(p.line, "nested more than %d deep; simplify it", maxDepth)
	}
	return nil
}

// script reads commands to the end, or to the closing bracket if nested.
func (p *parser) script(nested bool) ([]Command, error) {
	start, ends := p.line, ";\n"
	if nested {
		ends += "]"
	}
	var commands []Command
	for {
		p.skip(blanks + ";\n")
		switch {
		case nested && p.text == "":
			return nil, Errorf(start, "this [ is never closed; add the ]")
		case p.text == "" || nested && p.eat("]"):
			return commands, nil
		case p.at("#"):
			p.comment()
			continue
		}
		command := Command{Line: p.line}
		for ; p.text != "" && !p.atAny(ends); p.skip(blanks) {
			word, err := p.word(blanks + ends)
			if err != nil {
				return nil, err
			}
			command.Words = append(command.Words, word)
		}
		commands = append(commands, command)
	}
}

// comment skips to the end of the line. As in Tcl, a backslash continues it.
func (p *parser) comment() {
	for p.text != "" && !p.at("\n") {
		if p.eat("\\") && p.text == "" {
			return
		}
		p.take(1)
	}
}

func (p *parser) word(ends string) (word Word, err error) {
	switch {
	case p.at("{"):
		word, err = p.braced()
	case p.at(`"`):
		word, err = p.quoted()
	default:
		return p.parts(ends)
	}
	if err == nil && p.text != "" && !p.atAny(ends) && !p.at("\\\n") {
		err = Errorf(p.line, "extra characters after a closing quote or brace; put a space between words")
	}
	return word, err
}

func (p *parser) braced() (Word, error) {
	word := Word{Line: p.line, Braced: true}
	end := closingBrace(p.text)
	if end < 0 {
		return word, Errorf(p.line, "this { is never closed; add the }")
	}
	word.Source = p.take(end + 1)[1:end]
	var text strings.Builder
	for rest := word.Source; rest != ""; {
		piece, n := rest[:1], 1
		if strings.HasPrefix(rest, "\\\n") {
			piece, n = backslash(rest)
		} else if rest[0] == '\\' {
			piece, n = rest[:2], 2
		}
		text.WriteString(piece)
		rest = rest[n:]
	}
	word.Parts = []Part{Text(text.String())}
	return word, nil
}

// closingBrace returns the index of the brace that closes text[0], or -1.
func closingBrace(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func (p *parser) quoted() (Word, error) {
	p.take(1)
	word, err := p.parts(`"`)
	if err == nil && !p.eat(`"`) {
		err = Errorf(word.Line, "this quote is never closed; add the closing \"")
	}
	return word, err
}

// parts reads text with substitutions up to one of the characters in ends.
func (p *parser) parts(ends string) (Word, error) {
	word := Word{Line: p.line}
	var text strings.Builder
	flush := func() {
		if text.Len() > 0 {
			word.Parts = append(word.Parts, Text(text.String()))
			text.Reset()
		}
	}
	endsAtBlank := strings.Contains(ends, " ")
	for p.text != "" && !p.atAny(ends) && (!endsAtBlank || !p.at("\\\n")) {
		switch {
		case p.at("\\"):
			piece, n := backslash(p.text)
			text.WriteString(piece)
			p.take(n)
		case p.atSubstitution():
			part, err := p.substitution()
			if err != nil {
				return word, err
			}
			flush()
			word.Parts = append(word.Parts, part)
		default:
			text.WriteString(p.take(1))
		}
	}
	flush()
	return word, nil
}

func (p *parser) atSubstitution() bool {
	return p.at("[") || p.at("${") || p.at("$(") || p.at("$") && nameLength(p.text[1:]) > 0
}

func (p *parser) substitution() (Part, error) {
	defer func() { p.depth-- }()
	if err := p.descend(); err != nil {
		return nil, err
	}
	start := p.line
	if p.eat("[") {
		commands, err := p.script(true)
		return Substitution(commands), err
	}
	if p.eat("${") {
		end := strings.IndexByte(p.text, '}')
		if end < 0 {
			return nil, Errorf(start, "this ${ is never closed; add the }")
		}
		name := p.take(end + 1)[:end]
		if array, index, ok := SplitName(name); ok {
			return Variable{array, &Word{Line: start, Parts: []Part{Text(index)}}}, nil
		}
		return Variable{Name: name}, nil
	}
	p.take(1)
	name := p.take(nameLength(p.text))
	if !p.eat("(") {
		return Variable{Name: name}, nil
	}
	index, err := p.parts(")")
	if err == nil && !p.eat(")") {
		err = Errorf(start, "the ( after $%s is never closed; add the )", name)
	}
	return Variable{name, &index}, err
}

// SplitName splits "array(index)"; ok is false for the name of a scalar.
func SplitName(name string) (array, index string, ok bool) {
	array, rest, open := strings.Cut(name, "(")
	index, closed := strings.CutSuffix(rest, ")")
	if !open || !closed {
		return name, "", false
	}
	return array, index, true
}

// nameLength returns the length of the variable name that text starts with.
func nameLength(text string) int {
	n := 0
	for n < len(text) {
		switch {
		case isWordByte(text[n]):
			n++
		case strings.HasPrefix(text[n:], "::"):
			n = len(text) - len(strings.TrimLeft(text[n:], ":"))
		default:
			return n
		}
	}
	return n
}

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
