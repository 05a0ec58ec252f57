package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// Usage returns what the running process holds.
func (p *Process) Usage() Usage {
	p.t.Helper()
	dir := fmt.Sprintf("/proc/%d/", p.PID())
	status, err := os.ReadFile(dir + "status")
	Must(p.t, err)
	bytes := func(field string) (n int64) {
		_, rest, _ := strings.Cut(string(status), field)
		_, err := fmt.Sscan(rest, &n)
		Must(p.t, err)
		return n << 10
	}
	files, err := os.ReadDir(dir + "fd")
	Must(p.t, err)
	stat, err := os.ReadFile(dir + "stat")
	Must(p.t, err)
	const tick, atUserTime = 10 * time.Millisecond, 11
	_, afterName, _ := strings.Cut(string(stat), ") ")
	var user, system int64
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[atUserTime:], " "), &user, &system)
	Must(p.t, err)
	return Usage{Resident: bytes("VmRSS:"), PeakResident: bytes("VmHWM:"), Descriptors: len(files), CPU: time.Duration(user+system) * tick}
}

// enter moves the calling goroutine into a network namespace for good: its
// thread stays locked, so it ends with the goroutine.
func enter(namespace string) error {
	f, err := os.Open("/run/netns/" + namespace)
	if err != nil {
		return err
	}
	defer f.Close()
	runtime.LockOSThread()
	return unix.Setns(int(f.Fd()), unix.CLONE_NEWNET)
}
