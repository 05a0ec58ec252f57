package sink

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/feed"
)

// facts is what a template can tell about one product.
type facts struct {
	*feed.Product
	issued time.Time
	groups []string // what the match terms captured; {1} is the first
}

var fields = map[string]func(*facts) string{
	"key":     func(f *facts) string { return f.Key },
	"name":    func(f *facts) string { return f.Name },
	"station": func(f *facts) string { return f.Heading.Station },
	"wmoid":   func(f *facts) string { return f.Heading.WMOID },
	"awips":   func(f *facts) string { return f.Heading.AWIPS },
	"bbb":     func(f *facts) string { return f.Heading.BBB },
	"ddhhmm":  func(f *facts) string { return f.Heading.Time },
	"id":      func(f *facts) string { return f.LDMID() },
	"origin":  func(f *facts) string { return f.Origin },
	"event":   func(f *facts) string { return f.Event.String() },
	"hash":    func(f *facts) string { return f.ID.String() },
	"channel": func(f *facts) string { return strconv.Itoa(int(f.SBN.Channel)) },
	"number":  func(f *facts) string { return strconv.FormatUint(uint64(f.SBN.Number), 10) },
	"seq":     func(f *facts) string { return strconv.FormatUint(f.Position.Seq, 10) },
	"size":    func(f *facts) string { return strconv.Itoa(f.Size) },
	"yyyy":    datePart("2006"),
	"yy":      datePart("06"),
	"mm":      datePart("01"),
	"dd":      datePart("02"),
	"ddd":     datePart("002"),
	"hh":      datePart("15"),
	"min":     datePart("04"),
}

func datePart(layout string) func(*facts) string {
	return func(f *facts) string { return f.issued.Format(layout) }
}

// A template is text with {placeholders} for a product's facts.
type template []piece

// A piece is a placeholder if it has a value, and otherwise text.
type piece struct {
	text  string
	value func(*facts) string
}

// placeholder also matches what only looks like one: {{escaped}} and ${variable}.
var placeholder = regexp.MustCompile(`\{\{[\w:]+\}\}|\$?\{[\w:]+\}`)

// parseTemplate reads text for an action whose terms capture so many groups.
func parseTemplate(text string, groups int) (template, error) {
	var t template
	end := 0
	for _, at := range placeholder.FindAllStringIndex(text, -1) {
		t = append(t, piece{text: text[end:at[0]]})
		end = at[1]
		switch found := text[at[0]:end]; {
		case found[0] == '$':
			t = append(t, piece{text: found})
		case found[1] == '{':
			t = append(t, piece{text: found[1 : len(found)-1]})
		default:
			value, err := parsePlaceholder(found[1:len(found)-1], groups)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", found, err)
			}
			t = append(t, piece{value: value})
		}
	}
	return append(t, piece{text: text[end:]}), nil
}

func parsePlaceholder(text string, groups int) (func(*facts) string, error) {
	name, letterCase, _ := strings.Cut(strings.ToLower(text), ":")
	value := fields[name]
	if n, err := strconv.Atoi(name); err == nil {
		if n < 1 || n > groups {
			return nil, fmt.Errorf("the match terms have %d groups, numbered from 1; put ( ) around the part that you want", groups)
		}
		value = func(f *facts) string { return f.groups[n-1] }
	}
	if value == nil {
		return nil, fmt.Errorf("no such field; use a group's number or one of %s, or write {{%s}} for the text itself",
			strings.Join(slices.Sorted(maps.Keys(fields)), ", "), text)
	}
	switch letterCase {
	case "":
		return value, nil
	case "lower":
		return func(f *facts) string { return strings.ToLower(value(f)) }, nil
	case "upper":
		return func(f *facts) string { return strings.ToUpper(value(f)) }, nil
	}
	return nil, errors.New(`only "lower" or "upper" may follow the colon`)
}

func (t template) isConstant() bool {
	return !slices.ContainsFunc(t, func(p piece) bool { return p.value != nil })
}

func (t template) expand(f *facts) string {
	var b strings.Builder
	for _, p := range t {
		b.WriteString(p.text)
		if p.value != nil {
			b.WriteString(harmless(p.value(f)))
		}
	}
	return b.String()
}

// harmless turns a product's text into something that is not a path, an
// option or shell syntax.
func harmless(value string) string {
	if value == "" {
		return ""
	}
	if rest, ok := strings.CutPrefix(value, "-"); ok {
		value = "_" + rest
	}
	return feed.SafeName(value)
}

// A pathTemplate names a file below a fixed folder.
type pathTemplate struct {
	folder string // absolute
	names  []template
}

func parsePathTemplate(text string, groups int) (pathTemplate, error) {
	var t pathTemplate
	names := strings.Split(text, "/")
	for i, name := range names {
		parsed, err := parseTemplate(name, groups)
		if err != nil {
			return t, err
		}
		switch last := i == len(names)-1; {
		case !last && t.names == nil && parsed.isConstant():
			t.folder += parsed.expand(nil) + "/"
		case last && isDots(name):
			return t, errors.New("this is a folder; end the path with a file name, such as {name}")
		case name == "..":
			return t, errors.New(`".." may not follow a placeholder; write the path without it`)
		case !isDots(name):
			t.names = append(t.names, parsed)
		}
	}
	if strings.ContainsAny(placeholder.ReplaceAllString(text, ""), "{}") {
		return t, errors.New("a brace has no partner, or no field's name inside; write placeholders as {name}")
	}
	var err error
	t.folder, err = filepath.Abs(cmp.Or(t.folder, "."))
	return t, err
}

// isDots reports whether name, as part of a path, fails to go down a level.
func isDots(name string) bool { return name == "" || name == "." || name == ".." }

func (t pathTemplate) expand(f *facts) string {
	path := t.folder
	for _, name := range t.names {
		text := name.expand(f)
		if isDots(text) {
			text = "_"
		}
		path = filepath.Join(path, text)
	}
	return path
}
