package sink

import (
	"context"
	"slices"
	"sync"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// A scanner reads the spool once on behalf of all cursors that have terms, and tells
// each where its products are. It hands over positions and never waits for a
// cursor, so a stalled one costs the others nothing.
type scanner struct {
	spool *spool.Spool
	wake  wait.Signal

	// reading is held while a batch is judged, and guards the fields below it.
	reading sync.Mutex
	reader  *spool.Reader // nil while there are no watches
	watches []*watch
	search  func(*feed.Product) // adds to hits; nil after watches have changed
	hits    []hit

	mu sync.Mutex // guards at, and each watch's spans
	at feed.Position
}

type hit struct {
	watch    *watch
	position feed.Position
}

// A watch is one cursor's list of the spans that it has yet to read.
type watch struct {
	scanner *scanner
	terms   *netfilter.Terms
	wake    wait.Signal
	spans   []span // the first may be being read, so it never grows
}

// A span is a stretch of the spool that a cursor must read.
type span struct {
	after, last feed.Position
	// unscanned spans may hold a gap, or start in another spool, so they are
	// read even by a cursor that seems to be past them.
	unscanned bool
}

const (
	// Products this close share a span: reading past a few costs less than seeking.
	nearby = 64
	// maxSpans bounds a stalled cursor's list. Beyond it, the last span grows.
	maxSpans = 1024
)

// resume returns where a cursor at a position reads the span from, if it need do so.
func (s span) resume(at feed.Position) (feed.Position, bool) {
	if follows(s.after, at) {
		return s.after, true
	}
	return at, s.unscanned || at.Seq < s.last.Seq
}

// add returns a watch for a cursor at a position. The first one starts the scan after from.
func (s *scanner) add(terms *netfilter.Terms, at, from feed.Position) *watch {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.reader == nil {
		s.reader = s.spool.NewReader(from, s.judge)
		s.mu.Lock()
		s.at = s.reader.Position() // unlike from, it is surely in this spool
		s.mu.Unlock()
		s.wake.Raise()
	}
	w := &watch{scanner: s, terms: terms, wake: wait.NewSignal()}
	w.rewind(at)
	s.watches, s.search = append(s.watches, w), nil
	return w
}

func (s *scanner) remove(w *watch) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.watches = slices.DeleteFunc(s.watches, func(other *watch) bool { return other == w })
	s.search = nil
	if len(s.watches) == 0 {
		s.reader.Close()
		s.reader = nil
	}
}

// position returns how far the scan has come, if there is one.
func (s *scanner) position() feed.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.at
}

func (s *scanner) run(ctx context.Context, h *health) {
	for t := (tries{}); ctx.Err() == nil; {
		ready, err := s.scan()
		if err != nil {
			h.failed(ctx, &t, nil, err)
			continue
		}
		t = tries{}
		select {
		case <-ready:
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

// judge notes who wants p. It passes nothing, so no body is loaded.
func (s *scanner) judge(p *feed.Product) bool {
	if s.search == nil {
		terms := make([]*netfilter.Terms, len(s.watches))
		for i, w := range s.watches {
			terms[i] = w.terms
		}
		s.search = netfilter.Which(terms, func(i int, p *feed.Product) { s.hits = append(s.hits, hit{s.watches[i], p.Position}) })
	}
	s.search(p)
	return false
}

// scan judges one batch, and returns what announces the next.
func (s *scanner) scan() (<-chan struct{}, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.reader == nil {
		return nil, nil
	}
	batch, err := s.reader.Read()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if batch.Gap != nil && batch.Gap.Reason != feed.GapBreak {
		// Nobody knows whose products were lost, so each cursor meets the gap itself.
		// A break comes only at the start, where each has met it already.
		for _, w := range s.watches {
			w.push(span{s.at, batch.Next, true})
		}
	}
	for _, hit := range s.hits {
		hit.watch.push(span{after: before(hit.position), last: hit.position})
	}
	s.at, s.hits = batch.Next, s.hits[:0]
	return s.reader.Ready(), nil
}

func (w *watch) push(next span) {
	if n := len(w.spans); n > 1 {
		if last := &w.spans[n-1]; n >= maxSpans || next.after.Seq-last.last.Seq < nearby {
			last.last, last.unscanned = next.last, last.unscanned || next.unscanned
			return
		}
	}
	w.spans = append(w.spans, next)
	w.wake.Raise()
}

// rewind makes the cursor read for itself from a position up to the scan.
func (w *watch) rewind(at feed.Position) {
	w.scanner.mu.Lock()
	defer w.scanner.mu.Unlock()
	w.spans = nil
	w.push(span{last: w.scanner.at, unscanned: true})
}

// next waits for a span, which stays on the list until finish.
func (w *watch) next(ctx context.Context) (span, error) {
	for ctx.Err() == nil {
		w.scanner.mu.Lock()
		if len(w.spans) > 0 {
			defer w.scanner.mu.Unlock()
			return w.spans[0], nil
		}
		w.scanner.mu.Unlock()
		select {
		case <-w.wake:
		case <-ctx.Done():
		}
	}
	return span{}, ctx.Err()
}

func (w *watch) finish() {
	w.scanner.mu.Lock()
	defer w.scanner.mu.Unlock()
	w.spans = w.spans[1:]
}

// advance moves a cursor's position past what is known not to concern it.
func (w *watch) advance(at feed.Position) feed.Position {
	w.scanner.mu.Lock()
	defer w.scanner.mu.Unlock()
	known := w.scanner.at
	if len(w.spans) > 0 {
		known = w.spans[0].after
	}
	if follows(known, at) {
		return known
	}
	return at
}
