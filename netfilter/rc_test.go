package netfilter

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
)

const siteRC = `# Radar goes to one partner only.
lappend cond {1}
lappend action {
  set allow(0) 1;
  set allow(10.0.0.66) 0;
}

lappend cond {
  [regexp {^sdus} $rc(wmoid)] && $serverinfo(clientip) ne "10.0.0.1"
}
lappend action {
  set allow(a.partner.example) 1;
  set allow(0) 0;
  break;
}
`

func TestRCSettlesTheClientOnce(t *testing.T) {
	rules := must(Load(writeFile(t, "netfilter.rc", siteRC)))
	for _, c := range []Client{at("10.0.0.1"), at("10.0.0.2", "a.partner.example")} {
		if rules.For(c).Matcher != nil {
			t.Errorf("%v gets everything, yet has a matcher", c)
		}
	}
	if m := rules.For(at("10.0.0.2")).Matcher; m(radar) || !m(warning) {
		t.Error("another client's verdicts are wrong")
	}
	if !rules.For(at("10.0.0.66")).Denied || !rules.NeedsHosts() {
		t.Error("a barred client is not denied, or host names are not asked for")
	}
}

func TestRCSite(t *testing.T) {
	empty := writeFile(t, "netfilter.rc", "# no rules\n")
	if !must(Load(empty)).For(Client{}).Denied || must(Site{AllowDefault: true}.Load(empty)).For(Client{}).Matcher != nil {
		t.Error("a file with no rules does not give the default")
	}
	site := Site{SpoolDir: "/spool", NoBody: true}
	for _, cond := range []string{
		`[regexp {^/spool/kdmx/kdmx_wfus53-tordmx\.282355_\d+$} $rc(fpath)]`,
		`$rc(body) eq "" && !$rc(txtflag)`,
		`$rc(ymd_hm) eq "20250228_2355" && $rc(seconds) == 1740786900 && $rc(m) eq "02"`,
	} {
		rules := must(site.Load(writeFile(t, "netfilter.rc", "lappend cond {"+cond+"}\nlappend action {set allow(0) 1}")))
		if !rules.For(Client{}).Matcher(warning) {
			t.Errorf("%s does not hold", cond)
		}
	}
}

func TestRCRefused(t *testing.T) {
	path := writeFile(t, "netfilter.rc", "")
	cond := func(text string) string { return "lappend cond {\n" + text + "\n}\nlappend action {}" }
	action := func(text string) string { return "lappend cond 1\nlappend action {break\n" + text + "}" }
	for text, want := range map[string]string{
		"\nlappend\u00a0cond\u00a0$x":         ":2: a command whose name is computed, or is followed by a no-break space, is not",
		"\nsource other.rc":                   ":2: the command `source other.rc` is not supported",
		"lappend cond 1":                      ":1: a cond is left without an action",
		"lappend action {}":                   ":1: an action is left without a cond",
		"lappend cond {1":                     ":1: this { is never closed",
		cond(`[string match a* $rc(awips)]`):  ":2: the command `string match`",
		cond(`$rc(gribmodel) eq "nam"`):       `:2: the variable "rc(gribmodel)"`,
		cond(`$rc(seq) % 2`):                  ":2: the operator %",
		cond(`1 ? 1 : 0`):                     ":2: the operator ?:",
		cond(`abs(1)`):                        ":2: the function abs",
		cond(`1 && $rc(awips)`):               ":2: text is neither true nor false",
		cond(`"$rc(awips)x" eq "y"`):          ":2: text that is put together",
		cond(`[regexp -all a $rc(body)]`):     ":2: regexp -all",
		cond(`[regexp (a) $rc(body) m]`):      ":2: this form of regexp",
		cond(`[regexp $rc(awips) $rc(body)]`): ":2: a pattern with $",
		cond(`[regexp {(a)\1} $rc(body)]`):    `:2: \1 in a regular expression`,
		cond(`[regexp {a(?=b)} $rc(body)]`):   ":2: (?= in a regular expression",
		cond(`[regexp {a(} $rc(body)]`):       ":2: bad regular expression",
		cond(`(1 < 2) == ($rc(seq) < 2)`):     ":2: a test can be compared only",
		action("return"):                      ":3: the command `return` in an action",
		action("set other(0) 1"):              ":3: the command `set other(0)`",
		action("set allow($rc(station)) 1"):   ":3: the command `set`",
		action("set allow(0) yes"):            ":3: allow(...) takes a whole number",
		action("if {1} {set allow(0) 1}"):     ":3: the command `if 1`",
	} {
		_, err := loadText(path, text)
		wantError(t, text, err, path+want)
	}
}

