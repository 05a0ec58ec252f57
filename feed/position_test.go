package feed_test

import (
	"testing"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
)

func TestPositionSurvivesAsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[feed.Position]().Draw(t, "position")
		var got feed.Position
		if err := got.UnmarshalText([]byte(want.String())); err != nil || got != want {
			t.Fatalf("%v came back as %v, %v", want, got, err)
		}
	})
}

// A position has one spelling, so a damaged one is refused and not read as another.
func FuzzPosition(f *testing.F) {
	const good = "00000000000000ab-000000cd-12"
	for _, text := range []string{good, "", "ab-cd-12", good + "x", good[:len(good)-2] + "-1", good[:len(good)-2] + "012"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p feed.Position
		if err := p.UnmarshalText([]byte(text)); err == nil && p.String() != text || err != nil && !p.IsZero() {
			t.Errorf("%q was read as %v, %v", text, p, err)
		}
	})
}
