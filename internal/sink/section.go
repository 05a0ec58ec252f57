package sink

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/inifile"
	"example.com/nbspd/internal/tcl"
)

// A section hands out the values of one action. It remembers the first fault,
// and which keys were asked for, so that any other can be refused.
type section struct {
	inifile.Section
	file   string
	action *Action
	asked  []string
	err    error
}

// fail records a fault in the value of key, unless err is nil.
func (s *section) fail(key string, err error) {
	if err == nil || s.err != nil {
		return
	}
	line := s.Line
	for _, e := range s.Entries {
		if e.Key == key {
			line = e.Line
		}
	}
	s.err = inifile.Errorf(s.file, line, "[%s] %s: %w", s.Name, key, err)
}

// value returns the text of a key, and whether the section has it.
func (s *section) value(key string) (text string, found bool) {
	s.asked = append(s.asked, key)
	for _, e := range s.Entries {
		switch {
		case e.Key != key:
		case found:
			s.fail(key, errors.New("it is given twice; keep one line"))
		case e.Value == "":
			s.fail(key, errors.New("it is empty; give a value or remove the line"))
		default:
			text, found = e.Value, true
		}
	}
	return text, found
}

// choice returns one of choices, of which the first is the default.
func (s *section) choice(key string, choices ...string) string {
	text, found := s.value(key)
	if text = strings.ToLower(text); slices.Contains(choices, text) {
		return text
	}
	if found {
		s.fail(key, fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", ")))
	}
	return choices[0]
}

// boolean returns a value whose default is false.
func (s *section) boolean(key string) bool {
	text, found := s.value(key)
	if !found {
		return false
	}
	on, ok := tcl.Bool(text)
	if !ok {
		s.fail(key, fmt.Errorf("%q is not 0 or 1", text))
	}
	return on
}

// integer returns a value from 1 to limit.
func (s *section) integer(key string, preset, limit int) int {
	text, found := s.value(key)
	if !found {
		return preset
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > limit {
		s.fail(key, fmt.Errorf("%q is not a whole number from 1 to %d", text, limit))
	}
	return n
}

// duration returns a value above zero, such as 30s or 7d.
func (s *section) duration(key string, preset time.Duration) time.Duration {
	text, found := s.value(key)
	if !found {
		return preset
	}
	d, err := conf.ParseAge(text)
	if err == nil && d <= 0 {
		err = errors.New("it must be more than zero; remove the line for the default")
	}
	s.fail(key, err)
	return d
}

// size returns a number of bytes, such as 500MB, or 0 if there is none.
func (s *section) size(key string, lowest uint64) int64 {
	text, found := s.value(key)
	if !found {
		return 0
	}
	n, err := conf.ParseSize(text, lowest, math.MaxInt64)
	s.fail(key, err)
	return n
}

func (s *section) command(key string) command {
	text, _ := s.value(key)
	c, err := parseCommand(text, s.action.terms.Groups())
	s.fail(key, err)
	return c
}

// finish returns the first fault, or else one for a key that nobody asked for.
func (s *section) finish() error {
	for _, e := range s.Entries {
		if !slices.Contains(s.asked, e.Key) {
			s.fail(e.Key, fmt.Errorf("a %s action has no such key; it takes %s", s.action.kind, strings.Join(s.asked, ", ")))
		}
	}
	return s.err
}
