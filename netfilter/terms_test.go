package netfilter

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/feed"
)

func TestTerms(t *testing.T) {
	long := bulletin(strings.Repeat("x", feed.HeadSize-3) + "URGENT")
	products := []*feed.Product{discussion, warning, radar, headless, long}
	for text, want := range map[string]string{
		``:                           "11111",
		`wmoid=^sdus awips=^n0[bq]`:  "00100",
		"  WMOID=^SDUS\tAwips=^N0Q ": "00000",
		"wmoid=^sdus\u00a0size>1":    "00100",
		strings.Repeat(`body!=NEVER `, maxNeedles) + `body=URGENT`: "01100",
		`station!=kbox`:                 "01111",
		`key=^kbox_fxus61-afdbox$`:      "10000",
		`key=\.txt$`:                    "00011",
		`id="/p(TOR|SVR|FFW)"`:          "01000",
		`id='282355 cca /p'`:            "01000",
		`id=^FXUS61\ KBOX`:              "10000",
		`bbb=^$ awips=.`:                "10100",
		`body=URGENT`:                   "01100",
		`body=urgent`:                   "00000",
		`body=(?i)urgent`:               "01100",
		`body="BULLETIN .* URGENT"`:     "01000",
		`body=URG$ size>512`:            "00001",
		`size<15`:                       "00000",
		`size<16 size>14`:               "00010",
		`size>0.5kB`:                    "00001",
		`channel=^0$ event=add`:         "11111",
		`origin=^dish-1$ event!=^add$`:  "00000",
		`body=A.{22}n key!=[a-f].{20}x`: "10000",
	} {
		m := must(ParseTerms(text)).Matcher()
		for i, p := range products {
			if got := passes(m, p); got != (want[i] == '1') {
				t.Errorf("%s on product %d (%s): got %v", text, i, p.Key, got)
			}
		}
	}
}

func TestTermsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`sdus`:                   "write field=regex",
		`wmoid = ^sdus`:          "no space around",
		`wmoid= ^sdus`:           "regex is missing",
		`wmoid==sdus`:            "write one sign",
		`wmo=^sdus`:              "unknown field: use key, station",
		`wmoid>5`:                "only size",
		`size=5`:                 "size>N",
		`size>=5`:                "size>N",
		`size>lots`:              "size>N",
		`key=a(`:                 `term "key=a(": bad regular expression: missing closing )`,
		`id="a b`:                "add the closing",
		`id="a"b`:                "put a space after",
		`body=A.{999}B`:          "too slow",
		`body=(abcdefghij){999}`: "too slow",

		"key=(" + strings.Repeat("a", 100) + "){999}":       "too large",
		strings.Repeat("key=(abcdefghijklm){999} ", 30):     "too large",
		strings.Repeat("key=a ", maxTerms+1):                "more than 32 terms",
		"key=" + strings.Repeat("a", MaxTermsLength):        "shorten",
		"key=" + strings.Repeat(`[B-\x{1e942}]`, 1+maxWide): "beyond ASCII",
	} {
		_, err := ParseTerms(text)
		wantError(t, text, err, want)
	}
}

func TestLongListOfStationsIsCompiled(t *testing.T) {
	stations := []string{"kbox"}
	for i := range 1000 {
		stations = append(stations, fmt.Sprintf("k%c%c%c", 'e'+i%19, 'a'+i%23, 'a'+i%26))
	}
	terms := must(ParseTerms("station=^(" + strings.Join(stations, "|") + ")$"))
	if m := terms.Matcher(); terms.index.slow != 0 || !m(discussion) || m(warning) {
		t.Errorf("%d slow instructions; verdicts %v, %v", terms.index.slow, m(discussion), m(warning))
	}
}

func TestCaptures(t *testing.T) {
	terms := must(ParseTerms(`id=^(..)(x)?us size>1 station!=(q) body=Area.(\w+) awips=^afd(...)`))
	want := []string{"FX", "", "forecast", "BOX"}
	if got := terms.Captures(discussion); !slices.Equal(got, want) || terms.Groups() != len(want) {
		t.Errorf("got %q of %d groups, want %q", got, terms.Groups(), want)
	}
	var none *Terms
	if none.Groups() != 0 || none.Captures(discussion) != nil || none.Matcher() != nil {
		t.Error("nil terms have groups or a matcher")
	}
}

func TestBoth(t *testing.T) {
	urgent, text := must(ParseTerms("body=URGENT")).Matcher(), must(ParseTerms("wmoid!=^sd")).Matcher()
	both := Both(urgent, text)
	if Both(nil, nil) != nil || Both(nil, urgent)(discussion) || Both(urgent, nil)(discussion) ||
		!both(warning) || both(radar) || both(discussion) {
		t.Error("Both does not pass exactly what its two matchers pass")
	}
}

func TestAccept(t *testing.T) {
	keys := []string{"kbox_sdus51-n0rbox", "tjsj_sdus52-n0rjua", "klix_sdus54-n0rlix", "kwbc_saus70+metar"}
	for list, want := range map[string]string{
		"":                        "0000",
		".*":                      "1111",
		"!lix":                    "0000",
		"-n0r, metar$ ,!lix":      "1101",
		"!lix,.*":                 "1111",
		".*,!_sdus,^t[[:alpha:]]": "0101",
		"KBOX":                    "0000",
		`\+`:                      "0001",
	} {
		m := must(ParseAccept(list)).Matcher()
		for i, key := range keys {
			if got := m(&feed.Product{Key: key}); got != (want[i] == '1') {
				t.Errorf("%q on %s: got %v", list, key, got)
			}
		}
	}
	var unset *Accept
	if !unset.Accepts("any") || unset.Matcher() != nil {
		t.Error("an unset list does not accept everything")
	}
	_, err := ParseAccept("a,b[")
	wantError(t, "a,b[", err, `pattern "b["`)
}

func FuzzTerms(f *testing.F) {
	f.Add(`wmoid=^sdus id="/p(TOR|SVR)" size>5MB`, "SDUS54 KFWD 011201\nTORFWD\n")
	f.Add(`body=(?m)^\bé.{3}$ key!=\Bk`, "a\né\xff\xc3x")
	f.Fuzz(func(t *testing.T, text, body string) {
		terms, err := ParseTerms(text)
		if err != nil || terms == nil {
			return
		}
		p := bulletin(body)
		if got, want := passes(terms.Matcher(), p), conjunction(terms.terms).holds(Client{}, p); got != want {
			t.Fatalf("compiled: %v, plain: %v", got, want)
		}
		if len(terms.Captures(p)) != terms.Groups() {
			t.Fatal("captures and groups differ in number")
		}
	})
}

func FuzzAccept(f *testing.F) {
	f.Add("^n0r,.*jua,!.*lix", "n0rlix")
	f.Fuzz(func(t *testing.T, list, key string) {
		if _, err := ParseAccept(list); err != nil {
			return
		}
		if must(ParseAccept(list + ",!.*")).Accepts(key) {
			t.Fatal("the last match did not decide")
		}
	})
}
