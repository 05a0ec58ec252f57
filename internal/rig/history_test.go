package rig

import (
	"strings"
	"testing"

	"example.com/nbspd/feed"
)

func TestCheckFindsEachFault(t *testing.T) {
	// a to e have the sequence numbers 1 to 5; f was never acknowledged.
	var sent Ledger
	for i, name := range strings.Fields("a b c d e f") {
		sent.Offer(name, []byte(name))
		if name != "f" {
			sent.Acknowledge(name, uint64(i+1))
		}
	}
	gaps := map[string]feed.Gap{
		"2-3":   {Reason: feed.GapEvicted, First: 2, Last: 3},
		"break": {Reason: feed.GapBreak},
	}
	for _, c := range []struct {
		got, denied, want string
		kept              bool
	}{
		{got: "a b c d e", want: "5 delivered, 0 announced", kept: true},
		{got: "a b c d e f", want: "6 delivered", kept: true},
		{got: "a 2-3 d e", want: "3 delivered, 2 announced", kept: true},
		{got: "a break d e", want: "3 delivered, 2 announced", kept: true},
		{got: "a b c break", want: "3 delivered, 2 announced", kept: true},
		{got: "a c d e", denied: "b", want: "4 delivered", kept: true},
		{got: "a b d e", want: `1 lost ["c"]`},
		{got: "a 2-3 e", want: `1 lost ["d"]`},
		{got: "a break c e", want: `1 lost ["d"]`},
		{got: "a b c b d e", want: `1 repeated ["b"]`},
		{got: "a c b d e", want: `1 reordered ["b"]`},
		{got: "a b C d e", want: `1 corrupt ["c"]`},
		{got: "a b c d e z", want: `1 unexplained ["z"]`},
		{got: "a b c d e", denied: "b", want: `1 unexplained ["b"]`},
		{got: "a 2-3 c d e", want: `1 unexplained ["c"]`},
	} {
		var got Record
		for word := range strings.FieldsSeq(c.got) {
			if gap, ok := gaps[word]; ok {
				got.Gap(gap)
			} else {
				got.Product(strings.ToLower(word), []byte(word))
			}
		}
		v := Check(&sent, &got, func(name string) bool { return name != c.denied })
		if v.Kept() != c.kept || !strings.Contains(v.String(), c.want) {
			t.Errorf("%s: kept %v with %v; want %v with %s", c.got, v.Kept(), v, c.kept, c.want)
		}
	}
}
