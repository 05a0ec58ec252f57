// Package rig runs real nbspd nodes for the end-to-end tests, the demo and the
// benchmark. It starts and kills daemons, breaks the links between them, and
// checks what arrived against what was sent.
//
//	master := rig.Master(t, "feature(spooltype)=2")
//	link := rig.NewProxy(t, master.Address())
//	slave := rig.Slave(t, link.Address(), rig.Eager...)
//	master.Ctl("insert", file)
//	slave.WaitFiles(1)
//
// Whatever a function starts or creates is gone when its T ends.
package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"example.com/nbspd/internal/need"
)

// T is the part of testing.TB that the rig uses. A program gets one from Run.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
}

// Run gives a program what a test has. It calls job, then cleans up, and
// returns the failures. Ending ctx fails the job at its next wait.
func Run(ctx context.Context, log io.Writer, job func(T)) error {
	ctx, cancel := context.WithCancel(ctx)
	s := &session{ctx: ctx, log: log}
	isolate(func() { job(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		isolate(cleanup)
	}
	return errors.Join(s.failures...)
}

// isolate calls f on a goroutine of its own, which Fatalf may end.
func isolate(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

type session struct {
	ctx context.Context
	log io.Writer

	mu       sync.Mutex
	cleanups []func()
	failures []error
}

func (s *session) Helper()                  {}
func (s *session) Context() context.Context { return s.ctx }

func (s *session) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *session) Logf(format string, args ...any) { fmt.Fprintf(s.log, format+"\n", args...) }

func (s *session) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Errorf(format, args...))
}

func (s *session) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *session) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.failures) > 0
}

// Must fails t at once if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually is need.Eventually for a T, whose context may end first.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	ctx := t.Context()
	if !need.Within(need.Patience, func() bool { return ctx.Err() != nil || done() }) {
		t.Fatalf("waited %v for %s", need.Patience, what)
	}
	if ctx.Err() != nil {
		t.Fatalf("interrupted while waiting for %s", what)
	}
}

// TempDir returns a new folder. Unlike testing's, its path is short enough
// for the Unix socket in a statedir.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rig")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}

// FreePort returns a TCP port of 127.0.0.1 that was unused a moment ago, for
// an address that must be known before its listener starts.
func FreePort(t T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// FreeUDPPort is FreePort for UDP.
func FreeUDPPort(t T) string {
	t.Helper()
	c, err := net.ListenPacket("udp", "127.0.0.1:0")
	Must(t, err)
	defer c.Close()
	return strconv.Itoa(c.LocalAddr().(*net.UDPAddr).Port)
}
