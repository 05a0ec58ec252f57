//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// insideVariable marks the copy of the program that has a network of its own.
const insideVariable = "NBSP_BENCH_INSIDE"

// loopback has Linux's usual congestion control, whatever the host has chosen.
// BBR's pacing halves even the bare loop's speed here.
const loopback = `link set lo up multicast on
route add 224.0.0.0/4 dev lo src 127.0.0.1
route change table local local 127.0.0.1 dev lo congctl cubic
route change table local local 127.0.0.0/8 dev lo congctl cubic
`

// isolated runs this program again in a new network namespace, where it calls
// job. The peers' fixed ports and the multicast then reach nothing outside.
func isolated(ctx context.Context, job func() error) error {
	if os.Getenv(insideVariable) != "" {
		ip := exec.Command("ip", "-batch", "-")
		ip.Stdin = strings.NewReader(loopback)
		if out, err := ip.CombinedOutput(); err != nil {
			return fmt.Errorf("set up loopback with ip from iproute2: %w\n%s", err, out)
		}
		return job()
	}
	// The namespace has no way to the module proxy.
	if out, err := natsServerPath().CombinedOutput(); err != nil {
		return fmt.Errorf("build nats-server: %w\n%s", err, out)
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	err := cmd.Run()
	if errors.Is(err, syscall.EPERM) {
		return errors.New("a network namespace needs root; use sudo, or unshare -r")
	}
	return err
}
