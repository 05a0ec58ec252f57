package netfilter

import (
	"os"
	"strings"
	"testing"

	"example.com/nbspd/feed"
)

func loadText(path, text string) (*Rules, error) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return nil, err
	}
	return Load(path)
}

const partnerRules = `# who gets what
[radar-partners]
clients = 10.1.0.0/16, *.partner.example, name:radar-*
rule = deny size>5MB
rule = allow wmoid=^sdus awips=^n0[bq]
rule = allow body=discussion

[staff]
clients = 2001:db8::/32
clients = 192.0.2.1
rule = allow key=afd
rule = allow

[barred]
clients = 192.0.2.66
rule = deny key=afd

[everyone-else]
clients = 192.0.2.0/24
rule = allow id="/p(TOR|SVR|FFW)"
`

func TestSections(t *testing.T) {
	huge := *radar
	huge.Size = 5_000_001
	products := []*feed.Product{discussion, warning, radar, &huge}
	asSaved := "\uFEFF" + strings.NewReplacer("\n", " \r\n", " = ", "\t=\t", "rule", "Rule", "allow", "ALLOW").Replace(partnerRules)
	for _, text := range []string{partnerRules, asSaved} {
		rules := must(Load(writeFile(t, "netfilter.conf", text)))
		for _, c := range []struct {
			client        Client
			section, want string
		}{
			{at("10.1.2.3"), "radar-partners", "1010"},
			{at("::ffff:10.1.2.3"), "radar-partners", "1010"},
			{at("192.0.2.9", "a.example", "wx.partner.example"), "radar-partners", "1010"},
			{Client{Name: "Radar-7"}, "radar-partners", "1010"},
			{at("2001:db8::1"), "staff", "1111"},
			{at("192.0.2.1"), "staff", "1111"},
			{at("192.0.2.66"), "barred", "0000"},
			{at("192.0.2.9", "radar-7", "partner.example"), "everyone-else", "0100"},
			{at("10.2.0.1"), "", "0000"},
		} {
			g := rules.For(c.client)
			if g.Section != c.section || g.Denied != (c.want == "0000") || (g.Matcher == nil) != (c.want == "1111") {
				t.Errorf("%v: got %+v, want section %q with %s", c.client, g, c.section, c.want)
			}
			for i, p := range products {
				if got := passes(g.Matcher, p); got != (c.want[i] == '1') || got != rules.Explain(c.client, p).Allowed {
					t.Errorf("%v, product %d: got %v", c.client, i, got)
				}
			}
		}
		if !rules.NeedsHosts() {
			t.Error("rules with a host name do not ask for hosts")
		}
	}
}

func TestNoRulesAllowEverything(t *testing.T) {
	for _, rules := range []*Rules{
		nil,
		must(Load()),
		must(Load(writeFile(t, "netfilter.conf", "# nothing yet\n"))),
		must(Load(writeFile(t, "netfilter.conf", "set netfilter(dobody) 0;\n"))),
	} {
		if g := rules.For(at("192.0.2.1")); g.Matcher != nil || g.Denied || rules.NeedsHosts() || !rules.Explain(Client{}, radar).Allowed {
			t.Errorf("got %+v", g)
		}
	}
}

func TestLaterFileReplacesEarlier(t *testing.T) {
	open := writeFile(t, "netfilter.conf", "[all]\nclients = *\nrule = allow\n")
	if !must(Load(open, writeFile(t, "netfilter.conf", partnerRules))).For(at("10.2.0.1")).Denied {
		t.Error("a client that the site's rules leave out fell through to the shipped ones")
	}
}

func TestSectionsRefused(t *testing.T) {
	path := writeFile(t, "netfilter.conf", "")
	for text, want := range map[string]string{
		"rule = allow":                        ":1: this line is in no section",
		"allow wmoid=sdus":                    ":1: neither rules nor Nbsp's settings",
		"[a]\nrule = allow":                   ":1: section [a] is for nobody",
		"[a]\nclient = *":                     ":2: client: a section has only",
		"[a]\nclients = 10.1.*":               `:2: clients: client "10.1.*"`,
		"[a]\nclients = *\nrule = permit":     ":3: rule: start the rule with allow or deny",
		"[a]\nclients = *\nrule =":            ":3: rule: start the rule",
		"[a]\nclients = *\n\nrule = deny x=y": `:4: rule: term "x=y": unknown field`,
	} {
		_, err := loadText(path, text)
		wantError(t, text, err, path+want)
	}
	_, err := Load(path + ".missing")
	wantError(t, "a missing file", err, "no such file")
	_, err = Load(writeFile(t, "netfilter.conf", partnerRules), writeFile(t, "netfilter.rc", "lappend cond 1\nlappend action {}"))
	wantError(t, "two files", err, "rules both here and at")
}

func TestExplain(t *testing.T) {
	path := writeFile(t, "netfilter.conf", partnerRules)
	e := must(Load(path)).Explain(at("10.1.0.1"), discussion)
	var got []string
	for _, step := range e.Steps[1:] {
		got = append(got, step.Outcome)
	}
	const want = `no match: size>5MB fails, the size is 57|no match: wmoid=^sdus fails on "FXUS61"|matches: allow`
	if strings.Join(got, "|") != want || e.Reason != "the rule at "+path+":6 decides" {
		t.Errorf("got %+v", e)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(partnerRules, false)
	f.Add(siteRC, true)
	paths := map[bool]string{false: writeFile(f, "netfilter.conf", ""), true: writeFile(f, "netfilter.rc", "")}
	f.Fuzz(func(t *testing.T, text string, rc bool) {
		rules, err := loadText(paths[rc], text)
		if err != nil {
			wantError(t, text, err, paths[rc]+":")
			return
		}
		c := at("10.1.0.1", "a.partner.example")
		for _, p := range []*feed.Product{discussion, warning, radar, headless} {
			if got := passes(rules.For(c).Matcher, p); got != rules.Explain(c, p).Allowed {
				t.Fatalf("%s: the matcher says %v and the explanation does not", p.Key, got)
			}
		}
	})
}
