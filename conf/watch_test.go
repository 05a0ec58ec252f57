package conf

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/need"
)

// A watched is a folder whose settings are reloaded as a node does it.
type watched struct {
	dir                  string
	inForce              atomic.Pointer[Settings]
	calls, bad, warnings atomic.Int32
}

func (w *watched) Write(line []byte) (int, error) {
	w.warnings.Add(1)
	return len(line), nil
}

func watch(t *testing.T, files ...string) *watched {
	t.Parallel()
	w := &watched{dir: folder(t, files...)}
	w.inForce.Store(mustLoad(t, w.dir))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		Watch(ctx, hclog.New(&hclog.LoggerOptions{Output: w}), w.inForce.Load, func() {
			w.calls.Add(1)
			if s, err := Load(Nbspd, w.dir, nil); err == nil {
				w.inForce.Store(s)
			} else {
				w.bad.Add(1)
			}
		})
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return w
}

func (w *watched) path(name string) string { return filepath.Join(w.dir, name) }

func (w *watched) waitPort(t *testing.T, port int) {
	t.Helper()
	need.Eventually(t, "the new port", func() bool { return w.inForce.Load().Server.Port == port })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWatchSeesEachWayOfSaving(t *testing.T) {
	w := watch(t, mainFile, "serverport = 1")
	write(t, w.path(mainFile), "serverport = 22")
	w.waitPort(t, 22)
	for port, text := range []string{"serverport = 0", "serverport = 1 "} {
		must(t, os.Rename(write(t, w.path("new"), text), w.path(mainFile)))
		w.waitPort(t, port)
	}
	write(t, w.path("site/nbspd.conf"), "serverport = 4")
	w.waitPort(t, 4)
	write(t, w.path("rc.d/net/a.rc"), "lappend cond 1")
	need.Eventually(t, "the new rules", func() bool { return len(w.inForce.Load().Netfilter.Files) == 1 })
	same(t, "reloads", w.calls.Load(), 5)
}

func TestWatchHoldsBackWhileAFileIsEmptyOrGone(t *testing.T) {
	w := watch(t, mainFile, "serverport = 1", rulesFile, "[all]")
	for i, damage := range []func(){
		func() { write(t, w.path(rulesFile), "") },
		func() { must(t, os.Remove(w.path(rulesFile))) },
		func() { write(t, w.path(mainFile), "serverport = 22") },
	} {
		damage()
		need.Eventually(t, "a warning", func() bool { return int(w.warnings.Load()) > i })
	}
	same(t, "reloads", w.calls.Load(), 0)

	w.inForce.Store(mustLoad(t, w.dir)) // a reload by hand
	write(t, w.path(mainFile), "serverport = 333")
	w.waitPort(t, 333)
}

func TestWatchWaitsForAWriterThatPauses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells when a file is closed")
	}
	w := watch(t, mainFile, "serverport = 1")
	write(t, w.path(mainFile), "serverport = 22")
	w.waitPort(t, 22) // by now the watch is in place

	file, err := os.Create(w.path(mainFile))
	must(t, err)
	_, err = file.WriteString("serverport = 3")
	must(t, err)
	need.Eventually(t, "a line in the log", func() bool { return w.warnings.Load() == 1 })
	_, err = file.WriteString("33\n")
	must(t, errors.Join(err, file.Close()))
	w.waitPort(t, 333)
	same(t, "reloads", w.calls.Load(), 2)
}

func TestWatchReportsABadFileOnceAndItsRepair(t *testing.T) {
	w := watch(t, mainFile, "serverport = 1")
	good := w.path("good")
	must(t, os.Rename(w.path(mainFile), good))
	write(t, w.path(mainFile), "serverport = x")
	need.Eventually(t, "a refusal", func() bool { return w.bad.Load() == 1 })
	if !w.inForce.Load().Stale() {
		t.Error("the settings in force are not stale")
	}
	// The very file that is in force comes back, which must clear the refusal.
	must(t, os.Rename(good, w.path(mainFile)))
	need.Eventually(t, "the repair", func() bool { return w.calls.Load() == 2 })
	same(t, "refusals", w.bad.Load(), 1)
}
