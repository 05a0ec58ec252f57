package sink

import (
	"context"
	"errors"
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/zeebo/xxh3"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

const (
	kindFiles = "files"
	// filesAtOnce is how many files are removed under one lock.
	filesAtOnce = 256
	tidyPeriod  = 500 * time.Millisecond
)

// ErrNoFile says that a product's plain file was never written, or has been removed.
var ErrNoFile = errors.New("the product has no plain file")

// Files is the tree under spooldir, which has a file for each whole product in
// the spool. It is safe for concurrent use.
type Files struct {
	log       hclog.Logger
	spool     *spool.Spool
	dir       string
	ledgerDir string
	// inherited is the newest product from before this run, whose file and
	// those before it may exist already, or be torn by a power loss.
	inherited feed.Position
	// A file from before started may be torn too, though its product is new
	// here: a power loss took that from the spool, and its master sent it again.
	started time.Time

	slots atomic.Int64 // spooldb_slots
	// borrowed is set if dir is the spool of an NBS2 master, whose files are its own to remove.
	borrowed atomic.Bool

	progress struct {
		sync.Mutex
		enabled bool
		written uint64
		changed chan struct{}
	}

	// mu is held while files are written or removed, and guards what follows.
	mu      sync.Mutex
	evicted uint64 // the last product to have left the spool
	stock   *stock // nil until the ledger has been read
}

// A stock is the ledger of the plain files, and its totals.
type stock struct {
	*ledger
	count int64
	// sharers counts, for a path, the later products that have the same file.
	sharers map[string]int
	// leftover is the size of the files whose products this run never had.
	leftover int64
	// first and last bound the products of this spool that have been listed.
	first, last uint64
}

func newFiles(log hclog.Logger, sp *spool.Spool, dir, ledgerDir string) *Files {
	f := &Files{
		log: log, spool: sp, dir: dir, ledgerDir: ledgerDir,
		inherited: sp.Newest(), evicted: sp.Oldest().Seq, started: time.Now(),
	}
	f.progress.changed = make(chan struct{})
	sp.OnEvict(f.evict)
	return f
}

func (f *Files) configure(settings *conf.Settings) {
	f.slots.Store(int64(settings.Spool.MaxFiles))
	f.borrowed.Store(slices.ContainsFunc(settings.Slave.Masters, func(m conf.Master) bool { return m.Kind == conf.NBS2 }))
	f.progress.Lock()
	defer f.progress.Unlock()
	f.progress.enabled = settings.Files.Enabled
	f.announceChange()
}

func (f *Files) advance(to feed.Position) {
	f.progress.Lock()
	defer f.progress.Unlock()
	if to.Seq > f.progress.written {
		f.progress.written = to.Seq
		f.announceChange()
	}
}

func (f *Files) announceChange() {
	close(f.progress.changed)
	f.progress.changed = make(chan struct{})
}

// writtenThrough returns the sequence number up to which the files have been written,
// and a channel that is closed when that may have changed.
func (f *Files) writtenThrough() (uint64, <-chan struct{}) {
	f.progress.Lock()
	defer f.progress.Unlock()
	return f.progress.written, f.progress.changed
}

// Await waits until the file of a product from the spool is there, and returns
// its absolute path. It fails with ErrNoFile or the error of ctx.
func (f *Files) Await(ctx context.Context, p *feed.Product) (string, error) {
	for {
		f.progress.Lock()
		wait, changed := f.progress.enabled && f.progress.written < p.Position.Seq, f.progress.changed
		f.progress.Unlock()
		if !wait {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return f.locate(p)
}

func (f *Files) locate(p *feed.Product) (string, error) {
	usual := f.usualPath(p)
	for _, path := range [...]string{secondPath(usual, p.Position), usual} {
		if exists(path) {
			return path, nil
		}
	}
	return "", ErrNoFile
}

func (f *Files) usualPath(p *feed.Product) string { return filepath.Join(f.dir, p.Path()) }

// secondPath is where a product goes if another has its name. It keeps the
// form of Nbsp's names, which filters take apart, with another final number.
func secondPath(usual string, p feed.Position) string {
	stem := usual
	if cut, ok := strings.CutSuffix(strings.TrimRight(usual, "0123456789"), "_"); ok {
		stem = cut
	}
	return stem + "_" + strconv.FormatUint(uint64(uint32(xxh3.HashString(p.String()))), 10)
}

// load reads the ledger if that has not been done. The caller holds mu.
func (f *Files) load() error {
	if f.stock != nil {
		return nil
	}
	l, err := openLedger(f.ledgerDir)
	if err != nil {
		return err
	}
	s := &stock{ledger: l, sharers: map[string]int{}}
	err = l.each(func(e entry) {
		s.tally(e)
		if f.isLeftover(e) {
			s.leftover += e.bytes
		} else if seq := e.position.Seq; seq <= f.inherited.Seq {
			if s.last == 0 {
				s.first = seq
			}
			s.last = max(s.last, seq)
		}
	})
	if err == nil {
		f.stock = s
	}
	return err
}

func (s *stock) tally(e entry) {
	s.count++
	if e.shared {
		s.sharers[e.path]++
	}
}

// isLeftover reports whether the product of a file is no longer in the spool.
func (f *Files) isLeftover(e entry) bool {
	return e.position.Spool != f.inherited.Spool || e.position.Seq <= f.evicted
}

// evict removes the files of products that are leaving the spool, and any older.
func (f *Files) evict(products iter.Seq[*feed.Product]) {
	var last uint64
	gone := f.spool.Oldest().Seq
	written, _ := f.writtenThrough()
	for p := range products {
		// While a disk buffer drains, products in memory leave ahead of older ones.
		if last = p.Position.Seq; last > gone && last <= written && p.IsWhole() && !f.borrowed.Load() {
			if path, err := f.locate(p); err == nil {
				f.unlink(path)
			}
		}
	}
	f.mu.Lock()
	// From here on the writer passes over these products, so no file is orphaned.
	f.evicted = max(f.evicted, min(last, gone))
	f.mu.Unlock()
	f.removeWhile(context.Background(), f.isLeftover)
}

// tidy deals with the files whose products a memory spool forgot at a restart,
// or that were wiped: they stay until the spool needs their room. It returns
// when none is left, or ctx ends.
func (f *Files) tidy(ctx context.Context) {
	for left := true; left && wait.For(ctx, tidyPeriod); {
		slots, use := f.slots.Load(), f.spool.Report()
		left = false
		f.removeWhile(ctx, func(e entry) bool {
			left = f.isLeftover(e)
			return left && (slots > 0 && f.stock.count > slots || f.stock.leftover+use.Used > use.Limit)
		})
	}
}

// removeWhile removes files, oldest first, while unwanted says so. It calls that with mu held.
func (f *Files) removeWhile(ctx context.Context, unwanted func(entry) bool) {
	for more := true; more && ctx.Err() == nil; {
		removed := 0
		f.mu.Lock()
		err := f.load()
		if err == nil {
			err = f.stock.strike(func(e entry) bool {
				if removed == filesAtOnce || !unwanted(e) {
					return false
				}
				f.remove(e)
				removed++
				return true
			})
		}
		f.mu.Unlock()
		if err != nil {
			f.log.Error("cannot use the list of plain files, so old ones stay; check statedir", "error", err)
		}
		more = err == nil && removed == filesAtOnce
	}
}

func (f *Files) remove(e entry) {
	s := f.stock
	s.count--
	s.leftover = max(s.leftover-e.bytes, 0) // leftovers are the oldest
	if e.shared {
		s.sharers[e.path]--
	}
	if s.sharers[e.path] > 0 {
		return
	}
	delete(s.sharers, e.path)
	f.unlink(e.path)
}

func (f *Files) unlink(path string) {
	if err := removeFile(path); err != nil {
		f.log.Warn("cannot remove an old plain file; remove it by hand", "error", err)
	}
}
