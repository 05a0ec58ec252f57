package e2e

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/nbspd/internal/rig"
)

// openTerminal returns a new pseudo-terminal, and a function that gives all that it has shown.
func openTerminal(t *testing.T) (terminal *os.File, shown func() []byte) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	rig.Must(t, err)
	screen := os.NewFile(uintptr(fd), "screen")
	t.Cleanup(func() { _ = screen.Close() })
	rig.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	rig.Must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Must(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	var text []byte
	return terminal, func() []byte {
		rig.Must(t, screen.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		more := make([]byte, 4096)
		n, _ := screen.Read(more)
		text = append(text, more[:n]...)
		return text
	}
}

func TestALongInsertShowsProgressOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_files=0")
	terminal, shown := openTerminal(t)
	_, sendWatched := pipeInsert(t, master, terminal, "--quiet")
	logged, sendLogged := pipeInsert(t, master, nil, "--quiet")
	twice := regexp.MustCompile(`(\r\x1b\[K[\d,]+ products, [\d.]+ k?B){2}`)
	rig.Eventually(t, "the progress to be redrawn", func() bool {
		sendLogged(2)
		sendWatched(2)
		return twice.Match(shown())
	})
	if log := logged.Log(); log != "" {
		t.Errorf("a file was sent %q", log)
	}
}
