package conf

import (
	"context"
	"maps"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/hashicorp/go-hclog"
)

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

	w := &watcher{log: log, onChange: onChange, notifier: notifier, writers: newWriters()}
	defer w.writers.close()
	timer, wait := time.NewTimer(0), time.Duration(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			wait = w.check(inForce())
			timer.Reset(wait)
			continue
		case <-events:
		case err := <-faults:
			log.Debug("events of the configuration were lost; looking at its files", "error", err)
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
	notifier *fsnotify.Watcher // may be nil
	writers  *writers
	pending  snapshot  // at the last look
	handled  snapshot  // at the last call or warning
	against  *Settings // what was in force then
	awaited  string    // the file whose writer was last named in the log
}

// check looks at the files and returns when to look again.
func (w *watcher) check(inForce *Settings) time.Duration {
	w.subscribe(inForce.sources)
	now, before, unfinished := inForce.sources.look(), w.pending, w.writers.unfinished()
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
	for path := range now {
		if unfinished[filepath.Clean(path)] && now[path] != known[path] {
			if w.awaited != path {
				w.awaited = path
				w.log.Info("a configuration file is still being written; waiting until it is closed", "file", path)
			}
			return settleTime
		}
	}
	w.handled, w.against, w.awaited = now, inForce, ""
	if path, lost := inForce.sources.lost(now); lost {
		w.log.Warn("a configuration file is empty or gone; nothing is applied until it is back, or until nbspctl reload", "file", path)
	} else {
		w.onChange()
	}
	return rescanTime
}

// subscribe watches folders, since a watch on a file ends when an editor
// replaces it. One that is missing is tried again after the next event.
func (w *watcher) subscribe(s sources) {
	dirs := map[string]bool{s.ruleDir: true, filepath.Dir(s.ruleDir): true}
	for path := range s.stamps {
		dirs[filepath.Dir(path)] = true
	}
	for dir := range dirs {
		w.writers.add(dir)
		if w.notifier != nil {
			_ = w.notifier.Add(dir)
		}
	}
}
