package spool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// A Pace says what a source does when the spool has no room.
type Pace uint8

// The paces.
const (
	// Never is for the broadcast, which cannot wait: it evicts even products
	// whose plain files are not written yet, and under drop_new it is refused.
	Never Pace = iota
	// Wait blocks until there is room.
	Wait
	// Refuse waits for the plain files, but not under drop_new.
	Refuse
)

// A Receipt is the answer to an Append.
type Receipt struct {
	Results []feed.Result // one for each product

	spool    *Spool
	through  uint64
	failures uint64
}

// Append stores the products that are valid and new, in order. Readers see
// them at once; they are durable after the receipt's Sync, or within a second.
// After an error, some of them may have been stored.
func (s *Spool) Append(ctx context.Context, pace Pace, products []feed.Product) (Receipt, error) {
	s.mu.RLock()
	r := Receipt{Results: make([]feed.Result, len(products)), spool: s, through: s.next - 1, failures: s.failures}
	s.mu.RUnlock()
	for done := 0; done < len(products); {
		s.writing.Lock()
		n, blocked, err := s.write(pace, products[done:], r.Results[done:])
		r.through = s.next - 1
		s.writing.Unlock()
		if err != nil {
			return Receipt{}, fmt.Errorf("write to the spool: %w", err)
		}
		if done += n; blocked != nil {
			select {
			case <-blocked:
			case <-ctx.Done():
				return Receipt{}, context.Cause(ctx)
			}
		}
	}
	return r, nil
}

// An encoder collects records for one write to the active segment.
type encoder struct {
	buf     []byte
	records []pendingRecord
	large   []byte             // the body of the last record, if it is not in buf
	ids     map[feed.ID]uint64 // to find a repeat within the write
	exists  map[keyHash]bool   // the keys' states as of the last record
}

type pendingRecord struct {
	product *feed.Product
	change  keyChange
	size    int
	stamp   time.Time
}

// directSize is the size from which a body is written from where it lies,
// since the copy would cost more than the extra system call.
const directSize = 32 << 10

// write deals with products up to the first that has to wait or needs a write
// of its own. It returns how many it dealt with, and what to wait for, if anything.
func (s *Spool) write(pace Pace, products []feed.Product, results []feed.Result) (n int, blocked <-chan struct{}, err error) {
	e, now := &s.encoder, s.now()
	s.seen.Lock()
	defer s.seen.Unlock()
	s.mu.Lock()
	arrived := max(now.UnixNano(), s.lastArrive())
	room, limit, epoch := s.room(), int(s.settings.MaxProductSize), s.epoch
	s.mu.Unlock()

	for ; n < len(products) && e.large == nil && len(e.buf) < windowSize; n++ {
		p := products[n]
		if results[n] = s.judge(&p, limit, now); results[n].Outcome != feed.Stored {
			continue
		}
		if p.Time.IsZero() {
			p.Time = now
		}
		if p.Origin == "" {
			p.Origin = s.origin
		}
		size := wire.HeadLen(&p) + len(p.Body)
		if !room.take(size, len(p.Body)) {
			if len(e.records) > 0 {
				break
			}
			if blocked, err = s.makeRoom(pace, size, len(p.Body)); errors.Is(err, errFull) {
				results[n], err = feed.Result{Outcome: feed.Full}, nil
				continue
			} else if blocked != nil || err != nil {
				break
			}
			s.mu.Lock()
			room, epoch = s.room(), s.epoch
			s.mu.Unlock()
			room.take(size, len(p.Body))
		}
		results[n].Seq = s.next + uint64(len(e.records))
		s.encode(&p, &products[n], wire.Stamp{Epoch: epoch, Seq: results[n].Seq, Arrived: arrived, Via: p.Position}, size)
	}
	if err == nil {
		err = s.flush()
	}
	s.commit(results[:n], arrived, now, err)
	return n, blocked, err
}

