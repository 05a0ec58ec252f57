package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"example.com/nbspd/internal/tcl"
)

// A value is the type of a setting, bound to the field that holds it.
type value struct {
	kind    string // as the reference shows it
	numeric bool   // in Nbsp's syntax, 010 and 0x10 read as in Tcl
	set     func(text string) error
	get     func() any
	redact  func(text string) string // nil: the text holds no secret
}

func bind[T any](field *T, kind string, parse func(string) (T, error)) value {
	return value{
		kind: kind,
		set: func(text string) (err error) {
			*field, err = parse(strings.TrimSpace(text))
			return err
		},
		get: func() any { return *field },
	}
}

func numeric(v value) value {
	v.numeric = true
	return v
}

// orWord lets a word stand for a value that has no number.
func orWord[T any](v value, field *T, word string, meaning T) value {
	set := v.set
	v.kind += " or " + word
	v.set = func(text string) error {
		if strings.EqualFold(strings.TrimSpace(text), word) {
			*field = meaning
			return nil
		}
		if err := set(text); err != nil {
			return fmt.Errorf("%w, or %s", err, word)
		}
		return nil
	}
	return v
}

func expected(text, what string) error { return fmt.Errorf("%.60q is not valid; write %s", text, what) }

func textValue(field *string, kind string) value {
	return bind(field, kind, func(text string) (string, error) { return text, nil })
}

// pathValue makes paths absolute, since some are handed to other programs.
func pathValue(field *string) value {
	return bind(field, "path", func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		return filepath.Abs(text)
	})
}

func required(v value) value {
	set := v.set
	v.set = func(text string) error {
		if strings.TrimSpace(text) == "" {
			return errors.New("it cannot be empty; give a value or remove the line")
		}
		return set(text)
	}
	return v
}

func boolValue(field *bool) value {
	return bind(field, "0 or 1", func(text string) (bool, error) {
		on, ok := tcl.Bool(text)
		if n, isNumber := tcl.ParseNumber(text); !ok || isNumber && n.Float != 0 && n.Float != 1 {
			return false, expected(text, "0 or 1")
		}
		return on, nil
	})
}

func intValue[T ~int](field *T, lowest, highest int) value {
	return numeric(bind(field, "number", func(text string) (T, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < lowest || n > highest {
			return 0, expected(text, fmt.Sprintf("a whole number from %d to %d", lowest, highest))
		}
		return T(n), nil
	}))
}

func floatValue(field *float64, lowest, highest float64) value {
	return bind(field, "number", func(text string) (float64, error) {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || f < lowest || f > highest {
			return 0, expected(text, fmt.Sprintf("a number from %g to %g", lowest, highest))
		}
		return f, nil
	})
}

func choiceValue[T ~string](field *T, choices ...T) value {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	kind := strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
	return bind(field, kind, func(text string) (T, error) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", expected(text, kind)
	})
}

// ParseSize reads a number of bytes, such as 32GB, within bounds.
func ParseSize(text string, lowest, highest uint64) (int64, error) {
	// Package humanize would read 1,5GB as 15GB.
	n, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") || n < lowest || n > highest {
		return 0, expected(text, fmt.Sprintf("a size from %s to %s, with a unit such as MB or GiB",
			humanize.Bytes(lowest), humanize.Bytes(highest)))
	}
	return int64(n), nil
}

func sizeValue(field *int64, lowest, highest uint64) value {
	return numeric(bind(field, "size", func(text string) (int64, error) { return ParseSize(text, lowest, highest) }))
}

// bufferValue is a socket buffer's size, where Nbsp's -1 leaves it alone.
func bufferValue(field *int) value {
	return orWord(numeric(bind(field, "size", func(text string) (int, error) {
		n, err := ParseSize(text, 0, 2*humanize.GByte)
		return int(n), err
	})), field, "-1", 0)
}

const (
	day    = 24 * time.Hour
	maxAge = 36500 * day
)

// ParseAge reads a length of time such as 90s, 1h30m or 7d.
func ParseAge(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	var days float64
	var age time.Duration
	var err error
	if before, after, ok := strings.Cut(rest, "d"); ok {
		days, err = strconv.ParseFloat(before, 64)
		rest = "0s" + after
	}
	if err == nil {
		age, err = time.ParseDuration(rest)
	}
	total := days*float64(day) + float64(age)
	if err != nil || days < 0 || age < 0 || math.IsNaN(total) || total > float64(maxAge) {
		return 0, expected(text, "a length of time with its unit, such as 90s, 24h or 7d")
	}
	return time.Duration(days*float64(day)) + age, nil
}

// timeValue is a length of time. A bare number counts in unit, unless that is 0.
func timeValue(field *time.Duration, unit, lowest, highest time.Duration) value {
	kind := map[time.Duration]string{0: "age", time.Second: "seconds", time.Millisecond: "milliseconds"}[unit]
	return numeric(bind(field, kind, func(text string) (time.Duration, error) {
		age, err := ParseAge(text)
		if n, isNumber := strconv.ParseFloat(text, 64); isNumber == nil && unit != 0 {
			age, err = -1, nil
			if n >= 0 && n*float64(unit) <= float64(highest) {
				age = time.Duration(n * float64(unit))
			}
		}
		switch {
		case err != nil && unit != 0:
			return 0, expected(text, "a number of "+kind)
		case err == nil && (age < lowest || age > highest):
			return 0, expected(text, fmt.Sprintf("a time from %v to %gh", lowest, highest.Hours()))
		}
		return age, err
	}))
}

// timeout is a wait that can be multiplied by maxRetries.
func timeout(field *time.Duration, unit time.Duration) value {
	return timeValue(field, unit, time.Millisecond, day)
}

// modeValue insists on the leading 0, without which Nbsp reads a decimal number.
func modeValue(field *fs.FileMode) value {
	return bind(field, "mode", func(text string) (fs.FileMode, error) {
		n, err := strconv.ParseUint(text, 0, 9)
		if err != nil || text[0] != '0' {
			return 0, expected(text, "permissions in octal with a leading 0, such as 0644")
		}
		return fs.FileMode(n), nil
	})
}

func parseIP(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return addr, expected(text, "an IP address")
	}
	return addr.Unmap(), nil
}

func ipValue(field *netip.Addr) value {
	return orEmpty(bind(field, "address", parseIP), field)
}

func orEmpty[T any](v value, field *T) value {
	set := v.set
	v.set = func(text string) error {
		if strings.TrimSpace(text) == "" {
			*field = *new(T)
			return nil
		}
		return set(text)
	}
	return v
}

// listValue is a list whose elements are separated by white space or by any of
// separators.
func listValue[T any](field *[]T, kind, separators string, parse func(string) (T, error)) value {
	return bind(field, kind, func(text string) ([]T, error) {
		var list []T
		for _, word := range splitList(text, separators) {
			element, err := parse(word)
			if err != nil {
				return nil, err
			}
			list = append(list, element)
		}
		return list, nil
	})
}

// splitList also removes the braces that [list] puts around some elements.
func splitList(text, separators string) []string {
	return strings.FieldsFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(separators+`{}"`, r)
	})
}

func wordsValue(field *[]string, kind, separators string) value {
	return listValue(field, kind, separators, func(word string) (string, error) { return word, nil })
}

// acceptAll is the pattern list that means the same as none.
const acceptAll = ".*"

func acceptValue(field **string) value {
	return bind(field, "patterns", func(text string) (*string, error) {
		if text == acceptAll {
			return nil, nil
		}
		return &text, nil
	})
}
