package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/spool"
)

// Fifo is an infeed fifo: local programs write to it the names of files to store.
type Fifo struct {
	Log      hclog.Logger
	Spool    *spool.Spool
	Settings conf.Fifo
}

// Session makes the fifo and reads it until ctx ends or the spool fails.
func (f Fifo) Session(ctx context.Context, link Link) error {
	reader, keeper, err := f.open()
	if err != nil {
		return fmt.Errorf("infeed fifo: %w", err)
	}
	defer reader.Close()
	defer keeper.Close()
	link.Established("")

	// Writers were told that what is in the pipe is delivered. So a stop only
	// turns new writers away, and the reader goes on to the end of the data.
	storing, stop := wait.WithGrace(ctx, grace)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		os.Remove(f.Settings.Path)
		keeper.Close()
	})()
	defer context.AfterFunc(storing, func() { reader.Close() })()

	out := &intake{log: f.Log.With("fifo", f.Settings.Path), spool: f.Spool, link: link}
	for in := nbs.NewRecordReader(reader); ; {
		if err := out.flushUnless(storing, in.Ready()); err != nil {
			out.log.Error("records that were waiting in the fifo are lost; insert their files again", "error", err)
			return err
		}
		switch notice, err := in.Read(); {
		case err == nil:
			out.addFile(notice, os.OpenFile)
		case errors.Is(err, nbs.ErrBadRecord):
			out.lose(feed.SBN{}, "", err)
		case errors.Is(err, io.EOF) || errors.Is(err, os.ErrClosed):
			return ctx.Err()
		default:
			return err
		}
	}
}

// open returns both ends of the fifo. While the second is open, the reader sees
// no end of file between one writer and the next.
func (f Fifo) open() (reader, keeper *os.File, err error) {
	path := f.Settings.Path
	if err := f.create(); err != nil {
		return nil, nil, err
	}
	// Opening for writing without waiting works only if there is a reader.
	if other, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		other.Close()
		return nil, nil, fmt.Errorf("another program reads %s; stop it, or choose another infeedfifo", path)
	}
	// On macOS, os.OpenFile would give a file whose reads Close cannot interrupt.
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	reader = os.NewFile(uintptr(fd), path)
	if keeper, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		reader.Close()
		return nil, nil, err
	}
	return reader, keeper, nil
}

// create makes the fifo, or adopts the one that a crash left.
func (f Fifo) create() error {
	path := f.Settings.Path
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return fmt.Errorf("%w; create that folder, or choose another infeedfifo", err)
	}
	if err := syscall.Mkfifo(path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create %s: %w; choose another infeedfifo", path, err)
	}
	if info, err := os.Lstat(path); err != nil {
		return err
	} else if info.Mode().Type() != fs.ModeNamedPipe {
		return fmt.Errorf("%s is not a fifo; remove it, or choose another infeedfifo", path)
	}
	if f.Settings.Group != "" {
		group, err := user.LookupGroup(f.Settings.Group)
		if err != nil {
			return fmt.Errorf("infeedfifogrp: %w", err)
		}
		gid, err := strconv.Atoi(group.Gid)
		if err != nil {
			return err
		}
		if err := os.Chown(path, -1, gid); err != nil {
			return fmt.Errorf("%w; the daemon must be a member of its infeedfifogrp", err)
		}
	}
	return os.Chmod(path, f.Settings.Mode)
}
