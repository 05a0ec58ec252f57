//go:build !linux

package rig

import (
	"errors"
	"os/exec"
)

// dieWithParent does nothing here: children share our process group, so an
// interrupt from the terminal ends them too.
func dieWithParent(*exec.Cmd) {}

// Usage returns what the running process holds.
func (p *Process) Usage() Usage {
	p.t.Fatalf("measuring a process needs Linux")
	return Usage{}
}

func enter(string) error { return errors.New("network namespaces need Linux") }
