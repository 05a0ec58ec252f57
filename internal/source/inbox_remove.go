package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

const (
	// removers work side by side, since removing a file takes longer than storing it.
	removers = 2
	// refusedDir holds what was set aside, each file beside one that gives the reason.
	refusedDir   = ".refused"
	reasonSuffix = ".reason"
	claimPrefix  = ".nbspd."
	// maxKeptName leaves room in a file name for what is added to it here.
	maxKeptName = 220
)

// A refusal is why a file will never be stored.
type refusal string

func (r refusal) Error() string { return string(r) }

// removeFiles removes the files of each batch once the spool has made them durable.
func (f *folder) removeFiles(ctx context.Context, appended <-chan *inboxBatch) {
	v, check := visit{folder: f}, contentCheck{buf: make([]byte, 64<<10)}
	for batch := range appended {
		if err := batch.receipt.Sync(ctx); err != nil {
			f.keep(ctx, batch.files, err)
			continue
		}
		for i, file := range batch.files {
			switch result := batch.receipt.Results[i]; result.Outcome {
			case feed.Duplicate:
				f.log.Info("a file in the inbox is a duplicate, and is not stored again", "file", file.path, "duplicate_of", result.Seq)
				fallthrough
			case feed.Stored:
				v.remove(file, &check)
			case feed.Full:
				f.waiting.postpone(file.waiter, time.Now().Add(inboxRetry))
			default:
				f.refuse(file.waiter, refusal(result.Outcome.String()))
			}
		}
		v.leave()
	}
}

// remove deletes a file, if it still holds what was stored. It first claims the
// file under a private name: to check a public one and then delete it would
// lose an upload that came in between.
func (v *visit) remove(file inboxFile, check *contentCheck) {
	claimed := v.claims.next(file.path)
	err := v.enter(file.path)
	if err == nil {
		err = v.dir.Rename(path.Base(file.path), path.Base(claimed))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.fail("cannot remove a stored file; let the daemon's user write to its folder", err)
		v.waiting.postpone(file.waiter, time.Now().Add(max(inboxRetry, v.settings.Rescan)))
		return
	}
	if err == nil && (!v.holds(claimed, file.hash, check) || v.dir.Remove(path.Base(claimed)) != nil) {
		v.waiting.notice(claimed, time.Now(), false)
	}
	v.taken.Add(1)
	v.waiting.finish(file.waiter)
}

// A contentCheck is one goroutine's scratch space for holds.
type contentCheck struct {
	hasher xxh3.Hasher
	buf    []byte
}

// holds reports whether a file has the given contents, and no writer. Size,
// date and inode number could all be the same for another upload.
func (v *visit) holds(name string, hash xxh3.Uint128, check *contentCheck) bool {
	file, err := v.openIdle(name)
	if err != nil {
		return false
	}
	defer file.Close()
	check.hasher.Reset()
	_, err = io.CopyBuffer(&check.hasher, io.LimitReader(file, int64(v.spool.MaxProductSize())+1), check.buf)
	return err == nil && check.hasher.Sum128() == hash
}

// refuse moves a file to refusedDir.
func (f *folder) refuse(w *waiter, reason refusal) {
	name := path.Join(refusedDir, keptName(w.path))
	if _, err := f.root.Lstat(name); err == nil {
		name += "." + strconv.FormatInt(time.Now().UnixNano(), 10)
	}
	err := f.root.MkdirAll(refusedDir, inboxMode)
	if err == nil {
		err = f.root.Rename(w.path, name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.fail("cannot set a refused file aside; remove it by hand", fmt.Errorf("%w (refused because %w)", err, reason))
		f.waiting.postpone(w, time.Now().Add(max(inboxRetry, f.settings.Rescan)))
		return
	}
	if err == nil {
		f.log.Warn("set a file in the inbox aside", "file", w.path, "reason", reason, "moved_to", path.Join(f.settings.Dir, name))
		if err := f.writeReason(name+reasonSuffix, w.path+": "+string(reason)+"\n"); err != nil {
			f.log.Warn("cannot write down why a file was set aside", "error", err)
		}
		f.setAside.Add(1)
	}
	f.waiting.finish(w)
}

// writeReason makes a new file, so it cannot write through a link or into a
// fifo that was itself set aside under that name.
func (f *folder) writeReason(name, text string) error {
	_ = f.root.Remove(name) // usually there is none
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// claimNames makes the private names of one run: ".nbspd.RUN-N.NAME". A file
// that stays under one, after a crash or because it had changed, is taken like
// any other.
type claimNames struct {
	prefix string
	count  *atomic.Uint64
}

func newClaimNames() claimNames {
	return claimNames{fmt.Sprintf("%s%08x-", claimPrefix, rand.Uint32()), new(atomic.Uint64)}
}

func (c claimNames) next(name string) string {
	dir, _ := path.Split(name)
	return dir + c.prefix + strconv.FormatUint(c.count.Add(1), 36) + "." + keptName(name)
}

// leftOver reports whether an earlier run claimed a file.
func (c claimNames) leftOver(base string) bool {
	return strings.HasPrefix(base, claimPrefix) && !strings.HasPrefix(base, c.prefix)
}

// originalName returns the name under which a file was put in the inbox.
func originalName(name string) string {
	base := path.Base(name)
	if rest, claimed := strings.CutPrefix(base, claimPrefix); claimed {
		if _, original, _ := strings.Cut(rest, "."); original != "" {
			return original
		}
	}
	return base
}

func keptName(name string) string {
	base := originalName(name)
	return strings.ToValidUTF8(base[:min(len(base), maxKeptName)], "_")
}
