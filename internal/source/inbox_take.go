package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
	"example.com/nbspd/spool"
)

const (
	// One append and one fsync serve a batch of at most this many files and bytes.
	inboxBatchFiles = 256
	inboxBatchBytes = 4 << 20
	// batchesInFlight may be waiting to be removed while the next is read.
	batchesInFlight = 8
	// writerPoll is how often a file that is open for writing is tried again.
	writerPoll = 250 * time.Millisecond
)

// errBeingWritten means that a file must be left for now.
var errBeingWritten = errors.New("the file is being written")

// An inboxBatch is files that the spool has been given.
type inboxBatch struct {
	files   []inboxFile
	receipt spool.Receipt
}

type inboxFile struct {
	*waiter
	hash xxh3.Uint128 // of every byte that was read
}

// An arena holds the bodies of one batch. The next batch of a backlog uses the
// same memory, which saves clearing and collecting it.
type arena struct {
	memory     []byte
	size, used int
}

func (a *arena) alloc(n int) []byte {
	if a.used += n; a.used > a.size {
		return make([]byte, n)
	}
	if len(a.memory) < a.size {
		a.memory = make([]byte, a.size)
	}
	return a.memory[a.used-n : a.used : a.used]
}

// reuse ends the life of the bodies, and makes room for as much again.
func (a *arena) reuse() {
	if wanted := min(a.used, inboxBatchBytes); wanted > a.size {
		a.size = wanted + wanted/4
	}
	a.used = 0
}

// appendFiles reads files as they fall due, and appends them to the spool.
func (f *folder) appendFiles(ctx context.Context, appended chan<- *inboxBatch) error {
	var bodies arena
	for ctx.Err() == nil {
		bodies.reuse()
		files, products := f.readBatch(ctx, &bodies)
		if len(files) == 0 {
			bodies = arena{}
			f.waiting.wait(ctx)
			continue
		}
		receipt, err := f.spool.Append(ctx, spool.Wait, products)
		if err != nil {
			f.keep(ctx, files, err)
			continue
		}
		appended <- &inboxBatch{files, receipt}
	}
	return ctx.Err()
}

// keep leaves files in the inbox, because the spool may not have them.
func (f *folder) keep(ctx context.Context, files []inboxFile, cause error) {
	if ctx.Err() == nil {
		f.fail("cannot store files from the inbox, so they stay there", cause)
	}
	for _, file := range files {
		f.waiting.postpone(file.waiter, time.Now().Add(inboxRetry))
	}
}

func (f *folder) readBatch(ctx context.Context, bodies *arena) (files []inboxFile, products []feed.Product) {
	v := visit{folder: f}
	defer v.leave()
	for len(files) < inboxBatchFiles && bodies.used < inboxBatchBytes && ctx.Err() == nil {
		w := f.waiting.next(time.Now())
		if w == nil {
			break
		}
		if body, ok := v.take(w, bodies); ok {
			files = append(files, inboxFile{w, xxh3.Hash128(body)})
			products = append(products, feed.New(body, originalName(w.path)))
		}
	}
	return files, products
}

// take reads a file that is ready. Any other it hands back to the waitlist or sets aside.
func (v *visit) take(w *waiter, bodies *arena) (body []byte, ok bool) {
	var info fs.FileInfo
	err := v.enter(w.path)
	if err == nil {
		info, err = v.dir.Lstat(path.Base(w.path))
	}
	if err == nil {
		if info.IsDir() { // the scanner sees to it
			v.waiting.finish(w)
			return nil, false
		}
		if due := w.settledAt(info, v.settings.Settle); due.After(time.Now()) {
			v.waiting.postpone(w, due)
			return nil, false
		}
		body, err = v.read(w.path, info, bodies)
	}
	var refused refusal
	switch {
	case err == nil:
		return body, true
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		v.waiting.finish(w)
	case errors.Is(err, errBeingWritten):
		v.waiting.postpone(w, time.Now().Add(writerPoll))
	case errors.As(err, &refused):
		v.refuse(w, refused)
	case errors.Is(err, fs.ErrPermission):
		v.refuse(w, "the daemon's user may not read it")
	default:
		v.fail("cannot read a file in the inbox; will try again", err)
		v.waiting.postpone(w, time.Now().Add(inboxRetry))
	}
	return nil, false
}

// settledAt returns when a file will have been left alone for long enough. A
// writer may close a file and open it again, so only a rename cuts that short.
func (w *waiter) settledAt(info fs.FileInfo, settle time.Duration) time.Time {
	if w.complete {
		return time.Time{}
	}
	if w.steady.IsZero() || info.Size() != w.size || !info.ModTime().Equal(w.modified) {
		w.size, w.modified, w.steady = info.Size(), info.ModTime(), time.Now()
	}
	if w.modified.Before(w.steady) {
		return w.modified.Add(settle)
	}
	return w.steady.Add(settle) // the file is dated in the future
}

func (v *visit) read(name string, info fs.FileInfo, bodies *arena) ([]byte, error) {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, refusal("it is a symbolic link; put the file itself in the inbox")
	case !info.Mode().IsRegular():
		return nil, refusal("it is not a regular file")
	}
	file, err := v.openIdle(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if limit := v.spool.MaxProductSize(); info.Size() > int64(limit) {
		return nil, refusal(fmt.Sprintf("it has %d bytes, and max_product_size is %d", info.Size(), limit))
	}
	body := bodies.alloc(int(info.Size()) + 1)
	n, err := io.ReadAtLeast(file, body, max(1, len(body)-1))
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return nil, err
	case int64(n) != info.Size():
		return nil, errBeingWritten
	}
	return body[:n], nil
}

// openIdle opens a file of the sub-folder, if nobody has it open for writing.
func (v *visit) openIdle(name string) (*os.File, error) {
	// Without O_NONBLOCK, a fifo that took the file's place would hang the inbox.
	file, err := v.dir.OpenFile(path.Base(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.EWOULDBLOCK) { // a file server holds a lease for its client
		return nil, errBeingWritten
	}
	if err == nil && v.writers.writing(file, name) {
		file.Close()
		return nil, errBeingWritten
	}
	return file, err
}
