package sink

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/inifile"
)

func loadText(t *testing.T, texts ...string) (Actions, error) {
	t.Helper()
	var paths []string
	for _, text := range texts {
		path := filepath.Join(t.TempDir(), "actions.conf")
		must(t, os.WriteFile(path, []byte(text), 0o644))
		paths = append(paths, path)
	}
	return LoadActions(paths...)
}

const sampleActions = `
[discussions]
match = awips=^afd(...)
file = /data/afd/{1}/{1:lower}{bbb}-{yyyy}{mm}{dd}_{hh}{min}.{ddd}
mode = append
keep = 7d

[radar]
match = wmoid=^sdus
file = /data/radar/{name}

[decoder]
pipe = awk '{{print}}' "two words" ''
format = ldm

[page]
match = station=^k(.)(..)
exec = sh -c 'echo "${1}"' sh {2}{1} {id}
`

func discussion() feed.Product {
	p := feed.New([]byte("FXUS61 KBOX 312350\r\r\nAFDBOX\r\r\nsnow"), "")
	p.Time = time.Date(2027, 1, 1, 0, 5, 0, 0, time.UTC)
	return p
}

func TestExplain(t *testing.T) {
	want := []Trigger{
		{"discussions", "file", "/data/afd/BOX/box-20261231_2350.365"},
		{"decoder", "pipe", `awk {print} "two words" ""`},
		{"page", "exec", `sh -c "echo \"${1}\"" sh OXB FXUS61_KBOX_312350__pAFDBOX`},
	}
	asSaved := "\uFEFF" + strings.NewReplacer("\n", " \r\n", " = ", "\t=\t", "mode = append", "Mode=Append", "{yyyy}", "{YYYY}").Replace(sampleActions)
	for _, text := range []string{sampleActions, asSaved} {
		actions, err := loadText(t, text)
		must(t, err)
		if got := actions.Explain(discussion()); !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}

func TestLaterFileReplacesASection(t *testing.T) {
	actions, err := loadText(t, "[a]\nfile = /a\n[b]\nfile = /b\n", "[A]\nfile = /site\n")
	must(t, err)
	want := []Trigger{{"A", "file", "/site"}, {"b", "file", "/b"}}
	if got := actions.Explain(discussion()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProductTextStaysText(t *testing.T) {
	actions, err := loadText(t, "[a]\nfile = /data/{key}/{awips}/x\n[b]\nexec = cat {key}\n")
	must(t, err)
	want := []Trigger{{"a", "file", "/data/_r_.._..___id__/_/x"}, {"b", "exec", "cat _r_.._..___id__"}}
	if got := actions.Explain(feed.Product{Key: "-r ../../$(id);"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadActions(t *testing.T) {
	for text, want := range map[string]string{
		"file = /x":                                 ":1: this belongs to no action",
		"[a]\nmatch = key=x":                        ":1: [a] does nothing",
		"[a]\nfile = /x\nexec = cat":                ":3: [a] exec: the action already has file",
		"[a]\nfile = /x\nfile = /y":                 ":3: [a] file: it is given twice",
		"[a]\nmatch =\nfile = /x":                   ":2: [a] match: it is empty",
		"[a]\nmatch = colour=red\nfile = /x":        ":2: [a] match: term",
		"[a]\nfile = /x\nkepe = 1d":                 ":3: [a] kepe: a file action has no such key",
		"[a]\nexec = cat\nkeep = 1d":                ":3: [a] keep: a",
		"[a]\nfile = /x\nkeep = 7":                  ":3: [a] keep:",
		"[a]\nfile = /x\nkeep = 0s":                 "more than zero",
		"[a]\nfile = /x\nmode = add":                `"add" is not one of write, append`,
		"[a]\nfile = /x\ninflate = maybe":           "not 0 or 1",
		"[a]\nfile = /x/{statoin}":                  "{statoin}: no such field",
		"[a]\nfile = /x/{key":                       "a brace has no partner",
		"[a]\nfile = /x/{key:title}":                `only "lower" or "upper"`,
		"[a]\nmatch = key=(a)\nfile = /x/{2}":       "have 1 groups",
		"[a]\nfile = /x/{key}/":                     "this is a folder",
		"[a]\nfile = /x/{key}/../../y":              `".." may not follow`,
		"[a]\npipe = cat {key}":                     "has no placeholders",
		"[a]\nexec = /bin/{key}":                    "may not choose the program",
		"[a]\nexec = cat > /x":                      "no shell reads this command",
		"[a]\nexec = echo 'x":                       "a quote is not closed",
		"[a]\nexec = nice bash -ec 'echo {key} >x'": "a shell may not run a product's text",
		"[a]\nexec = cat\nconcurrency = 0":          "from 1 to 256",
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestTheManualsExampleLoads(t *testing.T) {
	page, err := os.ReadFile("../../docs/actions.md")
	must(t, err)
	_, example, _ := strings.Cut(string(page), "```ini\n")
	example, _, _ = strings.Cut(example, "```")
	actions, err := loadText(t, example)
	if err != nil || len(actions) != 4 {
		t.Errorf("got %d actions and %v", len(actions), err)
	}
}

func FuzzActions(f *testing.F) {
	f.Add(sampleActions)
	f.Fuzz(func(t *testing.T, text string) {
		sections, _ := inifile.Parse("actions.conf", text)
		for _, s := range sections {
			a, err := parseAction("actions.conf", s)
			if err == nil {
				Actions{a}.Explain(discussion())
			} else if !strings.HasPrefix(err.Error(), "actions.conf:") {
				t.Errorf("the error names no place: %v", err)
			}
		}
	})
}
