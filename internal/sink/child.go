package sink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/wait"
)

// A child is a running program, with all that it has started in turn.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // set before exited is closed
}

// outputDelay bounds the wait for a dead child's own children to close its output.
const outputDelay = 100 * time.Millisecond

func startChild(log hclog.Logger, words, env []string, stdin io.Reader) (*child, error) {
	out := &output{log: log}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = outputDelay
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w; install the program or correct its path", err)
	}
	c := &child{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		err := cmd.Wait()
		out.endLine()
		if err == nil || errors.Is(err, exec.ErrWaitDelay) {
			return
		}
		c.err = err
		if out.last != "" {
			c.err = fmt.Errorf("%w, after printing %q", err, out.last)
		}
	}()
	return c, nil
}

// kill ends the child's whole process group, and waits for the child.
func (c *child) kill() {
	if !wait.IsClosed(c.exited) {
		// It fails only if the group has just ended by itself.
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
	}
	<-c.exited
}

// output logs what a child prints, a line at a time.
type output struct {
	log  hclog.Logger
	line []byte
	last string
}

const maxOutputLine = 300

func (o *output) Write(b []byte) (int, error) {
	for line := range bytes.Lines(b) {
		o.line = append(o.line, line[:min(len(line), maxOutputLine-len(o.line))]...)
		if line[len(line)-1] == '\n' {
			o.endLine()
		}
	}
	return len(b), nil
}

func (o *output) endLine() {
	if text := strings.TrimSpace(string(o.line)); text != "" {
		o.last = text
		o.log.Info("a consumer's program printed a line", "text", text)
	}
	o.line = o.line[:0]
}
