//go:build !linux

package sink

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A draft needs Linux's unnamed files.
type draft struct{}

func newDraft(string, content, fs.FileMode) (*draft, error) { return nil, errors.ErrUnsupported }
func (*draft) link(string) error                            { return errors.ErrUnsupported }
func (*draft) close()                                       {}

// syncFile is needed for each file, since here no call waits for a whole file system.
func syncFile(f *os.File) error { return f.Sync() }

// syncFileSystem is left with the files' names.
func syncFileSystem(dir *os.File) error { return errors.Join(unix.Sync(), dir.Sync()) }
