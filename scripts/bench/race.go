//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"example.com/nbspd/internal/rig"
)

// A race is one job that several systems do. The first entrant is the one
// that the others are compared with.
type race struct {
	name     string
	load     loader
	entrants []entrant
}

// An entrant does the job once, on daemons of its own, and fails t unless all arrived.
type entrant struct {
	name string
	run  trial
}

type trial func(t rig.T, w workload) []figure

// A figure is one measurement.
type figure struct {
	metric
	value float64
}

type metric struct {
	Unit      string `json:"unit"`
	LowerWins bool   `json:"lower_wins,omitempty"`
}

func cost(unit string, value float64) figure { return figure{metric{unit, true}, value} }

func millis(what string, d time.Duration) figure { return cost("ms "+what, d.Seconds()*1e3) }

func megabytes(what string, bytes uint64) figure { return cost("MB "+what, float64(bytes)/1e6) }

// hold runs the entrants in turn, starting each round with another.
func (b *bench) hold(ctx context.Context, r race) outcome {
	o := outcome{Race: r.name}
	if err := rig.Run(ctx, os.Stderr, func(t rig.T) {
		w, dir := r.load(t), rig.TempDir(t)
		b.staged = staging{dir: dir, once: sync.OnceValue(func() []string { return w.stage(t, dir) })}
		b.rounds(ctx, r, w, &o)
	}); err != nil {
		o.Failures = append(o.Failures, err.Error())
	}
	return o
}

func (b *bench) rounds(ctx context.Context, r race, w workload, o *outcome) {
	entrants := slices.DeleteFunc(slices.Clone(r.entrants), func(e entrant) bool { return e.run == nil || !b.systems.MatchString(e.name) })
	for round := range b.runs {
		for i := range entrants {
			e := entrants[(round+i)%len(entrants)]
			// Nobody pays for the garbage or the dirty pages of the one before.
			debug.FreeOSMemory()
			syscall.Sync()
			var figures []figure
			if err := rig.Run(ctx, os.Stderr, func(t rig.T) { figures = e.run(t, w) }); err != nil {
				o.Failures = append(o.Failures, fmt.Sprintf("%s: %v", e.name, err))
			} else {
				o.record(e.name, figures)
			}
		}
	}
}

// timedWrite is timed for a job that writes that many copies of w. A virtual
// machine may have handed its free memory back, and the first touch of a page
// then costs ten times what any system does with it. So the bench touches more
// than enough first, until a pass is no quicker than the one before.
func timedWrite(t rig.T, w workload, copies int, job func()) time.Duration {
	syscall.Sync()
	size := copies*(w.bytes()+len(w)*os.Getpagesize())*5/4 + 512<<20
	for before, took := time.Hour, time.Minute; took < before*3/4; {
		before, took = took, timed(func() { touch(t, size) })
	}
	return timed(job)
}

// touch uses and frees that much memory. The page cache takes both single pages
// and large runs of them, which come from different free lists.
func touch(t rig.T, size int) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	rig.Must(t, err)
	_ = unix.Madvise(memory[:size/4*3], unix.MADV_HUGEPAGE) // a kernel may have none
	rig.Must(t, cmp.Or(unix.Madvise(memory, unix.MADV_POPULATE_WRITE), unix.Munmap(memory)))
}

func timed(job func()) time.Duration {
	start := time.Now()
	job()
	return time.Since(start)
}

// patience is longer than the slowest peer needs for any job.
const patience = 3 * time.Minute

// await polls seldom enough to take little from what it waits for.
func await(t rig.T, what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(min(max(time.Since(start)/50, time.Millisecond), 50*time.Millisecond)) {
		if time.Since(start) > patience || t.Context().Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A usage is what a process and its children have used and hold.
type usage struct {
	cpu             time.Duration
	peak, anonymous uint64
}

func usageOf(t rig.T, pid int) (u usage) {
	all, err := procfs.AllProcs()
	rig.Must(t, err)
	for _, p := range all {
		// Other processes may end meanwhile.
		if stat, err := p.Stat(); err == nil && (p.PID == pid || stat.PPID == pid) {
			status, _ := p.NewStatus()
			u.cpu += time.Duration(stat.CPUTime() * float64(time.Second))
			u.peak, u.anonymous = u.peak+status.VmHWM, u.anonymous+status.RssAnon
		}
	}
	return u
}

// settle waits until a server has finished the work that it does after an ingest.
func settle(t rig.T, pid int) {
	syscall.Sync()
	await(t, "the server to go quiet", func() bool {
		before := usageOf(t, pid).cpu
		time.Sleep(200 * time.Millisecond)
		return usageOf(t, pid).cpu-before <= 10*time.Millisecond
	})
}
