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

// isolated runs this program again in a new network namespace, where it calls
// job. The peers' fixed ports and the multicast then reach nothing outside.
func isolated(ctx context.Context, job func() error) error {
	if os.Getenv(insideVariable) != "" {
		ip := exec.Command("ip", "-batch", "-")
		ip.Stdin = strings.NewReader("link set lo up multicast on\nroute add 224.0.0.0/4 dev lo src 127.0.0.1\n")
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
