//go:build !linux

package source

import (
	"fmt"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"example.com/nbspd/conf"
)

func setReceiveBuffer(fd, wanted int) int {
	// The BSDs refuse a size over their limit, where Linux trims it.
	for wanted > 0 && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, wanted) != nil {
		wanted /= 2
	}
	return wanted
}

func bufferRemedy(wanted int) string {
	return fmt.Sprintf("run 'sysctl kern.ipc.maxsockbuf=%d', add that setting to /etc/sysctl.conf, and restart", 2*wanted)
}

// readDrops has no count to read here, so the kernel's drops show as lost frames.
func readDrops(uintptr, *uint32) {}

// checkHost has nothing to check here: the settings that it knows are Linux's.
func checkHost(hclog.Logger, conf.Broadcast) {}
