package inifile

import (
	"regexp"
	"strings"

	"gopkg.in/ini.v1"
)

// A Section is a [heading] and the entries below it, in the file's order.
type Section struct {
	Name    string // as written; empty for the entries above the first heading
	Line    int
	Entries []Entry
}

// An Entry is a line `key = value`. A key may be repeated.
type Entry struct {
	Key   string // in lower case
	Value string
	Line  int
}

// Load reads and parses an INI file.
func Load(path string) ([]Section, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse returns the sections of an INI text, naming file in its errors.
//
// An entry is one line. A value is taken as written, so that patterns and
// commands need no escapes, except that a # or ; that has white space on both
// sides and stands outside quotes starts a comment, and that quotes around the
// whole value are removed. A repeated section is an error.
func Parse(file, text string) ([]Section, error) {
	var sections []Section
	seen := map[string]int{}
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if isComment(line) {
			continue
		}
		if line[0] == '[' {
			match := heading.FindStringSubmatch(line)
			if match == nil {
				return nil, Errorf(file, number, "bad section heading; write [name] on a line of its own")
			}
			name := match[1]
			if first, ok := seen[strings.ToLower(name)]; ok {
				return nil, Errorf(file, number, "section [%s] is already on line %d; join the two or rename one", name, first)
			}
			seen[strings.ToLower(name)] = number
			sections = append(sections, Section{Name: name, Line: number})
			continue
		}
		key, value, ok := parseEntry(line)
		if !ok {
			return nil, Errorf(file, number, "this file is in INI syntax; write name = value, on one line")
		}
		if sections == nil {
			sections = []Section{{Line: number}}
		}
		last := &sections[len(sections)-1]
		last.Entries = append(last.Entries, Entry{key, value, number})
	}
	return sections, nil
}

var heading = regexp.MustCompile(`^\[\s*([^\]\s][^\]]*?)\s*\]\s*([#;].*)?$`)

// options turn off what in ini.v1 changes a value silently.
var options = ini.LoadOptions{
	InsensitiveKeys:     true,
	IgnoreInlineComment: true,
	IgnoreContinuation:  true,
	KeyValueDelimiters:  "=",
}

// parseEntry hands ini.v1 a single line. Given a whole file it would group
// repeated keys, let [a.b] inherit from [a], and keep no line numbers.
func parseEntry(line string) (key, value string, ok bool) {
	file, err := ini.LoadSources(options, []byte(stripComment(line)))
	if err != nil {
		return "", "", false
	}
	keys := file.Section("").Keys()
	if len(keys) != 1 {
		return "", "", false
	}
	return keys[0].Name(), keys[0].Value(), true
}

func stripComment(line string) string {
	var quote byte
	for i := 1; i < len(line); i++ {
		switch c := line[i]; {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '`' || c == '\'':
			if strings.IndexByte(line[i+1:], c) >= 0 {
				quote = c
			}
		case (c == '#' || c == ';') && isBlank(line[i-1]) && (i+1 == len(line) || isBlank(line[i+1])):
			return line[:i]
		}
	}
	return line
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
