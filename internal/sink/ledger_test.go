package sink

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
)

func TestLedgerIsAQueueThatSurvivesCrashes(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		l, err := openLedger(dir)
		must(t, err)
		defer func() { l.rest() }()
		var (
			want []entry
			seq  uint64
		)
		rt.Repeat(map[string]func(*rapid.T){
			"add": func(rt *rapid.T) {
				batch := make([]entry, rapid.IntRange(0, 40).Draw(rt, "count"))
				for i := range batch {
					seq++
					batch[i] = entry{feed.Position{Spool: 1 << 63, Epoch: 2, Seq: seq}, time.Unix(99, 0), 7, i%2 == 0, fmt.Sprintf("/a b\n%900d", seq)}
				}
				must(t, l.add(batch...))
				want = append(want, batch...)
			},
			"strike": func(rt *rapid.T) {
				n := rapid.IntRange(0, 60).Draw(rt, "count")
				must(t, l.strike(func(e entry) bool {
					if len(want) == 0 || e != want[0] {
						rt.Fatalf("offered %v out of turn", e.position)
					}
					if n--; n >= 0 {
						want = want[1:]
					}
					return n >= 0
				}))
				if n > 0 && len(want) > 0 {
					rt.Fatalf("%d entries were not offered", len(want))
				}
			},
			"crash": func(rt *rapid.T) {
				if len(l.pages) > 0 {
					f, err := os.OpenFile(l.page(l.pages[len(l.pages)-1]), os.O_WRONLY|os.O_APPEND, 0)
					must(t, err)
					must(t, writeAndClose(f, inMemory(`1 2 3 4 5 0 "/half`)))
				}
				l.rest()
				l, err = openLedger(dir)
				must(t, err)
				var got []entry
				must(t, l.each(func(e entry) { got = append(got, e) }))
				if !slices.Equal(got, want) {
					rt.Fatalf("found %d entries, want %d", len(got), len(want))
				}
			},
		})
	})
}

func FuzzLedgerEntry(f *testing.F) {
	f.Add([]byte("1 2 3 4 5 1 \"/a\"\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		if e, ok := parseEntry(line); ok {
			if again, ok := parseEntry(e.appendLine(nil)); !ok || again != e {
				t.Errorf("%q is read back as %+v", line, again)
			}
		}
	})
}
