package source

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"
)

// A writerWatch knows what fsnotify does not tell: which files came by a
// rename, and which are open for writing.
//
// A read lease answers the second exactly, but takes the file's owner or
// CAP_LEASE. Without that capability the watch also follows opens and closes.
type writerWatch struct {
	inotify *os.File // nil if the system gave none
	mask    uint32
	movedIn func(name string)

	mu   sync.Mutex
	dirs map[int32]string
	open map[string]*openFile
	// moving is the open file that left its name in the last event, under cookie.
	moving *openFile
	cookie uint32
}

type openFile struct {
	opens   int
	created bool // and not closed since; a hard link looks the same, until it is next opened and closed
	written bool
}

// newWriterWatch returns a watch that is usable, with leases alone, even with an error.
func newWriterWatch(movedIn func(name string)) (*writerWatch, error) {
	w := &writerWatch{mask: unix.IN_MOVED_TO, movedIn: movedIn, dirs: map[int32]string{}, open: map[string]*openFile{}}
	if !mayLeaseAnyFile() {
		w.mask |= unix.IN_CREATE | unix.IN_OPEN | unix.IN_MODIFY | unix.IN_CLOSE | unix.IN_MOVED_FROM | unix.IN_DELETE
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err == nil {
		w.inotify = os.NewFile(uintptr(fd), "inotify")
	}
	return w, err
}

func mayLeaseAnyFile() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_LEASE) != 0
}

// add watches the folder at full, whose path within the inbox is name.
func (w *writerWatch) add(full, name string) error {
	if w.inotify == nil {
		return nil
	}
	raw, err := w.inotify.SyscallConn()
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Control fails only once run has ended, when nothing is left to watch for.
	_ = raw.Control(func(fd uintptr) {
		var id int
		if id, err = unix.InotifyAddWatch(int(fd), full, w.mask|unix.IN_ONLYDIR|unix.IN_EXCL_UNLINK); err == nil {
			w.dirs[int32(id)] = name
		}
	})
	return err
}

// writing reports whether anyone has the file open for writing. Where it says
// no by a lease, a writer that comes later waits until the file is closed.
func (w *writerWatch) writing(file *os.File, name string) bool {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		return false
	} else if errors.Is(err, unix.EAGAIN) {
		return !leaseIsMoot(file)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.open[name]
	return f != nil && (f.created || f.written)
}

// leaseIsMoot reports whether the file is on a network file system, which
// refuses a lease whenever the server has not granted it one of its own.
func leaseIsMoot(file *os.File) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil {
		return false
	}
	kind := uint32(stat.Type)
	return kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
}

// run follows events until ctx ends.
func (w *writerWatch) run(ctx context.Context) error {
	if w.inotify == nil {
		return nil
	}
	defer w.inotify.Close()
	defer context.AfterFunc(ctx, func() { w.inotify.Close() })()
	buf := make([]byte, 64<<10)
	for {
		n, err := w.inotify.Read(buf)
		if err != nil {
			return err
		}
		w.mu.Lock()
		for events := buf[:n]; len(events) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
			end := unix.SizeofInotifyEvent + field(3)
			w.handle(int32(field(0)), field(1), field(2), bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
			events = events[end:]
		}
		w.mu.Unlock()
	}
}

func (w *writerWatch) handle(dir int32, mask, cookie uint32, base []byte) {
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		clear(w.open) // a close may have been missed, which would hold its file for ever
		return
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, dir)
		return
	case mask&unix.IN_ISDIR != 0 || len(base) == 0:
		return
	}
	name := path.Join(w.dirs[dir], string(base))
	f := w.open[name]
	switch mask {
	case unix.IN_CREATE:
		w.open[name] = &openFile{created: true}
	case unix.IN_OPEN:
		if f == nil {
			f = new(openFile)
			w.open[name] = f
		}
		f.opens++
	case unix.IN_MODIFY: // which setting the date of a closed file causes too
		if f != nil && f.opens > 0 {
			f.written = true
		}
	case unix.IN_CLOSE_NOWRITE:
		if f != nil {
			if f.opens--; f.opens <= 0 && !f.written {
				delete(w.open, name)
			}
		}
	case unix.IN_CLOSE_WRITE, unix.IN_DELETE:
		delete(w.open, name)
	case unix.IN_MOVED_FROM:
		w.moving, w.cookie = f, cookie
		delete(w.open, name)
	case unix.IN_MOVED_TO:
		delete(w.open, name)
		if w.moving != nil && w.cookie == cookie {
			w.open[name] = w.moving
		}
		w.movedIn(name)
	}
}
