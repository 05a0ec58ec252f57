package inifile

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestValuesAreTakenAsWritten(t *testing.T) {
	for line, want := range map[string]string{
		`a = ^SA[^#]+;x`:                `^SA[^#]+;x`,
		`a = foo;bar ; comment`:         `foo;bar`,
		`a = foo #1`:                    `foo #1`,
		"a = foo\t#\tcomment":           `foo`,
		`a = # comment`:                 ``,
		`a = body="x # y" # comment`:    `body="x # y"`,
		`a = it's # comment`:            `it's`,
		`a = "x ; y"`:                   `x ; y`,
		"a = `\"x\"`":                   `"x"`,
		`a = "/bin/a b" "c d"`:          `"/bin/a b" "c d"`,
		`a = "/bin/a b" -v`:             `"/bin/a b" -v`,
		`a = "x\\.y"`:                   `x\\.y`,
		`a = 'a' 'b'`:                   `'a' 'b'`,
		`a = C:\dir\`:                   `C:\dir\`,
		`a = %(b)s`:                     `%(b)s`,
		`A=::1, host:2210, wmoid=^sdus`: `::1, host:2210, wmoid=^sdus`,
	} {
		sections, err := Parse("f", line+"\nb = next")
		if want := []Section{{"", 1, []Entry{{"a", want, 1}, {"b", "next", 2}}}}; err != nil || !reflect.DeepEqual(sections, want) {
			t.Errorf("%s gives %+v, %v", line, sections, err)
		}
	}
}

func TestOrderRepeatsAndLinesAreKept(t *testing.T) {
	got, err := Parse("f", "# c\n[Client] ; c\nallow = 1\ndeny = 2\n\nallow = 1\n[ Client.foo ]\n::1 = x\n[DEFAULT]")
	want := []Section{
		{"Client", 2, []Entry{{"allow", "1", 3}, {"deny", "2", 4}, {"allow", "1", 6}}},
		{"Client.foo", 7, []Entry{{"::1", "x", 8}}},
		{"DEFAULT", 9, nil},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadINI(t *testing.T) {
	for text, want := range map[string]string{
		"[a]\n\n[A]":       "f:3: section [A] is already on line 1",
		"[a":               "f:1: bad section heading",
		"[]":               "f:1: bad section heading",
		"[a] b = 1":        "f:1: bad section heading",
		"a = 1\n  2":       "f:2: this file is in INI syntax; write name = value",
		"= 1":              "f:1: this file is in INI syntax",
		"a = \"\"\"x\ny\n": "f:1: this file is in INI syntax",
	} {
		if _, err := Parse("f", text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	if _, err := ReadFile(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if _, err := ReadFile(filepath.Dir(path)); err == nil {
		t.Error("a folder was read")
	}
	for _, c := range [][3]string{
		{"\uFEFFa\r\nb\rc\n", "a\nb\nc\n", ""},
		{"\xff\xfea\x00", "", "save it as UTF-8"},
		{strings.Repeat("#", MaxSize+1), "", "larger than 8 MB"},
	} {
		if err := os.WriteFile(path, []byte(c[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		if text, err := ReadFile(path); text != c[1] || err != nil && !strings.Contains(err.Error(), c[2]) || (err == nil) != (c[2] == "") {
			t.Errorf("%.20q gives %.20q, %v", c[0], text, err)
		}
	}
}

func TestDetect(t *testing.T) {
	for text, want := range map[string]Syntax{
		"": Blank, "# a = 1\n\n; b": Blank, "#\n [a]": INI, "a=1": INI, "feature(a)\t= 1": INI,
		"set a b=1": Nbsp, "set a =": Nbsp, "if {$a == 1} {}": Nbsp,
	} {
		if got := Detect(text); got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a = 1 # c\n[s]\nb = \"x ; y\"\n`k` = `v`")
	f.Fuzz(func(t *testing.T, text string) {
		sections, err := Parse("f", text)
		if fault, ok := errors.AsType[*Error](err); err != nil && (!ok || fault.Line == 0) {
			t.Fatalf("an error with no line: %v", err)
		}
		lines := strings.Split(text, "\n")
		for _, section := range sections {
			for _, entry := range section.Entries {
				if !strings.Contains(lines[entry.Line-1], entry.Value) {
					t.Fatalf("%q is not on line %d", entry.Value, entry.Line)
				}
			}
		}
	})
}
