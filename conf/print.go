package conf

import (
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
)

// Print writes every setting with its origin, and the files of rules and
// actions, as an INI file. Credentials are left out.
func (s *Settings) Print(w io.Writer) error {
	var b strings.Builder
	for _, e := range s.entries {
		fmt.Fprintf(&b, "%-47s # %s\n", e.name+" = "+iniValue(e.text), e.origin)
	}
	for _, note := range []struct {
		label string
		lines []string
	}{{"rules", s.Netfilter.Files}, {"actions", s.ActionFiles}, {"ignored", s.Ignored}, {"warning", s.Warnings}} {
		for _, line := range note.lines {
			fmt.Fprintf(&b, "# %s: %s\n", note.label, line)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

var (
	lineBreak   = regexp.MustCompile(`\s*\n\s*`)
	needsQuotes = regexp.MustCompile(`^["']|(^|\s)[#;](\s|$)`)
)

func iniValue(text string) string {
	if text = lineBreak.ReplaceAllString(text, " "); needsQuotes.MatchString(text) {
		return "`" + text + "`"
	}
	return text
}

// NeedsRestart names the settings that differ between old and next and that a
// running node cannot change.
func NeedsRestart(old, next *Settings) []string {
	var names []string
	for i, e := range old.entries {
		if !reflect.DeepEqual(e.parsed, next.entries[i].parsed) {
			names = append(names, e.name)
		}
	}
	return names
}
