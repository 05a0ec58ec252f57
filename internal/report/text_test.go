package report

import (
	"testing"
	"time"
)

func TestSpan(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second:                  "0s",
		45 * time.Second:              "45s",
		59900 * time.Millisecond:      "1m",
		200 * time.Second:             "3m 20s",
		time.Hour + 30*time.Second:    "1h",
		52*time.Hour + 59*time.Minute: "2d 4h",
	} {
		if got := Span(d); got != want {
			t.Errorf("Span(%v) = %q, want %q", d, got, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		`Zürich "a\b"`:        `Zürich "a\b"`,
		"\x1b[2Jx\r\n\t":      `\x1b[2Jx\r\n\t`,
		"\xff\u009b\u202etxt": `\xff\u009b\u202etxt`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("Printable(%q) = %s, want %s", text, got, want)
		}
	}
}
