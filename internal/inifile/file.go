// Package inifile reads configuration files: their text, whatever the syntax,
// and INI with the order and line of every entry.
package inifile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// MaxSize is the size of the largest configuration file that is read.
const MaxSize = 8 << 20

// An Error is a fault at a place in a configuration file.
type Error struct {
	File string
	Line int // 0: the file as a whole
	Err  error
}

// Errorf returns an *Error with a cause made as by fmt.Errorf.
func Errorf(file string, line int, format string, args ...any) error {
	return &Error{file, line, fmt.Errorf(format, args...)}
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// ReadFile returns a configuration file's text with no byte order mark and
// with LF line ends.
func ReadFile(path string) (string, error) {
	// Opening a fifo would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != os.DevNull {
		return "", Errorf(path, 0, "not a regular file; name a text file")
	}
	f, err := os.Open(path)
	if err != nil {
		return "", Errorf(path, 0, "%w; check the path and its permissions", errors.Unwrap(err))
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return "", &Error{File: path, Err: err}
	}
	if len(data) > MaxSize {
		return "", Errorf(path, 0, "larger than %d MB; check that this is a configuration file", MaxSize>>20)
	}
	if i := bytes.IndexByte(data, 0); i >= 0 {
		return "", Errorf(path, 1+bytes.Count(data[:i], []byte("\n")), "the file has a NUL byte, as UTF-16 does; save it as UTF-8")
	}
	return lineEnds.Replace(strings.TrimPrefix(string(data), "\uFEFF")), nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// A Syntax is the language of a configuration file.
type Syntax int

// The syntaxes.
const (
	Blank Syntax = iota // nothing but comments
	INI
	Nbsp
)

var iniStatement = regexp.MustCompile(`^(\[|[^\s=]*\s*=)`)

// Detect returns the syntax that the first statement of a text shows.
func Detect(text string) Syntax {
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case isComment(line):
		case iniStatement.MatchString(line):
			return INI
		default:
			return Nbsp
		}
	}
	return Blank
}

func isComment(line string) bool { return line == "" || line[0] == '#' || line[0] == ';' }
