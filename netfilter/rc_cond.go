package netfilter

import (
	"regexp"
	"regexp/syntax"
	"strings"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/tcl"
)

const rcSupported = "regexp, eq, ne, ==, !=, <, >, <=, >=, &&, ||, !, parentheses and the rc() and serverinfo() variables"

// A value is an operand in a condition. At most one of its first three fields
// is set; with none, it is the constant text.
type value struct {
	ofProduct *rcField
	ofClient  func(Client) string
	truth     cond // 1 if it holds, else 0
	text      string
	line      int
}

func (v value) isConstant() bool { return v.ofProduct == nil && v.ofClient == nil && v.truth == nil }

// boundTo replaces a client's variable with its text.
func (v value) boundTo(c Client) value {
	if v.ofClient != nil {
		return value{text: v.ofClient(c)}
	}
	return v
}

func (v value) in(p *feed.Product, buf *buffer) string {
	if v.ofProduct != nil {
		return v.ofProduct.text(p, buf)
	}
	return v.text
}

// condition compiles an expression whose truth is asked for. It refuses what
// could raise an error in Tcl, which would end Nbsp's evaluation half way.
func (rc *rcCompiler) condition(expr tcl.Expr) (cond, error) {
	v, err := rc.value(expr)
	switch {
	case err != nil:
		return nil, err
	case v.truth != nil:
		return v.truth, nil
	case v.ofProduct != nil && v.ofProduct.numeric:
		return compare("!=", v, value{text: "0"})
	}
	if truth, ok := tcl.Bool(v.text); ok {
		return constant(truth), nil
	}
	return nil, tcl.Errorf(v.line, "text is neither true nor false; compare it with eq, ne or regexp")
}

func (rc *rcCompiler) value(expr tcl.Expr) (value, error) {
	switch expr := expr.(type) {
	case tcl.Word:
		return rc.word(expr)
	case tcl.Unary:
		return rc.unary(expr)
	case tcl.Binary:
		truth, err := rc.binary(expr)
		return value{truth: truth, line: expr.Line}, err
	case tcl.Call:
		return value{}, unsupported(expr.Line, "the function "+expr.Name, rcSupported)
	case tcl.Conditional:
		return value{}, unsupported(expr.Line, "the operator ?:", rcSupported)
	}
	return value{}, unsupported(0, "this expression", rcSupported)
}

func (rc *rcCompiler) unary(expr tcl.Unary) (value, error) {
	if expr.Op == "!" {
		truth, err := rc.condition(expr.X)
		return value{truth: not{truth}, line: expr.Line}, err
	}
	v, err := rc.value(expr.X)
	if n, ok := tcl.ParseNumber(v.text); ok && expr.Op == "-" {
		n.Int, n.Float = -n.Int, -n.Float
		return value{text: n.String(), line: expr.Line}, err
	}
	return value{}, unsupported(expr.Line, "the operator "+expr.Op, rcSupported)
}

func (rc *rcCompiler) binary(expr tcl.Binary) (cond, error) {
	if expr.Op == "&&" || expr.Op == "||" {
		x, err := rc.condition(expr.X)
		if err != nil {
			return nil, err
		}
		y, err := rc.condition(expr.Y)
		if expr.Op == "&&" {
			return allOf{x, y}, err
		}
		return anyOf{x, y}, err
	}
	if comparisons[expr.Op] == nil {
		return nil, unsupported(expr.Line, "the operator "+expr.Op, rcSupported)
	}
	x, err := rc.value(expr.X)
	if err != nil {
		return nil, err
	}
	y, err := rc.value(expr.Y)
	if err != nil {
		return nil, err
	}
	return compare(expr.Op, x, y)
}

var comparisons = map[string]func(x, y string) bool{
	"eq": func(x, y string) bool { return x == y },
	"ne": func(x, y string) bool { return x != y },
	"==": func(x, y string) bool { return tcl.Compare(x, y) == 0 },
	"!=": func(x, y string) bool { return tcl.Compare(x, y) != 0 },
	"<":  func(x, y string) bool { return tcl.Compare(x, y) < 0 },
	">":  func(x, y string) bool { return tcl.Compare(x, y) > 0 },
	"<=": func(x, y string) bool { return tcl.Compare(x, y) <= 0 },
	">=": func(x, y string) bool { return tcl.Compare(x, y) >= 0 },
}

func compare(op string, x, y value) (cond, error) {
	holds := comparisons[op]
	switch {
	case x.truth != nil && y.isConstant():
		return choose(x.truth, holds("1", y.text), holds("0", y.text)), nil
	case y.truth != nil && x.isConstant():
		return choose(y.truth, holds(x.text, "1"), holds(x.text, "0")), nil
	case x.truth != nil || y.truth != nil:
		return nil, tcl.Errorf(x.line, "a test can be compared only with a constant; join tests with &&, || and !")
	case x.ofClient != nil || y.ofClient != nil:
		return clientCond(func(c Client) cond { return compareTexts(holds, x.boundTo(c), y.boundTo(c)) }), nil
	}
	if c, ok := equalityAsPattern(op, x, y); ok {
		return c, nil
	}
	return compareTexts(holds, x, y), nil
}

