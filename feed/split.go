package feed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"
)

const (
	splitReadSize = 64 << 10
	// splitLookahead holds a wrapper's first lines and a heading.
	splitLookahead = maxPrefix + maxHeadingLine
	// splitPause is the silence after a trailer that shows a product to be whole.
	splitPause = 250 * time.Millisecond
)

var errNotWrapped = errors.New("not a stream of LDM-wrapped products: each must start with SOH and a sequence number")

// Split yields the products in a stream of LDM-wrapped ones, each with its
// wrapper and in memory of its own. A binary body may hold any bytes, so a
// product ends only where the next begins, where the stream ends, or where the
// stream pauses after a trailer.
//
// A product over limit bytes is skipped, with an error that wraps ErrTooLarge.
// Any other error is the last thing yielded. A loop that breaks during a pause
// leaves one Read in progress, until r is closed.
func Split(r io.Reader, limit int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		s := splitter{r: r, limit: limit, chunk: make([]byte, splitReadSize)}
		for {
			product, err := s.next()
			if errors.Is(err, io.EOF) || !yield(product, err) || err != nil && !errors.Is(err, ErrTooLarge) {
				return
			}
		}
	}
}

type splitter struct {
	r     io.Reader
	limit int

	buf     []byte // from the start of the current product
	chunk   []byte
	pending chan readResult // a Read into chunk that outlasted a pause
	err     error           // what ended the stream
}

type readResult struct {
	n   int
	err error
}

func (s *splitter) next() ([]byte, error) {
	if err := s.findStart(); err != nil {
		return nil, err
	}
	from, skipped, paused := 1, 0, false
	for {
		end, found := findBoundary(s.buf, from)
		switch {
		case found:
		case paused || errors.Is(s.err, io.EOF):
			end = len(s.buf)
		case s.err != nil:
			return nil, s.err
		default:
			if skipped+len(s.buf) > s.limit+splitLookahead {
				n := max(0, len(s.buf)-2*splitLookahead)
				s.buf, skipped = s.buf[n:], skipped+n
			}
			from = max(1, len(s.buf)-splitLookahead)
			paused = !s.fill(endsWithTrailer(s.buf))
			continue
		}
		product := s.buf[:end]
		s.buf = s.buf[end:]
		if size := skipped + end; size > s.limit {
			return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, s.limit)
		}
		return bytes.Clone(product), nil
	}
}

// findStart reads up to the SOH of the next product.
func (s *splitter) findStart() error {
	for {
		s.buf = bytes.TrimLeft(s.buf, " \t\r\n"+byteOrderMark)
		switch {
		case len(s.buf) > 0 && s.buf[0] == soh:
			return nil
		case len(s.buf) >= len(byteOrderMark), len(s.buf) > 0 && s.err != nil:
			return errNotWrapped
		case s.err != nil:
			return s.err
		}
		s.fill(false)
	}
}

// fill reads more of the stream. If mayPause is set and the stream does
// pause, it returns false and leaves the Read for the next call to finish.
func (s *splitter) fill(mayPause bool) bool {
	var timeout <-chan time.Time
	if mayPause {
		timeout = time.After(splitPause)
		pending := make(chan readResult, 1)
		s.pending = pending
		go func() { pending <- s.read() }()
	}
	var got readResult
	if s.pending == nil {
		got = s.read()
	} else {
		select {
		case got = <-s.pending:
			s.pending = nil
		case <-timeout:
			return false
		}
	}
	s.buf, s.err = append(s.buf, s.chunk[:got.n]...), got.err
	return true
}

func (s *splitter) read() readResult {
	n, err := s.r.Read(s.chunk)
	return readResult{n, err}
}

// findBoundary looks in buf, from an offset, for the start of another product:
// a wrapper's first lines, with a trailer before them or a heading after.
func findBoundary(buf []byte, from int) (int, bool) {
	for i := from; i < len(buf); i++ {
		n := bytes.IndexByte(buf[i:], soh)
		if n < 0 {
			break
		}
		i += n
		size := sequenceLineSize(buf[i:min(len(buf), i+maxPrefix)])
		if size == 0 {
			continue
		}
		if endsWithTrailer(buf[:i]) {
			return i, true
		}
		if _, headed := parseHeading(buf, i+size); headed && (buf[i-1] == '\n' || buf[i-1] == etx) {
			return i, true
		}
	}
	return 0, false
}

// sequenceLineSize measures SOH, a line end and a line of digits, or returns 0.
func sequenceLineSize(b []byte) int {
	blank := span(b[1:], isSpace)
	digits := span(b[1+blank:], isDigit)
	n := 1 + blank + digits
	n += span(b[n:], isSpace)
	if blank == 0 || digits == 0 || b[n-1] != '\n' {
		return 0
	}
	return n
}

func endsWithTrailer(b []byte) bool {
	b = b[max(0, len(b)-maxPrefix):]
	return bytes.HasSuffix(bytes.TrimRight(b, "\r\n"), []byte{'\n', etx})
}
