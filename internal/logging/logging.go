// Package logging makes the daemons' logger, which holds back repeats so that
// one fault cannot bury the others.
package logging

import (
	"io"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Each message is written burst times in a period; the rest are counted.
const (
	burst  = 20
	period = time.Minute
)

// A Logger is an hclog.Logger that limits how often one message is written.
// Messages must be constants, with all that varies in the arguments.
type Logger struct {
	hclog.Logger
	limiter *limiter
}

// New returns a logger that writes to w with UTC times.
func New(name string, w io.Writer) Logger {
	out := hclog.New(&hclog.LoggerOptions{
		Name:   name,
		Output: w,
		TimeFn: func() time.Time { return time.Now().UTC() },
	})
	return Logger{out, &limiter{out: out, windows: map[message]*window{}}}
}

// Flush writes the counts of the messages that are being held back.
func (l Logger) Flush() { l.limiter.flush() }

// Log writes a message unless it has been written too often.
func (l Logger) Log(level hclog.Level, msg string, args ...any) {
	if level >= l.GetLevel() && l.limiter.allow(message{level, msg}) {
		l.Logger.Log(level, msg, args...)
	}
}

// Info logs at the level of that name.
func (l Logger) Info(msg string, args ...any) { l.Log(hclog.Info, msg, args...) }

// Warn logs at the level of that name.
func (l Logger) Warn(msg string, args ...any) { l.Log(hclog.Warn, msg, args...) }

// Error logs at the level of that name.
func (l Logger) Error(msg string, args ...any) { l.Log(hclog.Error, msg, args...) }

// With returns a logger that adds args to each line and shares l's limits.
func (l Logger) With(args ...any) hclog.Logger { return Logger{l.Logger.With(args...), l.limiter} }

// Named returns a logger for one part of the node that shares l's limits.
func (l Logger) Named(name string) hclog.Logger { return Logger{l.Logger.Named(name), l.limiter} }

type message struct {
	level hclog.Level
	text  string
}

type window struct {
	count int
	end   *time.Timer
}

type limiter struct {
	out     hclog.Logger
	mu      sync.Mutex
	windows map[message]*window
}

func (l *limiter) allow(m message) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.windows[m]
	if w == nil {
		w = &window{end: time.AfterFunc(period, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.summarise(m)
		})}
		l.windows[m] = w
	}
	w.count++
	return w.count <= burst
}

func (l *limiter) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for m := range l.windows {
		l.summarise(m)
	}
}

func (l *limiter) summarise(m message) {
	w := l.windows[m]
	if w == nil {
		return
	}
	w.end.Stop()
	delete(l.windows, m)
	if w.count > burst {
		l.out.Log(m.level, m.text, "repeats_not_shown", w.count-burst)
	}
}
