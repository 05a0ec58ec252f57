package tcl

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

// What the parsers accept is compared with tclsh in package conf, which has
// the commands to run a script.

func TestLinesSurviveNesting(t *testing.T) {
	commands, err := Parse("# a \\\n comment\nlappend cond {\n 1 &&\\\n [regexp x $rc(a)]\n}; b", 10)
	if err != nil || len(commands) != 2 || commands[0].Line != 12 || commands[1].Line != 15 {
		t.Fatalf("got %+v, %v", commands, err)
	}
	x, err := commands[0].Words[2].Expr()
	if err != nil {
		t.Fatal(err)
	}
	inner := x.(Binary).Y.(Word).Parts[0].(Substitution)[0]
	variable := inner.Words[2].Parts[0].(Variable)
	if index, _ := variable.Index.Literal(); inner.Line != 14 || variable.Name != "rc" || index != "a" {
		t.Errorf("got %+v", inner)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	script := func(text string) error { _, err := Parse(text, 1); return err }
	expr := func(text string) error { _, err := ParseExpr(text, 1); return err }
	for want, err := range map[string]error{
		"line 2: this { is never closed":     script("a\nb {\n{}\n"),
		"line 1: this [ is never closed":     script("a [b\n\n"),
		"line 1: this quote is never closed": script("a \"b\n"),
		"line 1: the ( after $b":             script("a $b(c\n"),
		"line 1: this ${ is never closed":    script("a ${b"),
		"line 2: extra characters":           script("a {\n}b"),
		"line 1: nested more than 10000":     script(strings.Repeat("[", 1<<20)),
		"line 2: nested more than":           expr("\n" + strings.Repeat("(-", 1<<20)),
		"line 3: nested more than":           expr("\n\n1" + strings.Repeat("+1", 1<<20)),
		"line 2: the expression ends early":  expr("1 +\n"),
		"line 1: expected an operator":       expr("1 2"),
		"line 1: expected a )":               expr("(1 2"),
		"line 1: bare word \"tjsj\"":         expr("$a eq tjsj"),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("set a {b\\\n c}; x \"$y(1$z) [w]\\x41\" # d")
	f.Add("-1 ** (2 / 3.5) <= max(4, 5) ? {a} in {a b} : !0 && ~7 % 2")
	f.Fuzz(func(t *testing.T, text string) {
		_, scriptErr := Parse(text, 1)
		x, exprErr := ParseExpr(text, 1)
		if exprErr == nil {
			_, exprErr = Eval(x, func(w Word) (string, error) {
				text, _ := w.Literal()
				return text, nil
			})
		}
		for _, err := range []error{scriptErr, exprErr} {
			if fault, ok := errors.AsType[*Error](err); err != nil && (!ok || fault.Line > 1+strings.Count(text, "\n")) {
				t.Fatalf("an error outside the text: %v", err)
			}
		}
	})
}

func FuzzQuotingIsUndone(f *testing.F) {
	f.Add("#a b", "}{\\\n$[\"")
	f.Fuzz(func(t *testing.T, a, b string) {
		if got, err := SplitList(List(a, b)); err != nil || !slices.Equal(got, []string{a, b}) {
			t.Fatalf("the list %s gives %q, %v", List(a, b), got, err)
		}
		commands, err := Parse("set "+Quote(b), 1)
		if err != nil || len(commands) != 1 || len(commands[0].Words) != 2 {
			t.Fatalf("the word %s gives %v, %v", Quote(b), commands, err)
		}
		if got, ok := commands[0].Words[1].Literal(); !ok || got != b {
			t.Fatalf("the word %s gives %q", Quote(b), got)
		}
	})
}
