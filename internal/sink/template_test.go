package sink

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
)

func TestIssueTime(t *testing.T) {
	const layout = "2006-01-02 15:04"
	for _, c := range []struct{ stored, ddhhmm, want string }{
		{"2026-06-15 12:05", "151200", "2026-06-15 12:00"},
		{"2026-07-01 00:05", "302350", "2026-06-30 23:50"},
		{"2027-01-01 00:05", "312350", "2026-12-31 23:50"},
		{"2026-12-31 23:55", "010000", "2027-01-01 00:00"},
		{"2028-03-01 00:05", "292350", "2028-02-29 23:50"},
		{"2027-03-01 00:05", "292350", "2027-01-29 23:50"},
		{"2027-05-02 00:05", "310600", "2027-03-31 06:00"},
		{"2027-01-03 00:05", "150600", "2026-12-15 06:00"},
		{"2027-01-03 00:05", "000000", "2027-01-03 00:05"},
		{"2027-01-03 00:05", "329999", "2027-01-03 00:05"},
		{"2027-01-03 00:05", "", "2027-01-03 00:05"},
	} {
		stored, err := time.Parse(layout, c.stored)
		must(t, err)
		p := &feed.Product{Time: stored.In(time.FixedZone("", -8*3600)), Heading: feed.Heading{Time: c.ddhhmm}}
		if got := issueTime(p).Format(layout); got != c.want {
			t.Errorf("%q stored at %s: got %s, want %s", c.ddhhmm, c.stored, got, c.want)
		}
	}
}

func FuzzPathStaysInItsFolder(f *testing.F) {
	for _, key := range []string{"..", "../../etc/passwd", "/", "", "a\x00b", "."} {
		f.Add("{key}/{1}{1}/.{bbb}./{key}", key)
	}
	f.Fuzz(func(t *testing.T, text, key string) {
		template, err := parsePathTemplate("/data/{yy}/"+text, 1)
		if err != nil {
			return
		}
		path := template.expand(&facts{Product: &feed.Product{Key: key, Name: key}, groups: []string{key}})
		if !strings.HasPrefix(path, "/data/01/") || path != filepath.Clean(path) {
			t.Errorf("%q with the key %q gives %q", text, key, path)
		}
	})
}
