package sink

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const ioctlUnread = unix.TIOCINQ

// narrowPipe leaves a pipe one page, so that it polls as writable only when empty.
func narrowPipe(w *os.File) error {
	_, err := unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, os.Getpagesize())
	return err
}

// awaitEmpty waits at most limit for a narrowed pipe to be read.
func awaitEmpty(w *os.File, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	// An interrupted wait is only a short one.
	_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(w.Fd()), Events: unix.POLLOUT}}, &timeout, nil)
}
