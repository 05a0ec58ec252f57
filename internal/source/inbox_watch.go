package source

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	cannotWatch = "cannot watch the inbox, so files wait for a rescan; on Linux, raise fs.inotify.max_user_watches and max_user_instances"
	// eventBuffer lets a burst of events be passed on without a goroutine switch for each.
	eventBuffer = 256
)

// uploadSuffixes end the names that tools give to a file until it is complete.
var uploadSuffixes = []string{".tmp", ".part", ".partial", ".filepart", ".crdownload"}

// ignoredName reports whether a name is hidden, or is that of an unfinished upload.
func ignoredName(name string) bool {
	extension := path.Ext(name)
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") ||
		slices.ContainsFunc(uploadSuffixes, func(s string) bool { return strings.EqualFold(s, extension) })
}

// A scanner puts the folder's files on the waitlist. Events make it prompt, but
// are only hints: they can overflow, and some file systems have none.
type scanner struct {
	*folder
	events *fsnotify.Watcher // nil if the system gives none
}

// watch notices files until ctx ends or the folder is replaced.
func (f *folder) watch(ctx context.Context) error {
	s := scanner{folder: f}
	var events <-chan fsnotify.Event
	var overflows <-chan error
	if watcher, err := fsnotify.NewBufferedWatcher(eventBuffer); err != nil {
		f.log.Warn(cannotWatch, "error", err)
	} else {
		defer watcher.Close()
		s.events, events, overflows = watcher, watcher.Events, watcher.Errors
	}
	top := filepath.Clean(f.settings.Dir)
	rescan := time.NewTimer(0)
	defer rescan.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-overflows:
			f.log.Debug("file events were missed, so the inbox is searched", "cause", err)
			rescan.Reset(0)
		case event := <-events:
			if event.Name == top {
				rescan.Reset(0)
			} else if event.Has(fsnotify.Create|fsnotify.Write) && !ignoredName(filepath.Base(event.Name)) {
				s.changed(ctx, event)
			}
		case <-rescan.C:
			if !f.inPlace() {
				return errInboxReplaced
			}
			s.scan(ctx, ".")
			rescan.Reset(f.settings.Rescan)
		}
	}
}

// inPlace reports whether the inbox's path still leads to this folder.
func (f *folder) inPlace() bool {
	open, err := f.root.Stat(".")
	if err != nil {
		return false
	}
	named, err := os.Stat(f.settings.Dir)
	return err == nil && os.SameFile(open, named)
}

func (s scanner) changed(ctx context.Context, event fsnotify.Event) {
	name, err := filepath.Rel(s.settings.Dir, event.Name)
	if err != nil {
		return
	}
	if event.Has(fsnotify.Create) {
		if info, err := s.root.Lstat(name); err == nil && info.IsDir() {
			s.scan(ctx, name)
			return
		}
	}
	s.waiting.notice(name, time.Now(), false)
}

// movedIn is told of each name that appears by a rename.
func (f *folder) movedIn(name string) {
	if !ignoredName(path.Base(name)) {
		f.waiting.notice(name, time.Now(), true)
	}
}

// scan lists the files under dir, so that the oldest is taken first.
func (s scanner) scan(ctx context.Context, dir string) {
	type found struct {
		name     string
		modified time.Time
	}
	var files []found
	now := time.Now()
	// The walk reports its faults as it meets them, and fails only if ctx ends.
	_ = fs.WalkDir(s.root.FS(), dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			s.fail("cannot list a folder of the inbox; let the daemon's user read it", err)
		case name != "." && ignoredName(entry.Name()) && !s.claims.leftOver(entry.Name()):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			s.watchDir(name) // before it is listed, so that nothing falls between
		case !s.waiting.has(name):
			file := found{name, now}
			if info, err := entry.Info(); err == nil && info.ModTime().Before(now) {
				file.modified = info.ModTime()
			}
			files = append(files, file)
		}
		return ctx.Err()
	})
	slices.SortStableFunc(files, func(a, b found) int { return a.modified.Compare(b.modified) })
	for _, file := range files {
		s.waiting.notice(file.name, file.modified, false)
	}
}

func (s scanner) watchDir(name string) {
	full := filepath.Join(s.settings.Dir, name)
	err := s.writers.add(full, name)
	if s.events != nil {
		err = errors.Join(err, s.events.Add(full))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn(cannotWatch, "dir", full, "error", err)
	}
}
