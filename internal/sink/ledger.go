package sink

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/feed"
)

// A ledger lists the files that a consumer has written, oldest first, so that
// it can later remove those and no others. An entry is added before its file,
// so a crash leaves no file unlisted.
//
// On disk it is a folder of numbered pages. A page starts with pageHeader, which
// holds the offset of its first entry still in force; then each entry is a line:
//
//	spool epoch sequence unix-time bytes shared "path"
type ledger struct {
	dir   string
	pages []int // oldest first
	// tailSize is the length of the last page, or 0 if the next entry starts a
	// new one, as it does wherever the last may end in half a line.
	tailSize int
	tail     *os.File // the last page, from add until rest
	unread   []byte   // the first page from offset on, as far as it has been loaded
	offset   int
	moved    bool // offset is ahead of the page's header
}

type entry struct {
	position feed.Position
	time     time.Time
	// bytes is the size of a plain file, or where an action's product starts in its file.
	bytes int64
	// shared marks a file that was there already, so an earlier entry may list it.
	shared bool
	path   string
}

const (
	pageHeader     = "nbspd ledger 1 %010d\n"
	pageHeaderSize = len("nbspd ledger 1 0123456789\n")
	pageSize       = 64 << 10
)

func openLedger(dir string) (*ledger, error) {
	found, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l := &ledger{dir: dir}
	for _, f := range found {
		if n, err := strconv.Atoi(f.Name()); err == nil {
			l.pages = append(l.pages, n)
		}
	}
	return l, nil
}

func (l *ledger) page(n int) string { return filepath.Join(l.dir, fmt.Sprintf("%012d", n)) }

func (l *ledger) add(entries ...entry) error {
	if len(entries) == 0 {
		return nil
	}
	var text []byte
	if l.tailSize == 0 || l.tailSize >= pageSize {
		text = fmt.Appendf(text, pageHeader, pageHeaderSize)
	}
	if err := l.openTail(text != nil); err != nil {
		l.tailSize = 0
		return err
	}
	for _, e := range entries {
		text = e.appendLine(text)
	}
	_, err := l.tail.Write(text)
	if l.tailSize += len(text); err != nil {
		l.tailSize = 0
		return err
	}
	return syncFile(l.tail)
}

func (l *ledger) openTail(newPage bool) (err error) {
	last, flags := 0, os.O_WRONLY|os.O_APPEND
	if len(l.pages) > 0 {
		last = l.pages[len(l.pages)-1]
	}
	if newPage {
		l.rest()
		last, flags, l.tailSize = last+1, flags|os.O_CREATE|os.O_TRUNC, 0
		err = os.MkdirAll(l.dir, 0o750)
	}
	if err == nil && l.tail == nil {
		l.tail, err = os.OpenFile(l.page(last), flags, 0o640)
	}
	if err == nil && newPage {
		l.pages = append(l.pages, last)
	}
	return err
}

// rest closes the page that add keeps open. The ledger can still be used.
func (l *ledger) rest() {
	if l.tail != nil {
		l.tail.Close()
		l.tail = nil
	}
}

// each visits the entries in force. It is for a ledger that has just been opened.
func (l *ledger) each(visit func(entry)) error {
	for _, n := range l.pages {
		text, _, err := l.read(n, 0)
		if err != nil {
			return err
		}
		for line := range bytes.Lines(text) {
			if e, ok := parseEntry(line); ok {
				visit(e)
			}
		}
	}
	return nil
}

// read returns a page from offset on, or for offset 0 from where its header says.
func (l *ledger) read(n, offset int) ([]byte, int, error) {
	text, err := os.ReadFile(l.page(n))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	if offset == 0 {
		header := string(text[:min(len(text), pageHeaderSize)])
		if _, err := fmt.Sscanf(header, pageHeader, &offset); err != nil {
			offset = 0 // the lines after a damaged header are still good
		}
	}
	offset = min(max(offset, 0), len(text))
	return text[offset:], offset, nil
}

// strike offers the oldest entries to done, and strikes them off until it declines one.
func (l *ledger) strike(done func(entry) bool) error {
	for len(l.pages) > 0 {
		if len(l.unread) == 0 {
			if err := l.turnPage(); err != nil {
				return err
			}
			continue
		}
		line := l.unread
		if end := bytes.IndexByte(line, '\n'); end >= 0 {
			line = line[:end+1]
		}
		if e, ok := parseEntry(line); ok && !done(e) {
			return l.saveOffset()
		}
		l.unread, l.offset, l.moved = l.unread[len(line):], l.offset+len(line), true
	}
	return nil
}

// turnPage loads more of the first page, or removes it if it has no more.
func (l *ledger) turnPage() error {
	unread, offset, err := l.read(l.pages[0], l.offset)
	if err != nil {
		return err
	}
	if l.unread, l.offset = unread, offset; len(unread) > 0 {
		return nil
	}
	if err := removeFile(l.page(l.pages[0])); err != nil {
		return err
	}
	l.pages, l.offset, l.moved = l.pages[1:], 0, false
	if len(l.pages) == 0 {
		l.tailSize = 0
	}
	return nil
}

func (l *ledger) saveOffset() error {
	if !l.moved {
		return nil
	}
	l.moved = false
	f, err := os.OpenFile(l.page(l.pages[0]), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return writeAndClose(f, inMemory(fmt.Appendf(nil, pageHeader, l.offset)))
}

func (e entry) appendLine(dst []byte) []byte {
	var shared uint64
	if e.shared {
		shared = 1
	}
	p := e.position
	for _, n := range [...]uint64{uint64(p.Spool), uint64(p.Epoch), p.Seq, uint64(e.time.Unix()), uint64(e.bytes), shared} {
		dst = append(strconv.AppendUint(dst, n, 10), ' ')
	}
	return append(strconv.AppendQuote(dst, e.path), '\n')
}

func parseEntry(line []byte) (entry, bool) {
	var (
		n    [6]uint64
		word string
		err  error
	)
	rest, whole := strings.CutSuffix(string(line), "\n")
	for i := range n {
		word, rest, _ = strings.Cut(rest, " ")
		if n[i], err = strconv.ParseUint(word, 10, 64); err != nil {
			return entry{}, false
		}
	}
	path, err := strconv.Unquote(rest)
	return entry{
		position: feed.Position{Spool: feed.SpoolID(n[0]), Epoch: uint32(n[1]), Seq: n[2]},
		time:     time.Unix(int64(n[3]), 0),
		bytes:    int64(n[4]),
		shared:   n[5] == 1,
		path:     path,
	}, whole && err == nil && filepath.IsAbs(path)
}
