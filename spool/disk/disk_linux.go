package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Allocate gives a sparse file all of its blocks.
func Allocate(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return err
	}
	if st.Blocks*512 >= st.Size {
		return nil
	}
	return unix.Fallocate(int(f.Fd()), 0, 0, st.Size)
}

// Uncache drops a file from the page cache. After a failed sync the cache
// holds pages that look written and are not.
func Uncache(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }

// Reserve asks for the blocks that a write is about to fill, and leaves the
// file's size alone. It is a hint: the write tells whether there is room.
func Reserve(fd int, off, size int64) { _ = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, off, size) }
