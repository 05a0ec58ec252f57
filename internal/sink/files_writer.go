package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

func (f *Files) plan(settings conf.Files) plan {
	return plan{
		kind: kindFiles, name: f.dir, text: fmt.Sprint(settings),
		matcher: func() netfilter.Matcher { return wholeOnly(nil) },
		moved:   f.advance,
		open: func(e env) (consumer, error) {
			return &fileWriter{
				unflushed: newUnflushed(e.flusher, f.dir, f.ledgerDir),
				files:     f,
				env:       e,
				disk:      newDisk(kindFiles, settings.FileMode, settings.DirMode),
			}, os.MkdirAll(f.dir, settings.DirMode)
		},
	}
}

// wholeOnly narrows match, which may be nil, to the products that are a whole value.
func wholeOnly(match netfilter.Matcher) netfilter.Matcher {
	return netfilter.Both(match, (*feed.Product).IsWhole)
}

// A fileWriter is the consumer that makes the plain files.
type fileWriter struct {
	*unflushed
	files *Files
	env   env
	disk  disk
	// places are for the next products, which are in the ledger but not written.
	places []place
}

// A place is where a product's file goes.
type place struct {
	seq     uint64
	path    string // empty: it gets none
	replace bool   // the file that is there is this product's
}

// draftsAtOnce bounds the descriptors that a writer holds.
const draftsAtOnce = 64

var errNeedsBody = errors.New("the body has to be compared with a file")

func (w *fileWriter) deliver(ctx context.Context, products []feed.Product) (int, error) {
	return w.write(ctx, products, func(i int) content { return inMemory(products[i].Body) })
}

func (w *fileWriter) stream(ctx context.Context, p *feed.Product, body spool.Body) error {
	_, err := w.write(ctx, []feed.Product{*p}, func(int) content { return body })
	return err
}

func (w *fileWriter) write(ctx context.Context, products []feed.Product, body func(int) content) (int, error) {
	f := w.files
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.load(); err != nil {
		return 0, err
	}
	var drafts [draftsAtOnce]*draft
	defer func() {
		for _, d := range drafts {
			if d != nil {
				d.close()
			}
		}
	}()
	w.places = slices.DeleteFunc(w.places, func(p place) bool { return p.seq < products[0].Position.Seq })
	if len(w.places) == 0 {
		paths := f.distinctPaths(products[:min(len(products), draftsAtOnce)])
		// Looking for the names takes as long as writing the files, so in a
		// backlog both go on at once. The files still appear in order.
		var drafting sync.WaitGroup
		if len(paths) > 1 && !f.borrowed.Load() {
			drafting.Go(func() {
				for i, path := range paths {
					drafts[i], _ = newDraft(path, body(i), w.disk.fileMode) // create tries again, and reports
				}
			})
		}
		err := w.reserve(products, paths)
		if drafting.Wait(); err != nil {
			return 0, err
		}
	}
	return w.writeEach(ctx, products[:len(w.places)], func(i int) error {
		switch to := w.places[i]; {
		case to.seq <= f.evicted:
			w.env.health.missed(feed.Gap{Reason: feed.GapEvicted, First: to.seq, Last: to.seq})
			return nil
		case to.path == "":
			return nil
		case to.replace:
			return blameName(f.dir, w.disk.replace(to.path, body(i)))
		case drafts[i] != nil:
			return blameName(f.dir, drafts[i].link(to.path))
		default:
			return blameName(f.dir, w.disk.create(to.path, body(i)))
		}
	})
}

// distinctPaths returns the usual paths of products, up to the first that
// repeats. That one can be judged once the earlier is on disk.
func (f *Files) distinctPaths(products []feed.Product) []string {
	paths := make([]string, 0, len(products))
	for i := range products {
		path := f.usualPath(&products[i])
		if slices.Contains(paths, path) {
			break
		}
		paths = append(paths, path)
	}
	return paths
}

// reserve finds places for the products that have those usual paths, and lists them in the ledger.
func (w *fileWriter) reserve(products []feed.Product, paths []string) error {
	f, now, places, entries := w.files, time.Now(), w.places, make([]entry, 0, len(paths))
	for i, usual := range paths {
		p := &products[i]
		to, err := w.choose(p, usual)
		if err != nil {
			return err
		}
		places = append(places, to)
		if listed := to.replace && to.seq <= f.stock.last; to.path != "" && !listed {
			entries = append(entries, entry{p.Position, now, int64(p.Size), to.replace, to.path})
		}
	}
	if err := f.stock.add(entries...); err != nil {
		return err
	}
	for _, e := range entries {
		f.stock.tally(e)
		f.stock.last = max(f.stock.last, e.position.Seq)
	}
	w.places = places
	return nil
}

func (w *fileWriter) choose(p *feed.Product, usual string) (place, error) {
	f, seq := w.files, p.Position.Seq
	if seq <= f.evicted || seq < f.stock.first {
		return place{seq: seq}, nil // it has had its time
	}
	inherited := seq <= f.inherited.Seq
	if inherited || seq <= f.stock.last {
		if second := secondPath(usual, p.Position); exists(second) {
			return place{seq, second, true}, nil
		}
	}
	info, err := os.Lstat(usual)
	if err != nil {
		return place{seq, usual, false}, nil
	}
	if info.Mode().IsRegular() && info.Size() <= int64(p.Size) {
		if len(p.Body) < p.Size {
			return place{}, errNeedsBody
		}
		// Even a file that reads well is written again, in case its sync had failed.
		switch found, err := os.ReadFile(usual); {
		case err != nil:
		case f.borrowed.Load() && bytes.Equal(found, p.Body):
			return place{seq: seq}, nil
		case bytes.Equal(found, p.Body):
			return place{seq, usual, true}, nil
		case (inherited || info.ModTime().Before(f.started)) && isTorn(found, p.Body):
			w.env.log.Warn("replacing a plain file that a crash left incomplete", "path", usual)
			return place{seq, usual, true}, nil
		}
	}
	second := secondPath(usual, p.Position)
	w.env.log.Warn("two products have one name, so the later gets another", "name", usual, "path", second)
	return place{seq, second, false}, nil
}

// isTorn reports whether found is what a power loss can leave of writing data:
// it may end early, and any sector of it may be zeros.
func isTorn(found, data []byte) bool {
	const sectorSize = 512
	for sector := range slices.Chunk(found, sectorSize) {
		if !bytes.HasPrefix(data, bytes.TrimRight(sector, "\x00")) {
			return false
		}
		data = data[min(sectorSize, len(data)):]
	}
	return true
}

func (w *fileWriter) close() {
	w.files.mu.Lock()
	defer w.files.mu.Unlock()
	if w.files.stock != nil {
		w.files.stock.rest()
	}
}
