package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Allocate gives a file blocks for its first size bytes, making it if need
// be. A size of 0 means all of an existing file.
func Allocate(path string, size int64) error {
	flags := os.O_WRONLY
	if size > 0 {
		flags |= os.O_CREATE
	}
	f, err := os.OpenFile(path, flags, 0o640)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return err
	}
	if size = max(size, st.Size); st.Blocks*512 >= size {
		return nil
	}
	return unix.Fallocate(int(f.Fd()), 0, 0, size)
}

// Uncache drops a file from the page cache. After a failed sync the cache
// holds pages that look written and are not.
func Uncache(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }
