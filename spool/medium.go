package spool

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/nbspd/spool/disk"
)

// A medium holds the bytes of one segment. Reading needs it open; the segment
// counts its readers.
type medium interface {
	io.WriterAt
	truncate(size int64) error
	sync() error
	// finish ends writing.
	finish()

	open() error
	close()
	// view returns n bytes at off, in buf if they have to be copied.
	view(buf *[]byte, off int64, n int) ([]byte, error)
	send(w io.Writer, off int64, n int) (int, error)

	// remove deletes the bytes; release frees them once nobody reads.
	remove() error
	release()
}

// A file is a segment on disk. It has a descriptor only while in use, so the
// size of a spool is not bounded by the limit on open files.
type file struct {
	path   string
	writer disk.File
	reader *os.File
}

func (f *file) WriteAt(b []byte, off int64) (int, error) { return f.writer.WriteAt(b, off) }
func (f *file) truncate(size int64) error                { return f.writer.Truncate(size) }
func (f *file) release()                                 {}

func (f *file) sync() error {
	err := f.writer.Sync()
	if err != nil {
		if reader, err := os.Open(f.path); err == nil {
			disk.Uncache(reader)
			_ = reader.Close()
		}
	}
	return err
}

func (f *file) finish() {
	_ = f.writer.Close() // sync has told all that there is to tell
	f.writer = nil
}

func (f *file) open() (err error) {
	f.reader, err = os.Open(f.path)
	return err
}

func (f *file) close() { _ = f.reader.Close() }

func (f *file) view(buf *[]byte, off int64, n int) ([]byte, error) {
	if cap(*buf) < n {
		*buf = make([]byte, n)
	}
	n, err := f.reader.ReadAt((*buf)[:n], off)
	return (*buf)[:n], err
}

func (f *file) send(w io.Writer, off int64, n int) (int, error) {
	if conn, ok := w.(syscall.Conn); ok {
		return sendfile(conn, f.reader, off, n)
	}
	buf := getBuffer()
	defer putBuffer(buf)
	sent, err := io.CopyBuffer(w, io.NewSectionReader(f.reader, off, int64(n)), (*buf)[:cap(*buf)])
	if err == nil && int(sent) < n {
		err = io.ErrUnexpectedEOF
	}
	return int(sent), err
}

// sendfile passes its own offset, so that all clients share one descriptor.
// It returns as soon as it has made progress and the socket is full, which
// lets the caller renew its deadline for a slow but live peer.
func sendfile(conn syscall.Conn, f *os.File, off int64, n int) (sent int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(socket uintptr) bool {
		for {
			at := off
			sent, err = unix.Sendfile(int(socket), int(f.Fd()), &at, n)
			switch {
			case sent > 0:
				err = nil
			case errors.Is(err, unix.EINTR):
				continue
			case errors.Is(err, unix.EAGAIN):
				err = nil
				return false
			case err == nil:
				err = io.ErrUnexpectedEOF
			}
			return true
		}
	})
	return max(sent, 0), errors.Join(waitErr, err)
}

func (f *file) remove() error {
	if err := os.Remove(indexPath(f.path)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.Remove(f.path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// A region is a segment in memory. It is mapped outside Go's heap, so that
// the collector adds no headroom to it and it goes back to the system at once.
type region []byte

func newRegion(size int64) (region, error) {
	return unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

func (r region) WriteAt(b []byte, off int64) (int, error) { return copy(r[off:], b), nil }
func (region) truncate(int64) error                       { return nil }
func (region) sync() error                                { return nil }
func (region) finish()                                    {}
func (region) open() error                                { return nil }
func (region) close()                                     {}
func (region) remove() error                              { return nil }
func (r region) release()                                 { _ = unix.Munmap(r) }

func (r region) view(_ *[]byte, off int64, n int) ([]byte, error) {
	return r[off : off+int64(n) : off+int64(n)], nil
}

func (r region) send(w io.Writer, off int64, n int) (int, error) {
	return w.Write(r[off : off+int64(n)])
}
