package sink

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A conduit is a pipe or fifo whose writer knows how much has been read. It
// holds one page, and is written only when empty. So nothing waits in it to be
// lost with its reader, and a reader with a buffer never holds a second message.
type conduit struct {
	// r is only asked how much is unread, which not every system tells a writer.
	r, w *os.File
}

var (
	errStalled    = errors.New("it has stopped reading")
	errReaderGone = errors.New("it has exited")
)

// The pauses between looks at an unread conduit. Linux ends them on a read.
const (
	firstLook = 50 * time.Microsecond
	lastLook  = 100 * time.Millisecond
)

func newPipe() (conduit, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return conduit{}, err
	}
	return newConduit(r, w)
}

// openFifo needs no reader: the first message waits in the fifo for one.
func openFifo(path string) (conduit, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return conduit{}, err
	}
	return newConduit(f, f)
}

func newConduit(r, w *os.File) (conduit, error) {
	c := conduit{r, w}
	if err := narrowPipe(w); err != nil {
		c.close()
		return conduit{}, fmt.Errorf("sizing %s: %w", w.Name(), err)
	}
	return c, nil
}

func (c conduit) close() {
	c.w.Close()
	c.r.Close()
}

// send returns once all of message has been read, or else says how much was.
// It gives up when gone is closed, or nothing is read for patience, if not zero.
func (c conduit) send(ctx context.Context, message []byte, gone <-chan struct{}, patience time.Duration) (int, error) {
	for sent := 0; sent < len(message); {
		n, err := c.w.Write(message[sent:min(len(message), sent+os.Getpagesize())])
		if err != nil {
			return sent, err
		}
		sent += n
		if unread, err := c.drain(ctx, gone, patience); err != nil {
			return max(sent-unread, 0), err
		}
	}
	return len(message), nil
}

func (c conduit) drain(ctx context.Context, gone <-chan struct{}, patience time.Duration) (int, error) {
	var (
		progress = time.Now()
		last     int
		end      error
	)
	for pause := firstLook; ; pause = min(2*pause, lastLook) {
		awaitEmpty(c.w, pause)
		select {
		case <-gone:
			end = errReaderGone
		case <-ctx.Done():
			end = ctx.Err()
		default:
		}
		// Asked after the above, so that a reader's last read is never missed.
		unread, err := unix.IoctlGetInt(int(c.r.Fd()), ioctlUnread)
		switch {
		case err != nil || unread == 0:
			return last, err
		case end != nil:
			return unread, end
		case unread != last:
			last, progress = unread, time.Now()
		case patience > 0 && time.Since(progress) > patience:
			return unread, errStalled
		}
	}
}
