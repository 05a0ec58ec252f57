package status

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/nbspd/feed"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// The bounds of one search. The caller can go on from where it stopped.
const (
	maxSearched   = 200_000
	maxSearchTime = 500 * time.Millisecond
	// The spool reads only forwards, so a search steps back by windows, which grow to this many products.
	maxWindow = 4096
	maxWords  = 16
)

// However many people look, they get one core for searching and room for a few bodies.
const (
	maxSearches = 1
	maxBodies   = 3
)

// A catalog finds products by reading the spool. It keeps no index, so it costs
// nothing while nobody looks.
type catalog struct {
	spool            *spool.Spool
	searches, bodies *semaphore.Weighted
}

func newCatalog(s *spool.Spool) *catalog {
	return &catalog{s, semaphore.NewWeighted(maxSearches), semaphore.NewWeighted(maxBodies)}
}

// drain waits for the reads under way. Requests whose contexts have ended start no more.
func (c *catalog) drain() {
	for slots, all := range map[*semaphore.Weighted]int64{c.searches: maxSearches, c.bodies: maxBodies} {
		if slots.Acquire(context.Background(), all) == nil {
			slots.Release(all)
		}
	}
}

// An entry is a product without its body.
type entry struct {
	Seq     uint64     `json:"seq"`
	Key     string     `json:"key"`
	Name    string     `json:"name"`
	Event   feed.Event `json:"event"`
	Time    time.Time  `json:"time"`
	Origin  string     `json:"origin"`
	WMOID   string     `json:"wmoid,omitempty"`
	Station string     `json:"station,omitempty"`
	DDHHMM  string     `json:"ddhhmm,omitempty"`
	BBB     string     `json:"bbb,omitempty"`
	AWIPS   string     `json:"awips,omitempty"`
	Size    int        `json:"size"`
}

func entryOf(p *feed.Product) entry {
	h := p.Heading
	return entry{p.Position.Seq, p.Key, p.Name, p.Event, p.Time.UTC(), p.Origin, h.WMOID, h.Station, h.Time, h.BBB, h.AWIPS, p.Size}
}

// A listing is the result of a search.
type listing struct {
	Products []entry `json:"products"` // newest first
	Searched uint64  `json:"searched"`
	// Newest is the spool's last product, after which a later search will find news.
	Newest uint64 `json:"newest"`
	// Before is where to go on from; zero once the oldest product was reached.
	Before uint64 `json:"before,omitempty"`
}

// parseSearch takes a rule's terms, or else words that must all occur in a product's names.
func parseSearch(text string) (netfilter.Matcher, error) {
	if strings.ContainsAny(text, "=<>") {
		terms, err := netfilter.ParseTerms(text)
		return terms.Matcher(), err
	}
	words := strings.Fields(strings.ToLower(text))
	if len(words) > maxWords {
		return nil, errors.New("the search has too many words; a few are enough")
	}
	return func(p *feed.Product) bool {
		h := p.Heading
		names := strings.ToLower(strings.Join([]string{p.Key, p.Name, p.Origin, h.WMOID, h.Station, h.Time, h.BBB, h.AWIPS}, " "))
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(names, word) })
	}, nil
}

// search returns the last limit products that match and lie between two sequence numbers.
func (c *catalog) search(ctx context.Context, match netfilter.Matcher, after, before uint64, limit int) (listing, error) {
	if err := c.searches.Acquire(ctx, 1); err != nil {
		return listing{}, err
	}
	defer c.searches.Release(1)
	timed, cancel := context.WithTimeout(ctx, maxSearchTime)
	defer cancel()

	found := []entry{}
	newest := c.spool.Newest().Seq
	first := max(c.spool.Oldest().Seq, min(after, newest)) + 1
	before = min(before, newest+1)
	start := before
	for window := uint64(limit); before > first && len(found) < limit && start-before < maxSearched; window = min(2*window, maxWindow) {
		from := before - min(window, before-first, maxSearched-(start-before))
		entries, err := c.scan(ctx, match, from, before)
		if errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return listing{}, err
		}
		slices.Reverse(entries)
		found, before = append(found, entries...), from
		// Only now does time count, so that a search gets somewhere on the slowest disk.
		ctx = timed
	}
	if len(found) > limit {
		found = found[:limit]
		before = found[limit-1].Seq
	}
	list := listing{Products: found, Searched: start - before, Newest: newest}
	if before > first {
		list.Before = before
	}
	return list, nil
}

// scan returns the matching products from one sequence number to just before another.
func (c *catalog) scan(ctx context.Context, match netfilter.Matcher, from, before uint64) (entries []entry, err error) {
	// Passing nothing spares the reader from fetching and checking bodies.
	reader := c.spool.NewReader(c.spool.Before(from), func(p *feed.Product) bool {
		if p.Position.Seq < before && match(p) {
			entries = append(entries, entryOf(p))
		}
		return false
	})
	defer reader.Close()
	for err == nil && reader.Position().Seq+1 < before {
		if err = ctx.Err(); err == nil {
			_, err = reader.Read()
		}
	}
	return entries, err
}

var errGone = errors.New("that product is not in the spool, or is damaged; search again")

// withProduct calls use with one whole product, whose body it must not keep.
func (c *catalog) withProduct(ctx context.Context, seq uint64, use func(*feed.Product)) error {
	if err := c.bodies.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.bodies.Release(1)
	if seq > c.spool.Newest().Seq {
		return errGone
	}
	reader := c.spool.NewReader(c.spool.Before(seq), func(p *feed.Product) bool { return p.Position.Seq == seq })
	defer reader.Close()
	for reader.Position().Seq < seq {
		batch, err := reader.Read()
		if err != nil {
			return err
		}
		if len(batch.Products) > 0 {
			use(&batch.Products[0])
			return nil
		}
	}
	return errGone
}
