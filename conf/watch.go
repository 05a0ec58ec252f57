package conf

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/hashicorp/go-hclog"
)

// sources are the places where Load looked for a file, and what it saw there.
type sources struct {
	stamps  snapshot
	ruleDir string
}

type snapshot map[string]stamp

// A stamp tells one version of a file from another. A missing file has the zero one.
type stamp struct {
	size, modified int64
	mode           os.FileMode
}

// probe stamps the file at path and reports whether there is one. A dangling
// link, or a folder that cannot be searched, counts as one so that reading it fails.
func (s sources) probe(path string) bool {
	info, err := os.Stat(path)
	if err == nil {
		s.stamps[path] = stamp{info.Size(), info.ModTime().UnixNano(), info.Mode()}
		return true
	}
	s.stamps[path] = stamp{}
	_, err = os.Lstat(path)
	return err == nil || errors.Is(err, os.ErrPermission)
}

func (s sources) anyFile() bool {
	for _, seen := range s.stamps {
		if seen != (stamp{}) {
			return true
		}
	}
	return false
}

func (s sources) listRules() ([]string, error) {
	entries, err := os.ReadDir(s.ruleDir)
	var paths []string
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".rc") && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(s.ruleDir, name))
		}
	}
	return paths, err
}

// look stamps the same places again.
func (s sources) look() snapshot {
	now := sources{stamps: snapshot{}}
	rules, _ := s.listRules() // what cannot be listed has vanished
	for _, path := range slices.AppendSeq(rules, maps.Keys(s.stamps)) {
		now.probe(path)
	}
	return now.stamps
}

// lost returns a file that has been emptied or removed, or that is new and
// still empty.
func (s sources) lost(now snapshot) (string, bool) {
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if now[path].size == 0 && now[path] != s.stamps[path] {
			return path, true
		}
	}
	return "", false
}

// Stale reports whether a file has changed since it was loaded. A reload that
// finds this after reading rules and actions may have read half a file.
func (s *Settings) Stale() bool { return !maps.Equal(s.sources.stamps, s.sources.look()) }

const (
	// settleTime is how long files must stay unchanged to count as saved.
	settleTime = 500 * time.Millisecond
	// rescanTime finds the changes that raise no event: behind a link, on a
	// network file system, or in a folder that was replaced.
	rescanTime = 5 * time.Second
)

// Watch calls onChange whenever the files behind the settings in force have
// changed and settled, once for each such state, until ctx ends.
//
// It holds back while one of them is empty or gone, which is how a file looks
// in the middle of being saved, and which would lift every rule in it. A reload
// by hand confirms such a change, since it replaces the settings in force.
func Watch(ctx context.Context, log hclog.Logger, inForce func() *Settings, onChange func()) {
	if len(inForce().sources.stamps) == 0 {
		<-ctx.Done()
		return
	}
	var events <-chan fsnotify.Event
	var faults <-chan error
	notifier, err := fsnotify.NewWatcher()
	if err != nil {
		log.Warn("cannot watch the configuration; changes are found a few seconds late", "error", err)
	} else {
		defer notifier.Close()
		events, faults = notifier.Events, notifier.Errors
	}

	w := &watcher{log: log, onChange: onChange}
	timer, wait := time.NewTimer(0), time.Duration(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			settings := inForce()
			if notifier != nil {
				settings.sources.subscribe(notifier)
			}
			wait = w.check(settings)
			timer.Reset(wait)
			continue
		case <-events:
		case <-faults: // an overflow is as good a hint as an event
		}
		// Events never put a look off: a log in the same folder raises them for ever.
		if wait == rescanTime {
			wait = settleTime / 10
			timer.Reset(wait)
		}
	}
}

type watcher struct {
	log      hclog.Logger
	onChange func()
	pending  snapshot  // at the last look
	handled  snapshot  // at the last call or warning
	against  *Settings // what was in force then
}

// check looks at the files and returns when to look again.
func (w *watcher) check(inForce *Settings) time.Duration {
	now, before := inForce.sources.look(), w.pending
	w.pending = now
	// After a refusal even a return to the files in force is news.
	known := inForce.sources.stamps
	if w.against == inForce {
		known = w.handled
	}
	switch {
	case maps.Equal(now, known):
		return rescanTime
	case !maps.Equal(now, before):
		return settleTime
	}
	w.handled, w.against = now, inForce
	if path, lost := inForce.sources.lost(now); lost {
		w.log.Warn("a configuration file is empty or gone; nothing is applied until it is back, or until nbspctl reload", "file", path)
	} else {
		w.onChange()
	}
	return rescanTime
}

// subscribe watches folders, since a watch on a file ends when an editor
// replaces it. One that is missing is tried again after the next event.
func (s sources) subscribe(notifier *fsnotify.Watcher) {
	dirs := map[string]bool{s.ruleDir: true, filepath.Dir(s.ruleDir): true}
	for path := range s.stamps {
		dirs[filepath.Dir(path)] = true
	}
	for dir := range dirs {
		_ = notifier.Add(dir)
	}
}
