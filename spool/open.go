package spool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool/disk"
	"example.com/nbspd/spool/seen"
	"example.com/nbspd/spool/state"
)

// Open opens or makes a spool, recovering from whatever ended its last run.
// It deletes nothing that holds a product, and evicts nothing until Run, so
// that consumers can first place their holds.
func Open(o Options) (*Spool, error) {
	s := &Spool{
		dir: o.Dir, origin: o.Origin, fs: o.FS, now: o.Now, log: o.Log,
		settings: o.Settings, files: o.Files, next: 1,
		appended: newSignal(),
		encoder:  encoder{ids: map[feed.ID]uint64{}, exists: map[keyHash]bool{}},
		syncer:   syncer{synced: newSignal(), syncNow: wait.NewSignal(), saveNow: wait.NewSignal()},
	}
	s.holders, s.freed = map[*Hold]struct{}{}, newSignal()
	s.checkNow, s.reapNow = wait.NewSignal(), wait.NewSignal()
	if s.fs == nil {
		s.fs = disk.OS{}
	}
	if s.now == nil {
		s.now = time.Now
	}
	if err := s.loadSegments(); err != nil {
		return nil, err
	}
	s.keys = loadKeyIndex(s.changesBackward)
	s.schedulePrune()
	for _, g := range s.segments {
		g.keys = nil
	}
	if err := s.loadState(); err != nil {
		return nil, err
	}
	s.durable, s.stats.Keys = s.next-1, len(s.keys.values)
	s.measure()
	// A memory spool's crash must not pass for a clean stop.
	if err := s.save(context.Background(), false); err != nil {
		s.log.Warn("cannot save the node's state yet", "cause", err)
	}
	return s, nil
}

func (s *Spool) loadSegments() error {
	entries, err := os.ReadDir(s.logDir())
	if err != nil && !missing(err) {
		return err
	}
	var bases []uint64
	for _, entry := range entries {
		if base, ok := segmentBase(entry.Name()); ok {
			bases = append(bases, base)
		} else if filepath.Ext(entry.Name()) == indexExt {
			s.dropOrphan(filepath.Join(s.logDir(), entry.Name()))
		} else if filepath.Ext(entry.Name()) == draftExt {
			_ = os.Remove(filepath.Join(s.logDir(), entry.Name())) // its records are still in their segment
		}
	}
	for i, base := range bases {
		var successor uint64
		if i+1 < len(bases) {
			successor = bases[i+1]
		}
		path := segmentPath(s.logDir(), base)
		if err := s.loadSegment(path, base, successor); err != nil {
			return fmt.Errorf("open %s: %w", path, err)
		}
	}
	return nil
}

func (s *Spool) dropOrphan(index string) {
	if _, err := os.Stat(index[:len(index)-len(indexExt)] + segmentExt); missing(err) {
		_ = os.Remove(index) // it is harmless where it is
	}
}

// loadSegment adds a file to the log. successor is the next file's base, or 0.
func (s *Spool) loadSegment(path string, base, successor uint64) error {
	f := &file{path: path}
	blank := summary{Next: base, Size: segmentHead}
	g := &segment{medium: f, base: base, summary: blank, tariff: tariff{withFiles: s.files}}
	if err := g.acquire(); err != nil {
		return err
	}
	defer g.release()
	info, err := f.reader.Stat()
	if err != nil {
		return err
	}
	if err := s.identify(g, f); err != nil {
		return err
	}

	// An index reaches into the next file after a crash in the middle of a split.
	indexed := readIndex(g, path) == nil && (successor == 0 || g.Next <= successor)
	// The keys of all segments at once could take gigabytes; those that are needed are read again.
	if g.keys = nil; !indexed {
		g.summary, g.marks = blank, nil
		if err := s.scan(g, info.Size(), successor); err != nil {
			return err
		}
		// After a crash blocks may be reserved past the end, and the records be only in the page cache.
		_ = os.Truncate(path, info.Size()) // they go with the segment otherwise
		if disk.Sync(path) == nil {
			s.index(g)
		}
	}
	if g.empty() {
		return f.remove()
	}
	g.flawed.Store(info.Size() < g.Size)
	if extra := info.Size() - g.Size; extra > 0 {
		s.log.Warn("skipped bytes after the last whole record of a segment", "file", path, "offset", g.Size, "bytes", extra)
	}
	if len(s.segments) > 0 && base > s.next {
		s.log.Warn("products are missing from the spool", "first", s.next, "last", base-1)
	}
	g.restamp(s.now())
	s.push(g)
	s.next, s.last = g.Next, g.epoch
	return nil
}

// changesBackward yields the changes of keys, from the newest on.
func (s *Spool) changesBackward(yield func(keyChange) bool) {
	for _, g := range slices.Backward(s.segments) {
		indexed := &segment{epoch: g.epoch, base: g.base, keys: g.keys}
		if g.keys == nil {
			_ = readIndex(indexed, segmentPath(s.logDir(), g.base)) // it was good a moment ago
		}
		for _, change := range slices.Backward(indexed.keys) {
			if !yield(change) {
				return
			}
		}
	}
}

