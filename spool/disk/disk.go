// Package disk is the spool's narrow view of the file system, where tests
// put power losses, short writes and failing syncs.
package disk

import (
	"io"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// A File is a segment that is being written.
type File interface {
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
}

// An FS makes the files of the log and tells how much room they have.
type FS interface {
	Create(path string) (File, error)
	Measure(dir string) (Space, error)
}

// OS is the real file system.
type OS struct{}

// Create makes a file that did not exist.
func (OS) Create(path string) (File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return nil, err
	}
	return &growing{File: f}, nil
}

// Measure calls the function of that name.
func (OS) Measure(dir string) (Space, error) { return Measure(dir) }

// Space is the room in a file system, in bytes and in files.
type Space struct {
	Total, Free int64
	// Inodes is 0 where the number of files has no limit.
	Inodes, FreeInodes int64
}

// Measure returns the room in the file system that holds dir.
func Measure(dir string) (Space, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := wide(st.Bsize)
	return Space{
		Total: wide(st.Blocks) * block, Free: wide(st.Bavail) * block,
		Inodes: wide(st.Files), FreeInodes: wide(st.Ffree),
	}, nil
}

// RoomForFiles returns how many more files can be made if some inodes are to
// stay free. It is negative if fewer than those are.
func (s Space) RoomForFiles(leave int64) int64 {
	if s.Inodes <= 0 {
		return math.MaxInt32
	}
	return s.FreeInodes - leave
}

// wide evens out the field types, which differ between systems.
func wide[T ~int32 | ~uint32 | ~int64 | ~uint64](n T) int64 { return int64(n) }

// Sync makes a file, or the names in a folder, durable.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return f.Sync()
}
