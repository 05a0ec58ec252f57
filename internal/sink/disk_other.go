//go:build !linux

package sink

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func createUnnamed(string, []byte, fs.FileMode) error { return errors.ErrUnsupported }

// syncFile is needed for each file, since here no call waits for a whole file system.
func syncFile(f *os.File) error { return f.Sync() }

// syncFileSystem is left with the files' names.
func syncFileSystem(dir *os.File) error { return errors.Join(unix.Sync(), dir.Sync()) }
