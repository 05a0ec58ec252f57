package tcl

import (
	"regexp"
	"strings"
)

// An Expr is a Word, a Unary, a Binary, a Conditional or a Call. Every operand
// is a Word: a number or a truth value as its text, a quoted or braced string,
// a variable or a command substitution. Parentheses leave no node.
type Expr interface{ expr() }

// A Unary is one of - + ~ ! and its operand.
type Unary struct {
	Line int
	Op   string
	X    Expr
}

// A Binary is two operands and one of
//
//	**  * / %  + -  << >>  < > <= >=  == !=  eq ne  in ni  &  ^  |  &&  ||
type Binary struct {
	Line int
	Op   string
	X, Y Expr
}

// A Conditional is If ? Then : Else.
type Conditional struct {
	Line           int
	If, Then, Else Expr
}

// A Call is a mathematical function, such as int(x).
type Call struct {
	Line int
	Name string
	Args []Expr
}

func (Word) expr()        {}
func (Unary) expr()       {}
func (Binary) expr()      {}
func (Conditional) expr() {}
func (Call) expr()        {}

// ParseExpr parses an expression that starts at the given line. Its errors are
// of type *Error.
func ParseExpr(text string, line int) (Expr, error) {
	p := parser{text: text, line: line}
	x, err := p.conditional()
	if err == nil && p.text != "" {
		return nil, p.expected("an operator")
	}
	return x, err
}

func (p *parser) expected(what string) error {
	if p.text == "" {
		return Errorf(p.line, "the expression ends early; add %s", what)
	}
	found, _, _ := strings.Cut(p.text, "\n")
	return Errorf(p.line, "expected %s at %.20q", what, found)
}

// operators has the longer of two that start alike first. Like Tcl 8.6, and
// unlike its manual, it gives == != eq ne in ni one precedence.
var operators = []struct {
	text       string
	precedence int
}{
	{"**", 11}, {"*", 10}, {"/", 10}, {"%", 10}, {"+", 9}, {"-", 9}, {"<<", 8}, {">>", 8},
	{"<=", 7}, {">=", 7}, {"<", 7}, {">", 7}, {"==", 6}, {"!=", 6}, {"eq", 6}, {"ne", 6}, {"in", 6}, {"ni", 6},
	{"&&", 2}, {"||", 1}, {"&", 5}, {"^", 4}, {"|", 3},
}

func (p *parser) conditional() (Expr, error) {
	defer func() { p.depth-- }()
	if err := p.descend(); err != nil {
		return nil, err
	}
	test, err := p.binary(1)
	if err != nil || !p.eat("?") {
		return test, err
	}
	c := Conditional{Line: p.line, If: test}
	if c.Then, err = p.conditional(); err != nil {
		return nil, err
	}
	if !p.eat(":") {
		return nil, p.expected("the : of ?:")
	}
	c.Else, err = p.conditional()
	return c, err
}

func (p *parser) binary(lowest int) (Expr, error) {
	// Each operator of a chain deepens the tree, which others walk recursively.
	defer func(depth int) { p.depth = depth }(p.depth)
	x, err := p.unary()
	for err == nil {
		p.skip(spaces)
		op, precedence := p.operator()
		if precedence < lowest {
			break
		}
		if err := p.descend(); err != nil {
			return nil, err
		}
		b := Binary{Line: p.line, Op: p.take(len(op)), X: x}
		if op != "**" { // which alone groups to the right
			precedence++
		}
		b.Y, err = p.binary(precedence)
		x = b
	}
	return x, err
}

func (p *parser) operator() (string, int) {
	for _, op := range operators {
		if p.at(op.text) {
			return op.text, op.precedence
		}
	}
	return "", 0
}

func (p *parser) unary() (Expr, error) {
	p.skip(spaces)
	if !p.atAny("-+~!") {
		return p.operand()
	}
	defer func() { p.depth-- }()
	err := p.descend()
	u := Unary{Line: p.line, Op: p.take(1)}
	if err == nil {
		u.X, err = p.unary()
	}
	return u, err
}

var numeral = regexp.MustCompile(`^(?i:0x[0-9a-f]+|0b[01]+|0o[0-7]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)`)

func (p *parser) operand() (Expr, error) {
	line := p.line
	switch {
	case p.eat("("):
		x, err := p.conditional()
		if err == nil && !p.eat(")") {
			err = p.expected("a )")
		}
		return x, err
	case p.at("{"):
		return p.braced()
	case p.at(`"`):
		return p.quoted()
	case p.atSubstitution():
		part, err := p.substitution()
		return Word{Line: line, Parts: []Part{part}}, err
	}
	if number := numeral.FindString(p.text); number != "" {
		return Word{Line: line, Parts: []Part{Text(p.take(len(number)))}}, nil
	}
	name := p.take(nameLength(p.text))
	if name == "" {
		return nil, p.expected("a value")
	}
	if p.skip(spaces); p.eat("(") {
		return p.call(Call{Line: line, Name: name})
	}
	if _, ok := Bool(name); !ok {
		return nil, Errorf(line, "bare word %q; put a string in quotes, or $ before a variable", name)
	}
	return Word{Line: line, Parts: []Part{Text(name)}}, nil
}

func (p *parser) call(c Call) (Expr, error) {
	for p.skip(spaces); !p.eat(")"); {
		if c.Args != nil && !p.eat(",") {
			return nil, p.expected("a )")
		}
		arg, err := p.conditional()
		if err != nil {
			return nil, err
		}
		c.Args = append(c.Args, arg)
	}
	return c, nil
}