// rcGrammar generates rules: each <word> stands for one of its choices. The
// choices of <cond> that end the recursion come first.
var rcGrammar = map[string][]string{
	"cond": {"<test>", "<test>", "<test>", "<cond> && <cond>", "<cond> || <cond>", "!(<cond>)", "(<cond>)", "(<cond>) <op> <bit>"},
	"test": {
		"[regexp <case>{<regexp>} <text>]", "[regexp <case>{<regexp>} $rc(body)]", "![regexp <case>{<regexp>} <text>]",
		"<text> <op> <word>", "<word> <op> <text>", "<number> <op> <numeral>", "<text> <op> <text>",
		"$rc(txtflag)", "$rc(code)", "<bit>", "true",
	},
	"bit":  {"0", "1"},
	"case": {"", "", "-nocase ", "-- "},
	"op":   {"eq", "ne", "==", "!=", "<", ">", "<=", ">="},
	"regexp": {
		"^sdus", "URGENT", "urgent", "box$", "^k(box|dmx)", "^$", "^[a-f]", `\.example$`, `^10\.0\.0\.1`, "AFD.*Area", `\d{3}`, `^[^\d]+$`,
		`caf\w\s`, `\xe9`, `\u00c9`, "[[:upper:]]{7}", "[[:punct:]]", "[]+-]", `\b`, `\A[A-Z]`, `\n\Z`, "(?i)tor", `(?:n0|me)[^[:space:]]`, `\W\W\S`,
	},
	"text": {
		"$rc(station)", "$rc(STATION)", "$rc(wmoid)", "$rc(wmoid1)", "$rc(WMOID2)", "$rc(awips)", "$rc(awips1)", "$rc(AWIPS1)", "$rc(awips2)",
		"$rc(nawips)", "$rc(fname)", "$rc(fbasename)", "$rc(WMOHEADER)", `"$rc(station)"`, "$serverinfo(clientname)", "$serverinfo(clientip)",
	},
	"word":    {`"kbox"`, `"KBOX"`, `""`, "{afd}", `"TOR"`, `"metar"`, `"sdu"`, `"a.example"`, `"10.0.0.1"`, `"1e1"`, "10"},
	"number":  {"$rc(seq)", "$rc(type)", "$rc(cat)", "$rc(code)", "$rc(npchidx)", "$rc(txtflag)", "$rc(wmotime)", "$rc(awips2)"},
	"numeral": {"0", "1", "3", "-56", "010", "0x3", "1.0", `"1"`, "11200", `"011200"`, "100000"},
	"action":  {"<set>", "<set>", "<set>; <set>", "<set>\nbreak;", "<set>; break; <set>", "break"},
	"set":     {"set allow(<key>) <verdict>"},
	"key":     {"0", "0", "0", "0", "10.0.0.1", "10.0.0.2", "a.example", "A.example", "$serverinfo(clientip)", "$serverinfo(clientname)"},
	"verdict": {"0", "0", "1", "1", "-2"},
}

var rcSymbol = regexp.MustCompile(`<[a-z]+>`)

func generate(random *rand.Rand, template string, depth int) string {
	return rcSymbol.ReplaceAllStringFunc(template, func(symbol string) string {
		choices := rcGrammar[strings.Trim(symbol, "<>")]
		if symbol == "<cond>" && depth > 2 {
			choices = choices[:1]
		}
		return generate(random, choices[random.IntN(len(choices))], depth+1)
	})
}

func TestRCAgreesWithTclsh(t *testing.T) {
	tclsh := need.Program(t, "tclsh")
	clients := []Client{at("10.0.0.1"), at("10.0.0.1", "a.example"), at("10.0.0.2", "b.example"), at("10.0.0.3")}
	products := []*feed.Product{
		discussion, warning, radar,
		bulletin("SAUS70 KWBC 081200\nMETAR KBOS caf\xe9\xa0$ \x08\n"),
		bulletin("FTUS80 KBOX 010000 AAA\nTAF010\ncaf\xc9 \xad<\n"),
		bulletin("YTQA98 KWBE 010600\nGRIB\x00\x00 URGENT"),
		bulletin("NOUS41 KBOX 011200\n"),
	}
	var input strings.Builder
	for _, c := range clients {
		fmt.Fprintf(&input, "client %s {%s}\n", c.Addr, clientName(c))
	}
	for i, shared := range products {
		p := *shared
		p.SBN = feed.SBN{Number: p.SBN.Number, Type: uint8(i), Category: uint8(8 * i), Code: uint8(100 * i), Channel: uint8(i % 4)}
		products[i] = &p
		fmt.Fprintf(&input, "product %d %d %d %d %d %s %s %x\n", p.SBN.Number, i, 8*i, int8(p.SBN.Code), i%4, p.Key, p.Name, p.Body)
	}
	random, dir := rand.New(rand.NewPCG(22, 10)), t.TempDir()
	sets := make([][]string, 400)
	for i := range sets {
		for file := range 1 + random.IntN(3) {
			path := filepath.Join(dir, fmt.Sprintf("%d-%d.rc", i, file))
			text := generate(random, strings.Repeat("lappend cond {\n  <cond>\n}\nlappend action {<action>}\n", 1+random.IntN(4)), 0)
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			sets[i] = append(sets[i], path)
		}
		fmt.Fprintf(&input, "judge {%s}\n", strings.Join(sets[i], "} {"))
	}
	output, err := exec.CommandContext(t.Context(), tclsh, "testdata/judge.tcl", writeFile(t, "input.tcl", input.String())).CombinedOutput()
	verdicts := strings.Fields(string(output))
	if err != nil || len(verdicts) != len(sets) {
		t.Fatalf("tclsh: %v\n%s", err, output)
	}
	for i, paths := range sets {
		rules := must(Load(paths...))
		for j, c := range clients {
			m := rules.For(c).Matcher
			for k, p := range products {
				want := verdicts[i][j*len(products)+k] == '1'
				if e := rules.Explain(c, p); passes(m, p) != want || e.Allowed != want {
					t.Fatalf("%v, %s: tclsh says %v, the matcher %v, and the explanation\n%+v", c, p.Name, want, passes(m, p), e)
				}
			}
		}
	}
	t.Logf("%d verdicts allow and %d deny", strings.Count(string(output), "1"), strings.Count(string(output), "0"))
}
