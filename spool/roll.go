package spool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"example.com/nbspd/feed"
)

// The size of a segment is a sixteenth of the limit, within these bounds.
const (
	minSegment = 16 << 10
	maxSegment = 64 << 20
)

func (s *Spool) logDir() string { return filepath.Join(s.dir, "log") }

func (s *Spool) segmentSize() int64 { return min(max(s.limit()/16, minSegment), maxSegment) }

// retire ends the writing of the active segment. The syncer finishes it.
// The caller holds both locks.
func (s *Spool) retire() {
	g := s.active
	if g == nil {
		return
	}
	s.active, s.retired = nil, append(s.retired, g)
	s.syncNow.Raise()
	// A failed write can leave a segment empty, under the name that its successor needs.
	if g.empty() {
		s.lostAtEnd = g.lostBefore
		s.unlink(len(s.segments) - 1)
		_ = g.medium.remove() // createFile tries again
		g.discard()
	}
}

// roll starts a segment with room for a record of that size. The caller holds
// both locks: making a file is quick, and syncing its name is left to the syncer.
func (s *Spool) roll(size int64) error {
	s.retire()
	g := &segment{
		tariff: s.tariff(), epoch: s.epoch, base: s.next,
		capacity: max(s.segmentSize(), segmentHead+size),
		summary:  summary{Next: s.next, Size: segmentHead, LastArrive: s.lastArrive()},
		opened:   time.Now(),
	}
	if err := s.create(g, ""); err != nil {
		return err
	}
	// The spool's own use keeps the descriptor open for those who follow the tail.
	if err := g.acquire(); err != nil {
		g.medium.finish()
		return errors.Join(err, g.medium.remove())
	}
	s.push(g)
	s.active, s.last, s.newNames = g, g.epoch, s.newNames || !g.inMemory
	return nil
}

// push adds a segment to the end of the log.
func (s *Spool) push(g *segment) {
	if n := len(s.segments); n > 0 {
		last := s.segments[n-1]
		g.start = last.start + last.Size
		g.lostBefore = s.lostAtEnd
	}
	s.segments, s.lostAtEnd = append(s.segments, g), ""
	s.used[g.place()].add(g.usage())
}

// create gives g its medium. A file's name gets the suffix.
func (s *Spool) create(g *segment, suffix string) (err error) {
	if g.inMemory {
		g.medium, err = newRegion(g.capacity)
	} else {
		g.medium, err = s.createFile(g, segmentPath(s.logDir(), g.base)+suffix)
	}
	return err
}

func (s *Spool) createFile(g *segment, path string) (*file, error) {
	f := &file{path: path}
	if err := errors.Join(f.remove(), os.MkdirAll(s.logDir(), 0o750)); err != nil {
		return nil, err
	}
	var err error
	if f.writer, err = s.fs.Create(f.path); err != nil {
		return nil, err
	}
	if _, err := f.WriteAt(encodeHead(feed.Position{Spool: s.id, Epoch: g.epoch, Seq: g.base}), 0); err != nil {
		f.finish()
		return nil, errors.Join(err, f.remove())
	}
	return f, nil
}

// missing reports whether a segment's file has been deleted from outside.
func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
