package conf

import (
	"errors"
	"strings"

	"example.com/nbspd/internal/inifile"
	"example.com/nbspd/internal/tcl"
)

// An interpreter runs files in Nbsp's syntax: set, with variables, list and
// expr. Its variables live on from one file to the next.
type interpreter struct {
	settings *assignments
	file     string
	helpers  map[string]*helper
	order    []*helper
	produced int // bytes of substituted text
	depth    int
}

// A helper is a variable that is no setting. Only its use tells it from a typo.
type helper struct {
	name, text string
	origin     Origin
	used       bool
}

// Substitution can double a value on each line, and expr can call itself
// through a variable.
const (
	maxProduced = 4 * inifile.MaxSize
	maxExprs    = 20
)

func (in *interpreter) run(file, text string) error {
	in.file = file
	commands, err := tcl.Parse(text, 1)
	if err == nil {
		_, err = in.script(commands)
	}
	if fault, ok := errors.AsType[*tcl.Error](err); ok {
		return &inifile.Error{File: file, Line: fault.Line, Err: fault.Err}
	}
	return err
}

// checkHelpers refuses a name that was set and is neither a setting nor read.
func (in *interpreter) checkHelpers() error {
	for _, h := range in.order {
		if !h.used && !strings.HasPrefix(h.name, "_") {
			return in.settings.unknown(h.name, h.origin)
		}
	}
	return nil
}

func (in *interpreter) script(commands []tcl.Command) (result string, err error) {
	for _, command := range commands {
		if result, err = in.command(command); err != nil {
			return "", err
		}
	}
	return result, nil
}

func (in *interpreter) command(c tcl.Command) (string, error) {
	name, err := in.word(c.Words[0])
	if err != nil {
		return "", err
	}
	var run func(line int, args []string) (string, error)
	switch strings.ToLower(name) {
	case "set":
		run = in.set
	case "list":
		run = func(_ int, args []string) (string, error) { return tcl.List(args...), nil }
	case "expr":
		run = in.expr
	default:
		return "", in.unsupported(c.Line, name)
	}
	args := make([]string, len(c.Words)-1)
	for i, word := range c.Words[1:] {
		if args[i], err = in.word(word); err != nil {
			return "", err
		}
	}
	return run(c.Line, args)
}

func (in *interpreter) unsupported(line int, name string) error {
	if before, _, _ := strings.Cut(name, "="); in.settings.knows(before) {
		return tcl.Errorf(line, "this file is in Nbsp's syntax; write set %s VALUE", before)
	}
	return tcl.Errorf(line, "unsupported command %q: only set, list and expr can be used; "+
		"nbspctl import DIR converts a configuration that needs more of Tcl", excerpt(name))
}

func (in *interpreter) set(line int, args []string) (string, error) {
	switch {
	case len(args) == 1 && in.depth > 0:
		return in.variable(line, args[0])
	case len(args) != 2:
		return "", tcl.Errorf(line, "write set NAME VALUE, with a value of several words in braces and a ; before a comment")
	}
	name, text, origin := args[0], args[1], Origin{in.file, line}
	if !in.settings.knows(name) {
		h := in.helpers[name]
		if h == nil {
			h = &helper{name: name, origin: origin}
			in.helpers[name] = h
			in.order = append(in.order, h)
		}
		h.text = text
		return text, nil
	}
	return text, in.settings.assign(name, in.settings.fromTcl(name, text), origin)
}

// fromTcl rewrites a number that only Tcl would read so, such as 0x10.
func (a *assignments) fromTcl(name, text string) string {
	if n, ok := tcl.ParseNumber(text); ok && a.rows[canonical(name)].numeric {
		return n.String()
	}
	return text
}

func (in *interpreter) expr(line int, args []string) (string, error) {
	if in.depth > maxExprs {
		return "", tcl.Errorf(line, "substitutions are nested more than %d deep; simplify them", maxExprs)
	}
	x, err := tcl.ParseExpr(strings.Join(args, " "), line)
	if err != nil {
		return "", err
	}
	return tcl.Eval(x, in.word)
}

func (in *interpreter) variable(line int, name string) (string, error) {
	if h := in.helpers[name]; h != nil {
		h.used = true
		return h.text, nil
	}
	if text, ok := in.settings.text(name); ok {
		return text, nil
	}
	return "", tcl.Errorf(line, "$%s has no value; set it first, or put the text in braces if the $ is meant literally", excerpt(name))
}

func (in *interpreter) word(w tcl.Word) (string, error) {
	var b strings.Builder
	for _, part := range w.Parts {
		text, err := in.part(w.Line, part)
		if err != nil {
			return "", err
		}
		if in.produced += len(text); in.produced > maxProduced {
			return "", tcl.Errorf(w.Line, "the values come to more than %d MB; shorten them", maxProduced>>20)
		}
		b.WriteString(text)
	}
	return b.String(), nil
}

func (in *interpreter) part(line int, part tcl.Part) (string, error) {
	switch part := part.(type) {
	case tcl.Variable:
		if part.Index == nil {
			return in.variable(line, part.Name)
		}
		index, err := in.word(*part.Index)
		if err != nil {
			return "", err
		}
		return in.variable(line, part.Name+"("+index+")")
	case tcl.Substitution:
		in.depth++
		defer func() { in.depth-- }()
		return in.script(part)
	default:
		return string(part.(tcl.Text)), nil
	}
}
