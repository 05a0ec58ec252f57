package daemon

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// askForShortSlices has the threads run soon after they wake, for the same share
// of the processors as before. It is a hint, which Linux heeds from 6.12 on.
func askForShortSlices() {
	const shortest = 100 * time.Microsecond
	threads, _ := os.ReadDir("/proc/self/task") // later ones inherit it
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(id, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
			attr.Runtime = uint64(shortest)
			_ = unix.SchedSetAttr(id, attr, 0)
		}
	}
}
