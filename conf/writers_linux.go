package conf

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writers knows which files have been written to and not yet closed, which
// fsnotify does not tell. Half a file of rules is often valid, and may allow
// more than the whole.
type writers struct {
	fd   int // -1 if inotify is used up, and then no file counts as open
	dirs map[int]string
	open map[string]bool
}

func newWriters() *writers {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return &writers{fd, map[int]string{}, map[string]bool{}}
}

func (w *writers) close() { _ = unix.Close(w.fd) }

func (w *writers) add(dir string) {
	const events = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_MOVE | unix.IN_DELETE | unix.IN_EXCL_UNLINK
	if id, err := unix.InotifyAddWatch(w.fd, dir, events); err == nil {
		w.dirs[id] = dir
	}
}

// unfinished returns the paths of the files that are still being written.
func (w *writers) unfinished() map[string]bool {
	var buffer [4096]byte
	for {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil {
			return w.open
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel returns whole events
			name := bytes.TrimRight(rest[size:][:event.Len], "\x00")
			rest = rest[size:][event.Len:]
			switch path := filepath.Join(w.dirs[int(event.Wd)], string(name)); {
			case event.Mask&unix.IN_Q_OVERFLOW != 0:
				clear(w.open)
			case event.Mask&unix.IN_MODIFY != 0:
				w.open[path] = true
			default:
				delete(w.open, path)
			}
		}
	}
}