// identify reads a segment's header. If that is damaged, the first record
// that is intact tells the epoch.
func (s *Spool) identify(g *segment, f *file) error {
	b := make([]byte, segmentHead, windowSize)
	if _, err := f.reader.ReadAt(b, 0); err != nil && !errors.Is(err, io.EOF) {
		s.log.Error("cannot read a segment's header", "cause", err)
	}
	first, err := decodeHead(b)
	switch {
	case err == nil && s.id != 0 && first.Spool != s.id:
		return errors.New("it belongs to another spool; move it out of this folder")
	case err == nil:
		s.id, g.epoch = first.Spool, first.Epoch
	case errors.Is(err, errNewer):
		return err
	default:
		s.log.Warn("a segment's header is damaged; its records are kept", "file", f.path)
		b, _ = f.view(&b, 0, maxSegment)
		for ; len(b) > 0 && g.epoch == 0; b = b[1:] {
			if h, err := wire.ParseHeader(b); err == nil {
				if head, err := wire.ParseHead(h, b); err == nil && head.Seq() >= g.base {
					g.epoch = head.Epoch()
				}
			}
		}
	}
	return nil
}

// scan makes a segment's summary from its records.
func (s *Spool) scan(g *segment, size int64, successor uint64) error {
	var p feed.Product
	return g.walk(g.markOf(g.base), size, func(w *walker, r record) bool {
		stamp := r.head.Stamp()
		// What a failed write left behind was never seen, and its numbers were used again.
		if successor != 0 && stamp.Seq >= successor {
			return false
		}
		w.decode(r, &p, s.id)
		g.noteRead(&p, stamp.Arrived, r.offset, r.size())
		return true
	})
}

// loadState opens db/ and brings it in step with the log.
func (s *Spool) loadState() (err error) {
	dir := filepath.Join(s.dir, "db")
	stateDir, seenDir := filepath.Join(dir, "state"), filepath.Join(dir, "seen")
	if s.keepsState() {
		s.state, err = state.Open(stateDir, s.log)
	} else {
		s.state, err = state.Memory(stateDir), os.RemoveAll(dir)
	}
	if err != nil {
		return err
	}
	s.saved = state.NewTable[checkpoint](s.state, "spool")
	c, ok := s.saved.Get(checkpointKey)
	if !ok || s.id != 0 && c.Newest.Spool != s.id {
		c = checkpoint{}
	}
	trusted := s.adopt(c)
	if !trusted {
		// Identities and positions may stand for products that are gone, and
		// would keep out the copies that could replace them.
		c = checkpoint{}
		if err := os.RemoveAll(seenDir); err != nil {
			return errors.Join(err, s.state.Close())
		}
	}
	var damaged []string
	if s.keepsState() {
		s.seen, damaged = seen.Open(seenDir)
	} else {
		s.seen = seen.Memory(seenDir, s.identityMemory())
	}
	s.upstreams.durable = c.Upstreams
	s.upstreams.rewind()
	from := s.seen.Through()
	if len(damaged) > 0 {
		s.log.Warn("skipped damaged identities; reading them again from the spool", "files", damaged)
		from = 0
	}
	s.replay(from+1, c.Newest.Seq+1)
	return nil
}

// adopt settles the spool's identity and next sequence number. It reports
// whether every product that the checkpoint knows of is accounted for.
func (s *Spool) adopt(c checkpoint) (trusted bool) {
	s.id = cmp.Or(s.id, c.Newest.Spool, feed.SpoolID(max(rand.Uint64(), 1)))
	trusted = !c.Newest.IsZero() && (c.InMemory || c.Newest.Seq < s.next || c.Evicted)
	if c.Newest.Seq >= s.next {
		if s.lostAtEnd = feed.GapDamaged; trusted {
			s.lostAtEnd = feed.GapEvicted
		} else if len(s.segments) == 0 {
			s.log.Warn("the spool's log is gone; starting a new spool")
			s.id = feed.SpoolID(max(rand.Uint64(), 1))
			s.beginEpoch()
			return false
		} else {
			s.log.Warn("products are missing from the end of the spool", "first", s.next, "last", c.Newest.Seq)
		}
		s.next, s.last = c.Newest.Seq+1, c.Newest.Epoch
	}
	// Nobody knows how many products in memory came after the checkpoint. Readers
	// that are still on the disk meet the break at a number that is left out for it.
	crashed := c.InMemory && !c.Clean
	if crashed && len(s.segments) > 0 {
		s.next, s.lostAtEnd = s.next+1, feed.GapBreak
	}
	s.epochs = c.Epochs
	if s.beginEpoch(); crashed {
		s.brokenBefore, s.last = s.next, s.epoch
	}
	return trusted
}

// replay reads what the identities and the upstream positions have missed,
// from those two sequence numbers on.
func (s *Spool) replay(identities, positions uint64) {
	s.seen.Lock()
	defer s.seen.Unlock()
	var p feed.Product
	// A master can send again what was damaged here, if the position stays before it.
	var stuckIn uint32
	expected := min(identities, positions)
	for _, g := range s.segments {
		if g.Next <= expected || g.acquire() != nil {
			continue
		}
		_ = g.walk(g.markOf(expected), g.Size, func(w *walker, r record) bool {
			stamp := r.head.Stamp()
			if stamp.Seq < expected {
				return true
			}
			w.decode(r, &p, s.id)
			// Only the end of the log can have been torn by a power loss.
			intact := true
			if stamp.Seq >= positions && s.segments[len(s.segments)-1].start-g.start < 4*maxSegment {
				_, intact = w.body(&r)
			}
			if !intact || stamp.Seq > max(expected, s.first()) {
				stuckIn = g.epoch
			}
			if expected = stamp.Seq + 1; intact && stamp.Seq >= identities {
				s.seen.Add(p.ID, stamp.Seq, time.Unix(0, stamp.Arrived))
			}
			if stamp.Seq >= positions && stuckIn != g.epoch {
				s.upstreams.advance(stamp.Via)
			}
			return true
		})
		g.release()
		if s.seen.Backlog() {
			s.seen.Unlock()
			_, _ = s.seen.Flush(s.next-1, s.now()) // saveLoop tries again, and reports
			s.seen.Lock()
		}
	}
}
