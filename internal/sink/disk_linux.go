package sink

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	storage "example.com/nbspd/spool/disk"
)

// A draft is a file that has no name until it is whole, so that a crash leaves
// nothing behind. It is a bare descriptor, as os.File takes more system calls.
type draft struct{ fd int }

// newDraft writes a file that can be linked beside path.
func newDraft(path string, data content, mode fs.FileMode) (*draft, error) {
	fd, err := unix.Open(filepath.Dir(path), unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, uint32(mode.Perm()))
	if err != nil {
		return nil, createError(path, err)
	}
	d := &draft{fd}
	if data.Size() >= storage.LargeWrite {
		storage.Reserve(fd, 0, int64(data.Size()))
	}
	if _, err := data.WriteTo(d); err != nil {
		d.close()
		return nil, createError(path, err)
	}
	return d, nil
}

func (d *draft) Write(data []byte) (written int, _ error) {
	for written < len(data) {
		n, err := unix.Write(d.fd, data[written:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return written, err
		}
		written += max(n, 0)
	}
	return written, nil
}

func (d *draft) link(path string) error {
	err := unix.Linkat(d.fd, "", unix.AT_FDCWD, path, unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.ENOENT) { // before Linux 6.10 that form is only for root
		err = unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(d.fd), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	}
	return createError(path, err)
}

func (d *draft) close() { unix.Close(d.fd) }

func createError(path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "create", Path: path, Err: err}
}

// syncFile leaves the work to syncFileSystem, which serves thousands of files at once.
func syncFile(*os.File) error { return nil }

func syncFileSystem(dir *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