// choose returns the cond that is ifTrue where c holds, and otherwise ifFalse.
func choose(c cond, ifTrue, ifFalse bool) cond {
	switch {
	case ifTrue == ifFalse:
		return constant(ifTrue)
	case ifTrue:
		return c
	}
	return not{c}
}

func compareTexts(holds func(x, y string) bool, x, y value) cond {
	if x.isConstant() && y.isConstant() {
		return constant(holds(x.text, y.text))
	}
	return productTest(func(p *feed.Product, buf *buffer) bool {
		left := x.in(p, buf)
		if y.ofProduct != nil {
			left = strings.Clone(left) // y reuses buf
		}
		return holds(left, y.in(p, buf))
	})
}

// equalityAsPattern lets the field's automaton answer a test for equal text.
func equalityAsPattern(op string, x, y value) (cond, bool) {
	if x.isConstant() {
		x, y = y, x
	}
	_, numeric := tcl.ParseNumber(y.text)
	asText := op == "eq" || op == "ne" || !numeric && (op == "==" || op == "!=")
	if !asText || x.ofProduct == nil || !y.isConstant() {
		return nil, false
	}
	pt, err := newPattern(&x.ofProduct.field, "^"+regexp.QuoteMeta(y.text)+"$", syntax.Perl)
	equal := op == "eq" || op == "=="
	return choose(pt, equal, !equal), err == nil
}

func (rc *rcCompiler) word(w tcl.Word) (value, error) {
	if text, ok := w.Literal(); ok {
		return value{text: text, line: w.Line}, nil
	}
	if len(w.Parts) == 1 {
		switch part := w.Parts[0].(type) {
		case tcl.Variable:
			return rc.variable(part, w.Line)
		case tcl.Substitution:
			if len(part) == 1 && literalAt(part[0], 0) == "regexp" {
				truth, err := rc.regexp(part[0])
				return value{truth: truth, line: w.Line}, err
			}
			if len(part) > 0 {
				return value{}, unsupported(w.Line, describe(part[len(part)-1]), rcSupported)
			}
		}
	}
	return value{}, tcl.Errorf(w.Line, "text that is put together from variables or commands is not supported; put a pattern in braces, and test each variable by itself")
}

func (rc *rcCompiler) variable(v tcl.Variable, line int) (value, error) {
	name := v.Name
	if v.Index != nil {
		index, _ := v.Index.Literal()
		if f := rc.fields[index]; f != nil && name == "rc" {
			return value{ofProduct: f, line: line}, nil
		}
		name += "(" + index + ")"
	}
	switch name {
	case "serverinfo(clientname)":
		rc.needsHosts = true
		return value{ofClient: clientName, line: line}, nil
	case "serverinfo(clientip)":
		return value{ofClient: clientIP, line: line}, nil
	}
	return value{}, tcl.Errorf(line, "the variable %.60q is not supported; use serverinfo(clientname), serverinfo(clientip) or an rc() variable that docs/rules.md lists", name)
}

// regexp compiles `regexp ?-nocase? ?--? pattern text`.
func (rc *rcCompiler) regexp(command tcl.Command) (cond, error) {
	first, nocase := 1, false
	for ; literalAt(command, first) == "-nocase"; first++ {
		nocase = true
	}
	if option := literalAt(command, first); option == "--" {
		first++
	} else if strings.HasPrefix(option, "-") {
		return nil, unsupported(command.Line, "regexp "+option, "-nocase and --")
	}
	if len(command.Words) != first+2 {
		return nil, unsupported(command.Line, "this form of regexp", "[regexp ?-nocase? {PATTERN} $VARIABLE]")
	}
	expr, ok := command.Words[first].Literal()
	if !ok {
		return nil, tcl.Errorf(command.Line, "a pattern with $ or [ ] substitutions is not supported; put the pattern in braces")
	}
	subject, err := rc.word(command.Words[first+1])
	switch {
	case err != nil:
		return nil, err
	case subject.truth != nil:
		return nil, unsupported(command.Line, "a regexp on the result of another", rcSupported)
	}
	f := new(field)
	if subject.ofProduct != nil {
		f = &subject.ofProduct.field
	}
	pt, err := newTclPattern(f, expr, nocase)
	switch {
	case err != nil:
		return nil, &tcl.Error{Line: command.Line, Err: err}
	case subject.ofProduct != nil:
		return pt, nil
	}
	return clientCond(func(c Client) cond { return constant(pt.search(subject.boundTo(c).text)) }), nil
}
