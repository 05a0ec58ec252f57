package report

import (
	"strconv"
	"strings"
	"time"
)

// Span words a duration for an operator, to two units: "45s", "3m 20s", "2d 4h".
func Span(d time.Duration) string {
	units := []struct {
		name string
		size time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}}
	d = max(d, 0).Round(time.Second)
	for len(units) > 1 && d < units[0].size {
		units = units[1:]
	}
	var parts []string
	for i, unit := range units[:min(2, len(units))] {
		if count := int(d / unit.size); count > 0 || i == 0 {
			parts = append(parts, strconv.Itoa(count)+unit.name)
		}
		d %= unit.size
	}
	return strings.Join(parts, " ")
}

// Seconds turns one of a report's counts of seconds into a duration.
func Seconds(secs float64) time.Duration { return time.Duration(secs * float64(time.Second)) }

// Printable escapes whatever in a peer's or a product's text could start a
// line or command a terminal.
func Printable(text string) string {
	quoted := strconv.Quote(text)
	return unescapeQuotes.Replace(quoted[1 : len(quoted)-1])
}

var unescapeQuotes = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
