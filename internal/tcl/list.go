package tcl

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

const spaces = blanks + "\n"

// SplitList returns the elements of a list.
func SplitList(list string) ([]string, error) {
	var elements []string
	for {
		if list = strings.TrimLeft(list, spaces); list == "" {
			return elements, nil
		}
		var element string
		switch list[0] {
		case '{':
			end := closingBrace(list)
			if end < 0 {
				return nil, errors.New("a { in the list is never closed; add the }")
			}
			element, list = list[1:end], list[end+1:]
		case '"':
			if element, list = unescapeTo(list[1:], `"`); list == "" {
				return nil, errors.New(`a quote in the list is never closed; add the closing "`)
			}
			list = list[1:]
		default:
			element, list = unescapeTo(list, spaces)
		}
		if list != "" && strings.IndexByte(spaces, list[0]) < 0 {
			return nil, errors.New("extra characters after a closing quote or brace; put a space between elements")
		}
		elements = append(elements, element)
	}
}

func unescapeTo(text, ends string) (value, rest string) {
	var b strings.Builder
	for text != "" && strings.IndexByte(ends, text[0]) < 0 {
		piece, n := text[:1], 1
		if text[0] == '\\' {
			piece, n = backslash(text)
		}
		b.WriteString(piece)
		text = text[n:]
	}
	return b.String(), text
}

// List joins elements into a list, as Tcl's command of that name does.
func List(elements ...string) string {
	quoted := make([]string, len(elements))
	for i, element := range elements {
		quoted[i] = quote(element, i == 0)
	}
	return strings.Join(quoted, " ")
}

// Quote returns text as one word of a command.
func Quote(text string) string { return quote(text, false) }

var escaper = strings.NewReplacer(
	"\n", `\n`, "\t", `\t`, "\r", `\r`, "\v", `\v`, "\f", `\f`, " ", `\ `,
	`\`, `\\`, `"`, `\"`, "$", `\$`, ";", `\;`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`)

func quote(text string, first bool) string {
	braced := "{" + text + "}"
	comment := first && strings.HasPrefix(text, "#")
	switch {
	case text == "":
		return braced
	case closingBrace(braced) != len(braced)-1 || strings.Contains(strings.ReplaceAll(text, `\\`, ""), "\\\n"):
		if comment {
			return `\` + escaper.Replace(text)
		}
		return escaper.Replace(text)
	case comment || text[0] == '{' || text[0] == '"' || strings.ContainsAny(text, spaces+`\$;[`):
		return braced
	default:
		return strings.NewReplacer(`"`, `\"`, "]", `\]`).Replace(text)
	}
}

// backslash resolves the sequence that text starts with, and returns its length.
func backslash(text string) (string, int) {
	if len(text) == 1 {
		return text, 1
	}
	c := text[1]
	if i := strings.IndexByte("abfnrtv", c); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1], 2
	}
	switch {
	case c == '\n':
		return " ", len(text) - len(strings.TrimLeft(text[2:], " \t"))
	case c == 'x':
		return numeric(text, 2, 2, 16, 0xFF)
	case c == 'u':
		return numeric(text, 2, 4, 16, 0xFFFF)
	case c == 'U':
		return numeric(text, 2, 8, 16, utf8.MaxRune)
	case '0' <= c && c <= '7':
		return numeric(text, 1, 3, 8, 0xFF)
	default:
		return text[1:2], 2
	}
}

// numeric reads the longest run of digits at text[start:] that stays in range.
func numeric(text string, start, digits, base int, limit uint64) (string, int) {
	for end := min(start+digits, len(text)); end > start; end-- {
		if n, err := strconv.ParseUint(text[start:end], base, 32); err == nil && n <= limit {
			return string(rune(n)), end
		}
	}
	return text[1:2], 2
}
