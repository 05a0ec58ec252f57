package netfilter

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
)

// drawRegexp draws from few letters, so that patterns often match. K and the
// Kelvin sign fold together, which takes a match outside ASCII.
func drawRegexp(t *rapid.T, depth int) string {
	atoms := []string{"a", "b", "K", "k", "0", "é", "ab", "Kab", ".", `\s`, `\w`, `\W`, `[a-k]`, `[^a]`, `\n`, `\x{fffd}`,
		"^", "$", `\b`, `\B`, "(?m:^)", "(?m:$)", "(?s:.)", "(?:)"}
	if depth == 0 {
		return rapid.SampledFrom(atoms).Draw(t, "atom")
	}
	shape := rapid.SampledFrom([]string{"XX", "XX", "XXX", "X", "(X|X)", "(X)*", "(X)+", "(X)??", "(X){2,3}", "(?i:X)", "^X", "X$"}).Draw(t, "shape")
	return regexp.MustCompile("X").ReplaceAllStringFunc(shape, func(string) string { return drawRegexp(t, depth-1) })
}

func drawText(t *rapid.T) string {
	pieces := []string{"a", "b", "A", "k", "K", "\u212a", "0", "é", "É", " ", "\n", "\xe9", "\xc3", "Kab"}
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 10).Draw(t, "text"), "")
}

func TestAutomatonEqualsRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := &field{latin1: rapid.Bool().Draw(t, "latin1")}
		var patterns []*pattern
		for range rapid.IntRange(1, maxBankSize+8).Draw(t, "patterns") {
			patterns = append(patterns, must(newPattern(f, drawRegexp(t, rapid.IntRange(0, 2).Draw(t, "depth")), syntax.Perl)))
		}
		x := newIndex(patterns, rapid.SampledFrom([]int{unlimited, unlimited, 20_000}).Draw(t, "work"))
		for range 40 {
			text := drawText(t)
			for _, pt := range patterns {
				at := x.places[pt]
				if got := x.banks[at.bank].scan(text)&at.mask != 0; got != pt.search(text) {
					t.Fatalf("%s on %q: got %v", pt.re, text, got)
				}
			}
		}
	})
}

func TestNeedleEqualsContains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := needle{rapid.StringMatching("[aAb@`]{1,4}").Draw(t, "needle"), rapid.Bool().Draw(t, "fold")}
		for text := rapid.StringMatching("[aAbB@`é]{60}").Draw(t, "text"); text != ""; text = text[1:] {
			want := strings.Contains(text, n.text) || n.foldCase && strings.Contains(strings.ToLower(text), strings.ToLower(n.text))
			if n.in(text) != want {
				t.Fatalf("%v in %q: want %v", n, text, want)
			}
		}
	})
}

// TestRulesEqualPlainRegexp judges by nothing but the regexp package and a loop.
func TestRulesEqualPlainRegexp(t *testing.T) {
	path := writeFile(t, "netfilter.conf", "")
	fields := []struct {
		name, flags string
		of          func(*feed.Product) string
	}{
		{"key", "(?i)", func(p *feed.Product) string { return p.Key }},
		{"awips", "(?i)", func(p *feed.Product) string { return p.Heading.AWIPS }},
		{"id", "(?i)", (*feed.Product).LDMID},
		{"body", "", func(p *feed.Product) string { return string(p.Body) }},
	}
	rapid.Check(t, func(t *rapid.T) {
		text := "[all]\nclients = *\n"
		var rules []Matcher
		verbs := rapid.SliceOfN(rapid.SampledFrom([]string{"allow", "deny"}), 0, 8).Draw(t, "verbs")
		for _, verb := range verbs {
			text += "rule = " + verb
			var all Matcher
			for range rapid.IntRange(1, 2).Draw(t, "terms") {
				f, expr := rapid.SampledFrom(fields).Draw(t, "field"), drawRegexp(t, rapid.IntRange(0, 2).Draw(t, "depth"))
				op, re := rapid.SampledFrom([]string{"=", "=", "!="}).Draw(t, "op"), regexp.MustCompile(f.flags+expr)
				text += fmt.Sprintf(" %s%s%s", f.name, op, expr)
				all = Both(all, func(p *feed.Product) bool { return re.MatchString(f.of(p)) == (op == "=") })
			}
			text += "\n"
			rules = append(rules, all)
		}
		loaded := must(loadText(path, text))
		m := loaded.For(Client{}).Matcher
		for range 40 {
			p := &feed.Product{Key: drawText(t), Heading: feed.Heading{WMOID: drawText(t), AWIPS: drawText(t)}, Body: []byte(drawText(t))}
			want := false
			for i, rule := range rules {
				if rule(p) {
					want = verbs[i] == "allow"
					break
				}
			}
			if got, explained := passes(m, p), loaded.Explain(Client{}, p).Allowed; got != want || explained != want {
				t.Fatalf("got %v, explained as %v, want %v for %+v under\n%s", got, explained, want, p, text)
			}
		}
	})
}
