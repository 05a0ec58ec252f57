package synthetic

import (
	"testing"

	"example.com/nbspd/feed"
)

func TestSharesAddUp(t *testing.T) {
	total := 0
	for _, k := range kinds {
		total += k.share
	}
	if total != 100 {
		t.Errorf("the shares add up to %d", total)
	}
}

func TestASeedFixesDistinctProducts(t *testing.T) {
	const seed = 1<<64 - 1
	for _, size := range []int{0, MinSize, 1000} {
		one, same, other := New(seed, size), New(seed, size), New(seed-1, size)
		seen := map[feed.ID]bool{}
		for range 500 {
			p, q := one.Next(), other.Next()
			if p.ID != same.Next().ID || seen[p.ID] || seen[q.ID] || p.ID == q.ID {
				t.Fatalf("%s is not repeatable, or not distinct", p.Name)
			}
			if p.Heading.IsZero() || size != 0 && p.Size != size {
				t.Fatalf("%s has %d bytes and heading %v", p.Name, p.Size, p.Heading)
			}
			seen[p.ID], seen[q.ID] = true, true
		}
	}
}
