package server

import (
	"sync"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/spool"
)

const (
	// A body whose sums are known is sent unchecked, so they are kept only as long
	// as the check that went with them is worth trusting.
	sumsAge = time.Minute
	maxSums = 1 << 16 // products, in about 8 MB
)

// blockSums remembers the NBS1 checksums of large bodies, so that one session
// checks and sums a body for all. The zero value is ready for use.
type blockSums struct {
	mu       sync.Mutex
	products map[feed.Position]*productSums
	expires  time.Time
}

type productSums struct {
	mu   sync.Mutex // held while they are worked out
	sums []uint32
}

// of returns the sum of each block of a body that is intact.
func (b *blockSums) of(p *feed.Product, body spool.Body) ([]uint32, error) {
	known := b.entry(p.Position)
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.sums == nil {
		sums := make([]uint32, 0, nbs.BlockCount(p.Size))
		err := body.Check(nbs.BlockSize, func(data []byte) error {
			sums = append(sums, nbs.Sum(data))
			return nil
		})
		if err != nil {
			return nil, err
		}
		known.sums = sums
	}
	return known.sums, nil
}

func (b *blockSums) entry(at feed.Position) *productSums {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := time.Now(); now.After(b.expires) || len(b.products) >= maxSums {
		b.products, b.expires = map[feed.Position]*productSums{}, now.Add(sumsAge)
	}
	known := b.products[at]
	if known == nil {
		known = &productSums{}
		b.products[at] = known
	}
	return known
}
