package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

const (
	// inboxMode lets the daemon's group drop files, as far as the umask allows.
	inboxMode = 0o775
	// inboxRetry is the pause after a fault that may pass.
	inboxRetry = 2 * time.Second
	// reopenDelay gives whoever is swapping folders time to put the new one in place.
	reopenDelay = 500 * time.Millisecond
)

// errInboxReplaced ends the work on a folder that no longer has the inbox's path.
var errInboxReplaced = errors.New("the inbox was moved or removed")

// An Inbox stores the files that appear in a folder, and then removes them.
type Inbox struct {
	log      hclog.Logger
	settings conf.Inbox
	spool    *spool.Spool
	waiting  *waitlist

	taken, setAside atomic.Uint64

	mu      sync.Mutex
	fault   error
	faultAt time.Time
}

// NewInbox makes the folder, if it is not there, so that it can be written to
// as soon as the node is up.
func NewInbox(log hclog.Logger, settings conf.Inbox, sp *spool.Spool) (*Inbox, error) {
	in := &Inbox{log: log, settings: settings, spool: sp, waiting: newWaitlist()}
	return in, in.makeDir()
}

func (in *Inbox) makeDir() error {
	if err := os.MkdirAll(in.settings.Dir, inboxMode); err != nil {
		return fmt.Errorf("%w; set inboxdir to a folder that the daemon may write to", err)
	}
	return nil
}

// Run takes files until ctx ends. It outlasts any fault of the folder.
func (in *Inbox) Run(ctx context.Context) error {
	for {
		err := in.serve(ctx)
		in.waiting.reset()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errInboxReplaced):
			in.log.Info("the inbox was moved or removed; starting on a new one", "dir", in.settings.Dir)
		default:
			in.fail("cannot use the inbox; will keep trying", err)
		}
		if !wait.For(ctx, reopenDelay) {
			return nil
		}
	}
}

// A folder is the inbox's directory, for as long as it has the inbox's path.
// Every access goes through root, so no link can lead outside.
type folder struct {
	*Inbox
	root    *os.Root
	writers *writerWatch
	claims  claimNames
}

// A visit keeps the sub-folder of one file open for the next, since root would
// open each part of a path at every call. It lasts for a batch.
type visit struct {
	*folder
	dir     *os.Root // nil outside any
	dirName string
}

// enter makes dir the sub-folder of a path within the inbox.
func (v *visit) enter(name string) (err error) {
	if dirName := path.Dir(name); v.dir == nil || dirName != v.dirName {
		v.leave()
		// With the last dot, a fifo that took the folder's place is not opened.
		v.dirName = dirName
		v.dir, err = v.root.OpenRoot(dirName + "/.")
	}
	return err
}

func (v *visit) leave() {
	if v.dir != nil {
		v.dir.Close()
		v.dir = nil
	}
}

// serve runs the inbox as a pipeline: files are noticed, then read and
// appended, then removed once they are durable.
func (in *Inbox) serve(ctx context.Context) error {
	if err := in.makeDir(); err != nil {
		return err
	}
	root, err := os.OpenRoot(in.settings.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	f := &folder{Inbox: in, root: root, claims: newClaimNames()}
	if f.writers, err = newWriterWatch(f.movedIn); err != nil {
		in.log.Warn(cannotWatch, "error", err)
	}

	group, ctx := errgroup.WithContext(ctx)
	appended := make(chan *inboxBatch, batchesInFlight)
	group.Go(func() error { return f.watch(ctx) })
	group.Go(func() error { return f.writers.run(ctx) })
	group.Go(func() error {
		defer close(appended)
		return f.appendFiles(ctx, appended)
	})
	for range removers {
		group.Go(func() error {
			f.removeFiles(ctx, appended)
			return nil
		})
	}
	return group.Wait()
}

// fail logs a fault, and shows it in the report for as long as it recurs.
func (in *Inbox) fail(message string, err error) {
	in.log.Error(message, "dir", in.settings.Dir, "error", err)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.fault, in.faultAt = err, time.Now()
}

// Report returns the inbox's state.
func (in *Inbox) Report() report.Inbox {
	r := report.Inbox{Dir: in.settings.Dir, Waiting: in.waiting.len(), Taken: in.taken.Load(), SetAside: in.setAside.Load()}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fault != nil && time.Since(in.faultAt) < inboxRetry+max(inboxRetry, in.settings.Rescan) {
		r.Error = in.fault.Error()
	}
	return r
}
