package sink

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

// A fileAction is `file = PATH`.
type fileAction struct {
	action *Action
	path   pathTemplate
	format format
	append bool
	keep   time.Duration // 0: for ever
}

func parseFile(s *section) destination {
	text, _ := s.value("file")
	path, err := parsePathTemplate(text, s.action.terms.Groups())
	s.fail("file", err)
	return fileAction{
		action: s.action,
		path:   path,
		format: s.format(),
		append: s.choice("mode", "write", "append") == "append",
		keep:   s.duration("keep", 0),
	}
}

func (a fileAction) describe(f *facts) string { return a.path.expand(f) }

func (a fileAction) open(e env) (consumer, error) {
	l, err := openLedger(e.ledgerDir)
	if err != nil {
		return nil, err
	}
	w := &filer{
		fileAction: a, env: e, ledger: l,
		unflushed: newUnflushed(e.flusher, a.path.folder, e.ledgerDir),
		disk:      newDisk(e.ledgerDir, 0o666, 0o777),
		begun:     map[feed.Position]entry{},
	}
	if a.append {
		err = l.each(func(listed entry) {
			if follows(listed.position, e.start) {
				w.begun[listed.position] = listed
			}
		})
	}
	return w, err
}

// A filer is the consumer of a file action.
type filer struct {
	fileAction
	*unflushed
	env    env
	disk   disk
	ledger *ledger // guarded by writing
	// begun has the appends that a crash or a full disk may have cut short, and
	// that must be finished, not repeated.
	begun map[feed.Position]entry
}

func (w *filer) deliver(ctx context.Context, products []feed.Product) (int, error) {
	return w.writeEach(ctx, products, func(i int) error {
		defer w.ledger.rest() // there may be thousands of actions
		p := &products[i]
		data, err := w.format.apply(p, w.env.maxProductSize)
		if err != nil {
			return err
		}
		e := entry{position: p.Position, time: time.Now(), path: w.path.expand(w.action.facts(p))}
		if w.append {
			return blameName(w.path.folder, w.appendOnce(e, data))
		}
		if w.keep > 0 {
			if err := w.ledger.add(e); err != nil {
				return err
			}
		}
		return blameName(w.path.folder, w.disk.replace(e.path, inMemory(data)))
	})
}

func (w *filer) appendOnce(e entry, data []byte) error {
	if earlier, ok := w.begun[e.position]; ok && earlier.path == e.path {
		finished, err := finishAppend(earlier, data)
		if err != nil {
			return err
		}
		if delete(w.begun, e.position); finished {
			return nil
		}
	}
	return w.disk.inFolder(e.path, func() error {
		// Without O_NONBLOCK, a fifo at that path would hold up the node's stop.
		f, err := os.OpenFile(e.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, w.disk.fileMode)
		if err != nil {
			return err
		}
		if e.bytes, err = f.Seek(0, io.SeekEnd); err == nil {
			err = w.ledger.add(e)
		}
		if err != nil {
			return errors.Join(err, f.Close())
		}
		if err = writeAndClose(f, inMemory(data)); err != nil {
			w.begun[e.position] = e
		}
		return err
	})
}

// finishAppend writes data where e says that it began, if some or all of it is there.
func finishAppend(e entry, data []byte) (bool, error) {
	f, err := os.OpenFile(e.path, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	found, err := io.ReadAll(io.NewSectionReader(f, e.bytes, int64(len(data))))
	if err != nil || len(found) == 0 || !isTorn(found, data) {
		return false, errors.Join(err, f.Close())
	}
	if _, err := f.Seek(e.bytes, io.SeekStart); err != nil {
		return false, errors.Join(err, f.Close())
	}
	return true, writeAndClose(f, inMemory(data))
}

// expiryPeriod is the longest wait between looks for files to expire. It is
// also how long an append stays in the ledger of an action that keeps its files.
const expiryPeriod = time.Minute

func (w *filer) work(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.unflushed.work(ctx) })
	group.Go(func() error {
		period := expiryPeriod
		if w.keep > 0 {
			period = min(max(w.keep/4, time.Second), expiryPeriod)
		}
		for wait.For(ctx, period) {
			if err := w.expire(ctx, time.Now()); err != nil {
				w.env.log.Error("cannot use an action's list of files, so old ones stay; check statedir", "error", err)
			}
		}
		return nil
	})
	return group.Wait()
}

func (w *filer) expire(ctx context.Context, now time.Time) error {
	for struck := filesAtOnce; struck == filesAtOnce && ctx.Err() == nil; {
		struck = 0
		w.writing.Lock()
		err := w.ledger.strike(func(e entry) bool {
			if struck == filesAtOnce || !w.expireOne(e, now) {
				return false
			}
			struck++
			return true
		})
		w.writing.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// expireOne removes a listed file if it is due, and reports whether e is no longer needed.
func (w *filer) expireOne(e entry, now time.Time) bool {
	if w.keep == 0 {
		return now.Sub(e.time) > expiryPeriod
	}
	if now.Sub(e.time) <= w.keep {
		return false
	}
	info, err := os.Lstat(e.path)
	if err == nil && now.Sub(info.ModTime()) <= w.keep {
		// Either the write that e announced is not quite due, or a later one has its own entry.
		return info.ModTime().Sub(e.time) > min(w.keep, expiryPeriod)+time.Second
	}
	if err == nil && info.Mode().IsRegular() {
		if err := removeFile(e.path); err != nil {
			w.env.log.Warn("cannot remove an expired file; remove it by hand", "error", err)
		}
	}
	below := strings.TrimSuffix(w.path.folder, "/") + "/"
	for dir := filepath.Dir(e.path); len(dir) > len(below) && strings.HasPrefix(dir, below); dir = filepath.Dir(dir) {
		if syscall.Rmdir(dir) != nil {
			break
		}
	}
	return true
}

func (w *filer) close() {}
