package conf

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
)

const failed = "(an error)"

// inTclsh returns the value that each script leaves in the variable v.
func inTclsh(t *testing.T, scripts []string) []string {
	var program strings.Builder
	program.WriteString(`proc run code {
		if {[catch {eval [encoding convertfrom utf-8 [binary decode hex $code]]; set v}]} { set v {` + failed + `} }
		puts [binary encode hex [encoding convertto utf-8 $v]]
	}` + "\n")
	for _, script := range scripts {
		fmt.Fprintf(&program, "run {%x}\n", script)
	}
	output, err := exec.Command(need.Program(t, "tclsh"), write(t, filepath.Join(t.TempDir(), "t.tcl"), program.String())).Output()
	must(t, err)
	var values []string
	for line := range strings.Lines(string(output)) {
		value, err := hex.DecodeString(strings.TrimSpace(line))
		must(t, err)
		values = append(values, string(value))
	}
	return values
}

// agreeWithTclsh lets a script fail only if it does in tclsh, or for a limit of
// ours that the error names, and returns how many gave a value.
func agreeWithTclsh(t *testing.T, scripts []string) (values int) {
	settings := newAssignments(Nbspd)
	for i, want := range inTclsh(t, scripts) {
		in := &interpreter{settings: settings, helpers: map[string]*helper{}}
		got, err := failed, in.run("f", scripts[i])
		if v := in.helpers["v"]; err == nil && v != nil {
			got = v.text
			values++
		}
		if got != want && (err == nil || !strings.Contains(err.Error(), "out of range")) {
			t.Errorf("%q\n  gives %q (%v)\n  tclsh %q", scripts[i], got, err, want)
		}
	}
	return values
}

func TestWhatPeopleWriteMeansTheSameAsInTclsh(t *testing.T) {
	scripts := []string{
		"set v 1;", "set v 1; # comment", "  # comment \\\nset v 1\nset v 2", "set v a#b", "set v #a", "set v a]b", `set v a"b"`,
		"set v {\n  1,a.example\n  2,b.example,2210,,,\n}", "set v \"/a\\\n\t\t/b\"", "set v {a\\\n   b \\{ $c [d]}", "set v \\\n 1",
		`set v {\+(grib|bufr)}`, `set v "_(sdus\[2357\]|tig)"`, `set v "\x41\101\u00e9\t\q\$"`, `set v ""`, `set v é`, `set v a$`,
		`set a 1; set b(1) 2; set v "$a.${a}x $b($a) ${b(1)} [set a]"`, `set a [set v 3]`,
		"set v [list \"/a b\" c \\\n {} {d e}]", `set v [list]`, `set v [list a [list b c] #d]`,
		`set v [expr 256 * 1024]`, `set a 262144; set v [expr $a/2]`, `set a 2; set v [expr {($a + 1) * 1024*1024}]`,
		`set v [expr int(1.5 * 1024)]`, `set v [expr 0x10 + 010 + 0b11]`, `set v [expr 1e3]`, `set v [expr {"a" eq "a" ? "x" : "y"}]`,
		`set v [expr -7 / 2]`, `set v [expr -7 % 2]`, `set v [expr 2**3**2]`, `set v [expr {0 && 1/0}]`, `set v [expr {"b" in {a b}}]`,
	}
	same(t, "scripts with a value", agreeWithTclsh(t, scripts), len(scripts))
}

func TestGeneratedScriptsMeanTheSameAsInTclsh(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var expr func(depth int) string
	expr = func(depth int) string {
		switch n := random.IntN(12); {
		case depth == 0 || n == 0:
			return pick("0", "1", "2", "3", "7", "1024", "2.5", "0.1", "$n")
		case n == 1:
			return pick("-", "!", "~", "+") + expr(depth-1)
		case n == 2:
			return pick("", "", "int", "abs", "round", "double") + "(" + expr(depth-1) + ")"
		case n == 3:
			return expr(depth-1) + " ? " + expr(depth-1) + " : " + pick("min", "max") + "(" + expr(depth-1) + ", 2)"
		default:
			return expr(depth-1) + " " + pick(strings.Fields("+ - * / + - * / % << >> < > <= >= == != eq ne & | ^ && ||")...) + " " + expr(depth-1)
		}
	}
	var scripts []string
	for range 3000 {
		var text string
		for range 1 + random.IntN(7) {
			text += pick("a", "b1", " ", " ", "\n", ";", "#", "{", "}", "{x y}", `"`, `\`, "\\\n ", `\n`, "$", "$n", "${n}", "(", ")", "[list ", "]")
		}
		scripts = append(scripts, "set n 5; set v "+pick(text, "{"+text+"}", `"`+text+`"`, "[list "+text+"]"), "set n 5; set v [expr {"+expr(3)+"}]")
	}
	if values := agreeWithTclsh(t, scripts); values < len(scripts)/2 {
		t.Errorf("only %d of %d scripts gave a value", values, len(scripts))
	}
}

func TestNumbersAreReadByTheRulesOfTheirSyntax(t *testing.T) {
	same(t, "Nbsp's syntax", mustLoad(t, folder(t, mainFile, "set retry_count 010")).Retry.Count, 8)
	same(t, "INI", mustLoad(t, folder(t, mainFile, "retry_count = 010")).Retry.Count, 10)
}