// judge returns why a product is not to be stored, or else Stored.
func (s *Spool) judge(p *feed.Product, limit int, now time.Time) feed.Result {
	if max(len(p.Body), p.Size) > limit {
		return feed.Result{Outcome: feed.TooLarge}
	}
	if !wire.Valid(p) || p.ID == (feed.ID{}) {
		return feed.Result{Outcome: feed.Invalid}
	}
	seq, repeat := s.encoder.ids[p.ID]
	if !repeat {
		seq, repeat = s.seen.Find(p.ID, now)
	}
	if repeat {
		return feed.Result{Outcome: feed.Duplicate, Seq: seq}
	}
	return feed.Result{}
}

// encode adds a record for p, which is original with its blanks filled in.
func (s *Spool) encode(p, original *feed.Product, stamp wire.Stamp, size int) {
	e, key := &s.encoder, xxh3.HashString128(p.Key)
	if p.Event == feed.Set {
		exists, pending := e.exists[key]
		if seq, ok := s.keys.values[key]; !pending && ok {
			s.mu.RLock()
			exists = s.holds(seq)
			s.mu.RUnlock()
		}
		if p.Event = feed.Add; exists {
			p.Event = feed.Update
		}
	}
	if p.Event != feed.PartialUpdate {
		e.exists[key] = p.Event != feed.Remove
	}
	e.ids[p.ID] = stamp.Seq
	e.records = append(e.records, pendingRecord{original, keyChange{key, stamp.Seq, p.Event}, size, p.Time})
	if e.buf = wire.AppendHead(e.buf, p, stamp); len(p.Body) >= directSize {
		e.large = p.Body
	} else {
		e.buf = append(e.buf, p.Body...)
	}
}

func (s *Spool) flush() error {
	e, g := &s.encoder, s.active
	if len(e.records) == 0 {
		return nil
	}
	_, err := g.medium.WriteAt(e.buf, g.Size)
	if err == nil && e.large != nil {
		_, err = g.medium.WriteAt(e.large, g.Size+int64(len(e.buf)))
	}
	if err != nil && g.medium.truncate(g.Size) != nil {
		// Whole records may be left behind. Another epoch keeps their numbers
		// from being taken for those of the records that follow.
		s.mu.Lock()
		s.retire()
		s.beginEpoch()
		s.mu.Unlock()
	}
	return err
}

// commit shows the encoded records to readers, unless they failed to be written.
func (s *Spool) commit(results []feed.Result, arrived int64, now time.Time, failure error) {
	e := &s.encoder
	if failure != nil {
		e.records = e.records[:0]
	}
	for _, r := range e.records {
		s.seen.Add(r.product.ID, r.change.seq, now)
		s.keys.apply(r.change)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.active; len(e.records) > 0 {
		s.used[g.place()].sub(g.usage())
		for _, r := range e.records {
			p := r.product
			g.note(&feed.Product{Event: r.change.event, Time: r.stamp, Size: len(p.Body)}, r.change.seq, arrived, g.Size, r.size)
			if !g.inMemory {
				g.keys = append(g.keys, r.change)
			}
			s.upstreams.advance(p.Position)
			s.stats.StoredBytes += uint64(len(p.Body))
			s.stats.DelaySecs += float64(max(now.UnixNano()-r.stamp.UnixNano(), 0)) / 1e9
		}
		s.used[g.place()].add(g.usage())
		g.restamp(now)
		s.next, s.last = g.Next, g.epoch
		s.stats.Stored += uint64(len(e.records))
		s.stats.Full, s.writeError = false, nil
		s.pruneKeys()
		s.stats.Keys = len(s.keys.values)
		s.appended.broadcast()
	}
	s.count(results, failure)
	if s.seen.Backlog() {
		s.saveNow.Raise()
	}
	clear(e.ids)
	clear(e.exists)
	clear(e.records)
	e.buf, e.records, e.large = e.buf[:0], e.records[:0], nil
}

func (s *Spool) count(results []feed.Result, failure error) {
	if failure != nil {
		s.writeError = failure
		s.log.Error("cannot write to the spool", "cause", failure)
		s.checkNow.Raise()
	}
	for _, r := range results {
		switch r.Outcome {
		case feed.Stored:
		case feed.Duplicate:
			s.stats.Duplicates++
		default:
			s.stats.Refused++
			s.log.Warn("refused a product", "cause", r.Outcome)
		}
	}
}
