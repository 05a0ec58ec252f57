package rig

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"example.com/nbspd/internal/need"
)

// stopLimit is how long a process may outlive SIGTERM before it counts as hung.
const stopLimit = 20 * time.Second

// A Process is a running child, which dies with this process at the latest.
type Process struct {
	t    T
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs cmd in the background until t ends. Output that cmd does not
// send elsewhere is kept for Log, and shown if t fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	log := filepath.Join(TempDir(t), "log")
	p := startLogged(t, cmd, log)
	t.Cleanup(func() {
		p.terminate()
		showOnFailure(t, filepath.Base(cmd.Path), log)
	})
	return p
}

// startLogged appends output to a file: a pipe would block a child that nobody
// reads, and would hold up Wait while a grandchild lives.
func startLogged(t T, cmd *exec.Cmd, log string) *Process {
	t.Helper()
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(t, err)
	defer out.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = out
	}
	done, err := launch(cmd)
	Must(t, err)
	return &Process{t: t, cmd: cmd, log: log, done: done}
}

// launch starts cmd and returns a channel that closes when it has ended.
func launch(cmd *exec.Cmd) (chan struct{}, error) {
	dieWithParent(cmd)
	cmd.WaitDelay = time.Second
	started, done := make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		// The kernel takes the starting thread for the parent, so it must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState holds the result
		}
	}()
	return done, <-started
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns the output so far.
func (p *Process) Log() string { return readLog(p.log) }

// WaitLog waits until the output holds text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, "this in the log: "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		Must(p.t, err)
	}
}

// Pause freezes the process with SIGSTOP.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill ends the process with SIGKILL and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Wait waits for the process to end by itself, and returns its exit status and CPU time.
func (p *Process) Wait() *os.ProcessState {
	p.t.Helper()
	Eventually(p.t, filepath.Base(p.cmd.Path)+" to end", func() bool { return !p.Running() })
	return p.cmd.ProcessState
}

// Stop sends SIGTERM, requires a clean exit, and returns how long that took.
func (p *Process) Stop() time.Duration {
	p.t.Helper()
	began := time.Now()
	p.terminate()
	if !p.cmd.ProcessState.Success() {
		p.t.Errorf("%s after SIGTERM: %v", filepath.Base(p.cmd.Path), p.cmd.ProcessState)
	}
	return time.Since(began)
}

func (p *Process) terminate() {
	p.Signal(syscall.SIGTERM)
	p.Resume()
	if p.endsWithin(stopLimit) {
		return
	}
	p.t.Errorf("%s ignored SIGTERM for %v", filepath.Base(p.cmd.Path), stopLimit)
	p.Signal(syscall.SIGABRT) // a Go program logs where it hangs
	if !p.endsWithin(time.Second) {
		p.Kill()
	}
}

func (p *Process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(limit):
		return false
	}
}

func readLog(path string) string {
	text, _ := os.ReadFile(path) // absent until the first start
	return string(text)
}

func showOnFailure(t T, name, log string) {
	const most = 8 << 10
	if text := readLog(log); t.Failed() && text != "" {
		t.Logf("the end of the log of %s:\n%s", name, text[max(0, len(text)-most):])
	}
}

// A Result is what a command printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Exec runs cmd to its end. Only a command that cannot start, or that outlasts
// need.Patience, fails t.
func Exec(t T, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	done, err := launch(cmd)
	Must(t, err)
	// Not t's context, which has ended by the time that cleanups run commands.
	ctx, cancel := context.WithTimeout(context.Background(), need.Patience)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	<-done
	if !stop() {
		t.Fatalf("%v did not end within %v\n%s%s", cmd, need.Patience, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Output runs cmd, requires success, and returns its standard output.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	r := Exec(t, cmd)
	if r.Code != 0 {
		t.Fatalf("%v: exit status %d\n%s%s", cmd, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Command prepares one of the project's programs, for Start, Exec or Output.
func Command(t T, program string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Program(t, program), args...)
}

// WithInput returns cmd with r as its standard input.
func WithInput(cmd *exec.Cmd, r io.Reader) *exec.Cmd {
	cmd.Stdin = r
	return cmd
}

// Usage is the memory, in bytes, and the open files of a process.
type Usage struct {
	Resident, PeakResident int64
	Descriptors            int
	// CPU is the time that it has run, which a busy machine hardly changes.
	CPU time.Duration
}
