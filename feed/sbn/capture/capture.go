// Package capture reads recordings of the broadcast. It knows three formats:
// pcap or pcapng; frames back to back, as a receiver writes them, with any
// text between; and frames that each follow their 2-byte big-endian length.
package capture

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"example.com/nbspd/feed/sbn"
)

const (
	// headersSize is how much of a frame tells its length.
	headersSize = 32
	// sniffSize is how far in the first frame may be, past a receiver's greeting.
	sniffSize = 256
)

// A Datagram is one recorded frame.
type Datagram struct {
	Data []byte // valid until the next one is read
	Port int    // where it was sent, or 0 if the format does not say
}

// Open looks at the start of r. If that is a capture, it returns its frames;
// an error, if any, is the last thing yielded. If not, r is left unread.
func Open(r *bufio.Reader) (frames iter.Seq2[Datagram, error], ok bool) {
	head, _ := r.Peek(sniffSize + headersSize) // a read error recurs in whoever reads next
	if isPcap(head) {
		return pcapFrames(r), true
	}
	if len(head) > 2 && sbn.FrameSize(head[2:]) > 0 && binary.BigEndian.Uint16(head) <= sbn.MaxFrameSize {
		return countedFrames(r), true
	}
	for i, c := range head {
		if sbn.FrameSize(head[i:]) > 0 {
			return rawFrames(r), true
		}
		if c >= 0x80 || c == 0 {
			break // not a receiver's text, so this is some binary product
		}
	}
	return nil, false
}

func countedFrames(r *bufio.Reader) iter.Seq2[Datagram, error] {
	return func(yield func(Datagram, error) bool) {
		buf := make([]byte, 1<<16)
		for n := 1; ; n++ {
			_, err := io.ReadFull(r, buf[:2])
			if errors.Is(err, io.EOF) {
				return
			}
			frame := buf[:binary.BigEndian.Uint16(buf)]
			if err == nil {
				_, err = io.ReadFull(r, frame)
			}
			if err != nil {
				yield(Datagram{}, fmt.Errorf("frame %d is cut off: %w", n, err))
				return
			}
			if !yield(Datagram{Data: frame}, nil) {
				return
			}
		}
	}
}

// rawFrames finds each frame by its header's checksum.
func rawFrames(r *bufio.Reader) iter.Seq2[Datagram, error] {
	return func(yield func(Datagram, error) bool) {
		buf := make([]byte, sbn.MaxFrameSize)
		for n := 1; ; {
			head, err := r.Peek(headersSize)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(Datagram{}, err)
				}
				return
			}
			size := sbn.FrameSize(head)
			if _, err := io.ReadFull(r, buf[:max(1, size)]); err != nil {
				yield(Datagram{}, fmt.Errorf("frame %d is cut off: %w", n, err))
				return
			}
			if size == 0 {
				continue
			}
			if n++; !yield(Datagram{Data: buf[:size]}, nil) {
				return
			}
		}
	}
}
