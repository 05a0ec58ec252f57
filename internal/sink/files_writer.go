package sink

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/netfilter"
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

func (w *fileWriter) deliver(ctx context.Context, products []feed.Product) (int, error) {
	f := w.files
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.load(); err != nil {
		return 0, err
	}
	w.places = slices.DeleteFunc(w.places, func(p place) bool { return p.seq < products[0].Position.Seq })
	if len(w.places) == 0 {
		if err := w.reserve(products[:min(len(products), filesAtOnce)]); err != nil {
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
			return blameName(f.dir, w.disk.replace(to.path, products[i].Body))
		default:
			return blameName(f.dir, w.disk.create(to.path, products[i].Body))
		}
	})
}

// reserve finds places for the first of products, or more, and lists them in the ledger.
func (w *fileWriter) reserve(products []feed.Product) error {
	var (
		f       = w.files
		now     = time.Now()
		places  = w.places
		entries = make([]entry, 0, len(products))
		taken   = make(map[string]bool, len(products))
	)
	for i := range products {
		p := &products[i]
		usual := f.usualPath(p)
		if taken[usual] {
			break // it can be judged once the earlier one is on disk
		}
		taken[usual] = true
		to := w.choose(p, usual)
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

func (w *fileWriter) choose(p *feed.Product, usual string) place {
	f, seq := w.files, p.Position.Seq
	if seq <= f.evicted || seq < f.stock.first {
		return place{seq: seq} // it has had its time
	}
	inherited := seq <= f.inherited.Seq
	if inherited || seq <= f.stock.last {
		if second := secondPath(usual, p.Position); exists(second) {
			return place{seq, second, true}
		}
	}
	info, err := os.Lstat(usual)
	if err != nil {
		return place{seq, usual, false}
	}
	if info.Mode().IsRegular() && info.Size() <= int64(p.Size) {
		// Even a file that reads well is written again, in case its sync had failed.
		switch found, err := os.ReadFile(usual); {
		case err != nil:
		case f.borrowed.Load() && bytes.Equal(found, p.Body):
			return place{seq: seq}
		case bytes.Equal(found, p.Body):
			return place{seq, usual, true}
		case (inherited || info.ModTime().Before(f.started)) && isTorn(found, p.Body):
			w.env.log.Warn("replacing a plain file that a crash left incomplete", "path", usual)
			return place{seq, usual, true}
		}
	}
	second := secondPath(usual, p.Position)
	w.env.log.Warn("two products have one name, so the later gets another", "name", usual, "path", second)
	return place{seq, second, false}
}

// isTorn reports whether found is what a power loss can leave of writing data.
func isTorn(found, data []byte) bool { return bytes.HasPrefix(data, bytes.TrimRight(found, "\x00")) }

func (w *fileWriter) close() {
	w.files.mu.Lock()
	defer w.files.mu.Unlock()
	if w.files.stock != nil {
		w.files.stock.rest()
	}
}
