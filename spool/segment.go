package spool

import (
	"cmp"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

// markSpacing is the least distance between marks. Finding a record means
// walking at most this far.
const markSpacing = 256 << 10

// blockSize is what a plain file's size is rounded up to.
const blockSize = 4096

// A mark locates one record of a segment.
type mark struct {
	Seq     uint64
	Offset  int64
	Arrived int64
}

// A summary is what is known of a segment's records without reading them.
type summary struct {
	Next       uint64 // the sequence number after the last record
	Size       int64  // where the last record ends
	Files      int64  // how many plain files its products make
	FileBytes  int64  // and the room that those take
	LastArrive int64
	// LastStamp is the latest source timestamp, each taken as no later than
	// its product's arrival, so that a wrong clock upstream pins nothing.
	LastStamp int64
}

// A segment is a run of records with consecutive sequence numbers, all of one
// epoch. Spool.mu guards all that is not constant or under mu.
type segment struct {
	medium medium
	tariff
	epoch    uint32
	base     uint64 // the sequence number of the first record
	capacity int64

	summary
	marks  []mark
	keys   []keyChange // until the index is written
	start  int64       // the sum of the sizes of the segments before it, since Open
	opened time.Time
	// stamped is LastStamp by the monotonic clock, so that setting the clock ages nothing.
	stamped time.Time
	// lostBefore is why products are missing just before base, if any are.
	lostBefore feed.GapReason
	// movedFrom, unless 0, is the first of its records that a split has copied to later segments.
	movedFrom uint64
	// damaged has the first sequence number of each damaged stretch that is known.
	damaged map[uint64]bool
	// flawed is set once the file has proved shorter than it should be, or unreadable.
	flawed atomic.Bool

	mu      sync.Mutex
	readers int
	gone    bool
}

func (g *segment) empty() bool { return g.Next == g.base }

// last returns the last product that leaves the log with the segment.
func (g *segment) last() uint64 { return cmp.Or(g.movedFrom, g.Next) - 1 }

// note adds a record to the summary.
func (g *segment) note(p *feed.Product, seq uint64, arrived, offset int64, size int) {
	if len(g.marks) == 0 || offset-g.marks[len(g.marks)-1].Offset >= markSpacing {
		g.marks = append(g.marks, mark{seq, offset, arrived})
	}
	g.Next, g.Size, g.LastArrive = seq+1, offset+int64(size), arrived
	g.LastStamp = max(g.LastStamp, min(p.Time.UnixNano(), arrived))
	if p.IsWhole() {
		g.Files++
		g.FileBytes += fileSize(p.Size)
	}
}

// noteRead is note for a product that was read from a segment, with its key.
func (g *segment) noteRead(p *feed.Product, arrived, offset int64, size int) {
	g.note(p, p.Position.Seq, arrived, offset, size)
	g.keys = append(g.keys, keyChange{xxh3.HashString128(p.Key), p.Position.Seq, p.Event})
}

func fileSize(size int) int64 { return int64(size+blockSize-1) / blockSize * blockSize }

// restamp works out stamped from the wall clock's present reading.
func (g *segment) restamp(wall time.Time) {
	g.stamped = time.Now().Add(time.Duration(g.LastStamp - wall.UnixNano()))
}

// markBefore returns the last mark of which after is false, or else the start.
func (g *segment) markBefore(after func(mark) bool) mark {
	i := sort.Search(len(g.marks), func(i int) bool { return after(g.marks[i]) })
	if i == 0 {
		return mark{g.base, segmentHead, g.firstArrive()}
	}
	return g.marks[i-1]
}

// markOf returns the mark from which to walk to a record.
func (g *segment) markOf(seq uint64) mark {
	return g.markBefore(func(m mark) bool { return m.Seq > seq })
}

func (g *segment) firstArrive() int64 {
	if len(g.marks) == 0 {
		return g.LastArrive
	}
	return g.marks[0].Arrived
}

// acquire keeps the segment readable until release, even if it is evicted.
func (g *segment) acquire() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.readers == 0 {
		if err := g.medium.open(); err != nil {
			return err
		}
	}
	g.readers++
	return nil
}

func (g *segment) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.readers--; g.readers == 0 {
		g.medium.close()
		if g.gone {
			g.medium.release()
		}
	}
}

// discard frees the segment once its last reader has left.
func (g *segment) discard() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.gone = true; g.readers == 0 {
		g.medium.release()
	}
}
