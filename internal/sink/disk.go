package sink

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/zeebo/xxh3"
)

// A disk makes files that appear whole or not at all, and the folders above them.
type disk struct {
	fileMode, dirMode fs.FileMode // before the umask
	// temporary is the name of a file that is not ready, in any folder. Each
	// writer has its own and always the same, so the redo after a crash clears it.
	temporary string
}

func newDisk(writer string, fileMode, dirMode fs.FileMode) disk {
	return disk{fileMode, dirMode, fmt.Sprintf(".nbspd-%016x.tmp", xxh3.HashString(writer))}
}

// A content is what goes into a file. It can be written more than once.
type content interface {
	io.WriterTo
	Size() int
}

// inMemory is the content that is at hand.
type inMemory []byte

func (b inMemory) Size() int { return len(b) }

func (b inMemory) WriteTo(w io.Writer) (int64, error) {
	n, err := w.Write(b)
	return int64(n), err
}

// create makes a new file. It fails with fs.ErrExist rather than replace one.
func (d disk) create(path string, data content) error {
	return d.inFolder(path, func() error {
		f, err := newDraft(path, data, d.fileMode)
		if errors.Is(err, errors.ErrUnsupported) {
			return d.createNamed(path, data)
		} else if err != nil {
			return err
		}
		defer f.close()
		return f.link(path)
	})
}

// createNamed is create for file systems that have no unnamed files.
func (d disk) createNamed(path string, data content) error {
	temporary := d.beside(path)
	defer os.Remove(temporary)
	if err := removeFile(temporary); err != nil {
		return err
	}
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, d.fileMode)
	if err != nil {
		return err
	}
	if err := writeAndClose(f, data); err != nil {
		return err
	}
	return os.Link(temporary, path)
}

// replace puts a new file in the place of any that is there.
func (d disk) replace(path string, data content) error {
	if !exists(path) {
		if err := d.create(path, data); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	ready := d.beside(path) + "~"
	if err := removeFile(ready); err != nil {
		return err
	}
	if err := d.create(ready, data); err != nil {
		return err
	}
	err := os.Rename(ready, path)
	if err != nil {
		os.Remove(ready)
	}
	return err
}

func (d disk) beside(path string) string { return filepath.Join(filepath.Dir(path), d.temporary) }

// inFolder calls write, and again after making path's folder if that was missing.
func (d disk) inFolder(path string, write func() error) error {
	err := write()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), d.dirMode); err != nil {
		return err
	}
	return write()
}

func writeAndClose(f *os.File, data content) error {
	_, err := data.WriteTo(f)
	return errors.Join(err, syncFile(f), f.Close())
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// removeFile succeeds if the file is gone, whoever removed it.
func removeFile(path string) error {
	if err := syscall.Unlink(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// blameName refuses the product if a write below folder failed for the name
// that the product gave it. A full or forbidden disk is waited for.
func blameName(folder string, err error) error {
	for _, cause := range [...]error{syscall.ENAMETOOLONG, syscall.EISDIR, syscall.ENOTDIR, syscall.EILSEQ, fs.ErrExist} {
		if !errors.Is(err, cause) {
			continue
		}
		if info, statErr := os.Stat(folder); statErr == nil && info.IsDir() {
			return refuse(err)
		}
	}
	return err
}
