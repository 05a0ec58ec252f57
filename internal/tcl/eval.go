package tcl

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
)

// Eval computes an expression. The caller substitutes its operands.
func Eval(x Expr, substitute func(Word) (string, error)) (string, error) {
	value, err := evaluator(substitute).eval(x)
	if n, ok := ParseNumber(value); ok {
		value = n.String()
	}
	return value, err
}

type evaluator func(Word) (string, error)

func (e evaluator) eval(x Expr) (string, error) {
	switch x := x.(type) {
	case Word:
		return e(x)
	case Conditional:
		yes, err := e.truth(x.If, x.Line)
		if err != nil {
			return "", err
		}
		if yes {
			return e.eval(x.Then)
		}
		return e.eval(x.Else)
	case Unary:
		return e.unary(x)
	case Binary:
		return e.binary(x)
	default:
		return e.call(x.(Call))
	}
}

func (e evaluator) truth(x Expr, line int) (bool, error) {
	text, err := e.eval(x)
	value, ok := Bool(text)
	if err == nil && !ok {
		err = Errorf(line, "%.40q is neither true nor false", text)
	}
	return value, err
}

func (e evaluator) number(x Expr, line int) (Number, error) {
	text, err := e.eval(x)
	n, ok := ParseNumber(text)
	if err == nil && !ok {
		err = Errorf(line, "%.40q is not a number; arithmetic takes plain numbers, without units", text)
	}
	return n, err
}

func flag(b bool) string {
	if b {
		return "1"
	}
	return "0"
}

func result(line int, n Number, err error) (string, error) {
	if err == nil && (math.IsNaN(n.Float) || math.IsInf(n.Float, 0)) {
		err = errRange
	}
	if err != nil {
		return "", &Error{line, err}
	}
	return n.String(), nil
}

func (e evaluator) unary(x Unary) (string, error) {
	if x.Op == "!" {
		yes, err := e.truth(x.X, x.Line)
		return flag(!yes), err
	}
	n, err := e.number(x.X, x.Line)
	if err != nil {
		return "", err
	}
	switch x.Op {
	case "-":
		n, err = arithmetic("*", n, integer(-1))
	case "~":
		n, err = arithmetic("^", n, integer(-1))
	}
	return result(x.Line, n, err)
}

func (e evaluator) binary(x Binary) (string, error) {
	switch x.Op {
	case "&&", "||":
		yes, err := e.truth(x.X, x.Line)
		if err == nil && yes == (x.Op == "&&") {
			yes, err = e.truth(x.Y, x.Line)
		}
		return flag(yes), err
	case "<", ">", "<=", ">=", "==", "!=", "eq", "ne", "in", "ni":
		return e.relation(x)
	}
	a, err := e.number(x.X, x.Line)
	if err != nil {
		return "", err
	}
	b, err := e.number(x.Y, x.Line)
	if err != nil {
		return "", err
	}
	n, err := arithmetic(x.Op, a, b)
	return result(x.Line, n, err)
}

func (e evaluator) relation(x Binary) (string, error) {
	a, err := e.eval(x.X)
	if err != nil {
		return "", err
	}
	b, err := e.eval(x.Y)
	if err != nil {
		return "", err
	}
	switch x.Op {
	case "eq", "ne":
		return flag((a == b) == (x.Op == "eq")), nil
	case "in", "ni":
		list, err := SplitList(b)
		if err != nil {
			return "", &Error{x.Line, err}
		}
		return flag(slices.Contains(list, a) == (x.Op == "in")), nil
	case "!=":
		return flag(Compare(a, b) != 0), nil
	default:
		return flag(strings.IndexByte(x.Op, "<=>"[Compare(a, b)+1]) >= 0), nil
	}
}

var (
	errRange = errors.New("the result is out of range")
	errZero  = errors.New("division by zero")
)

func arithmetic(op string, a, b Number) (Number, error) {
	if !a.IsFloat && !b.IsFloat {
		return whole(op, a.Int, b.Int)
	}
	switch op {
	case "+":
		return float(a.Float + b.Float), nil
	case "-":
		return float(a.Float - b.Float), nil
	case "*":
		return float(a.Float * b.Float), nil
	case "/":
		return float(a.Float / b.Float), nil
	case "**":
		return float(math.Pow(a.Float, b.Float)), nil
	}
	return Number{}, fmt.Errorf("%s takes whole numbers; use int()", op)
}

// whole computes exactly, so that an overflow is an error and not a wrong size.
func whole(op string, a, b int64) (Number, error) {
	x, y := big.NewInt(a), big.NewInt(b)
	switch {
	case b == 0 && (op == "/" || op == "%"):
		return Number{}, errZero
	case (b < 0 || b > 64) && (op == "**" || op == "<<" || op == ">>"):
		return Number{}, errRange
	case op == "/" || op == "%":
		// Tcl rounds a quotient down, where Go rounds it toward zero.
		x.Sub(x, big.NewInt(modulo(a, b)))
	}
	switch op {
	case "+":
		x.Add(x, y)
	case "-":
		x.Sub(x, y)
	case "*":
		x.Mul(x, y)
	case "/":
		x.Quo(x, y)
	case "%":
		x.SetInt64(modulo(a, b))
	case "**":
		x.Exp(x, y, nil)
	case "<<":
		x.Lsh(x, uint(b))
	case ">>":
		x.Rsh(x, uint(b))
	case "&":
		x.And(x, y)
	case "|":
		x.Or(x, y)
	case "^":
		x.Xor(x, y)
	}
	if !x.IsInt64() {
		return Number{}, errRange
	}
	return integer(x.Int64()), nil
}

func modulo(a, b int64) int64 {
	if r := a % b; r != 0 && (r < 0) != (b < 0) {
		return r + b
	}
	return a % b
}

func (e evaluator) call(c Call) (string, error) {
	args := make([]Number, len(c.Args))
	for i, arg := range c.Args {
		var err error
		if args[i], err = e.number(arg, c.Line); err != nil {
			return "", err
		}
	}
	n, err := function(c.Name, args)
	return result(c.Line, n, err)
}

func function(name string, args []Number) (Number, error) {
	switch one := len(args) == 1; {
	case name == "min" && len(args) > 0:
		return slices.MinFunc(args, Number.compare), nil
	case name == "max" && len(args) > 0:
		return slices.MaxFunc(args, Number.compare), nil
	case name == "pow" && len(args) == 2:
		return float(math.Pow(args[0].Float, args[1].Float)), nil
	case name == "double" && one:
		return float(args[0].Float), nil
	case name == "abs" && one && math.Signbit(args[0].Float):
		return arithmetic("*", args[0], integer(-1))
	case name == "abs" && one:
		return args[0], nil
	case name == "round" && one:
		return toInteger(args[0], math.Round)
	case (name == "int" || name == "wide") && one:
		return toInteger(args[0], math.Trunc)
	}
	return Number{}, fmt.Errorf("no function %s of %d arguments; there are abs, double, int, max, min, pow, round and wide", name, len(args))
}

func toInteger(n Number, round func(float64) float64) (Number, error) {
	if !n.IsFloat {
		return n, nil
	}
	if math.Abs(n.Float) >= 1<<63 {
		return Number{}, errRange
	}
	return integer(int64(round(n.Float))), nil
}
