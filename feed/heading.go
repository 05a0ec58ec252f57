package feed

import "bytes"

const (
	ccbSize        = 24 // the usual length of a communications control block
	maxPrefix      = 64 // the most that a wrapper puts before the heading
	maxHeadingLine = 64
	wordSize       = 6 // of TTAAii, DDHHMM and an AWIPS id; the most that is kept of BBB
	stationSize    = 4
)

// A headingLine is a WMO abbreviated heading, as it lies in a body.
type headingLine struct {
	start, end                int // end is past the line's LF
	wmoid, station, time, bbb []byte
	spaces                    int
	wrapped                   bool // a wrapper's lines come before it
}

// findHeading reads the heading at the start of body, past any CCB or wrapper.
func findHeading(body []byte) (headingLine, bool) {
	if len(body) < 2 {
		return headingLine{}, false
	}
	if isLetter(body[0]) {
		return parseHeading(body, 0)
	}
	if body[0] == '@' { // a CCB, which gives its length in 16-bit words
		if h, ok := parseHeading(body, 2*int(body[1])); ok {
			return h, true
		}
	}
	if h, ok := parseHeading(body, wrapperSize(body)); ok {
		h.wrapped = true
		return h, true
	}
	return parseHeading(body, ccbSize)
}

// wrapperSize measures what LDM and editors put before a heading: a byte order
// mark, SOH, blank lines, a sequence number, or a length between asterisks.
func wrapperSize(body []byte) int {
	size := len(body) - len(bytes.TrimPrefix(body, []byte(byteOrderMark)))
	for i := size; i < min(len(body), maxPrefix); i++ {
		switch c := body[i]; {
		case c == '\n' || c == soh:
			size = i + 1
		case !isDigit(c) && !isSpace(c) && c != '*':
			return size
		}
	}
	return size
}

// parseHeading reads "TTAAii CCCC DDHHMM [BBB]" at an offset. It takes all
// that Nbsp takes, and the short ids and odd spacing of real bulletins too.
func parseHeading(body []byte, start int) (headingLine, bool) {
	if start >= len(body) {
		return headingLine{}, false
	}
	line := body[start:min(len(body), start+maxHeadingLine)]
	if n := bytes.IndexByte(line, '\n'); n >= 0 {
		line = line[:n+1]
	} else if len(line) == maxHeadingLine {
		return headingLine{}, false
	}
	h := headingLine{start: start, end: start + len(line), spaces: bytes.Count(line, []byte{' '})}
	h.wmoid, line = cutWord(line, wordSize)
	h.station, line = cutWord(line, stationSize)
	h.time, line = cutWord(line, wordSize)
	h.bbb, line = cutWord(line, maxHeadingLine)
	h.bbb = h.bbb[:min(len(h.bbb), wordSize)]
	if h.spaces < 3 || !all(h.bbb, isAlnum) {
		h.bbb = nil
	}
	extra, _ := cutWord(line, 1)
	return h, h.spaces >= 2 && len(extra) == 0 && isWMOID(h.wmoid) &&
		len(h.station) == stationSize && all(h.station, isAlnum) &&
		len(h.time) == wordSize && all(h.time, isDigit)
}

// isWMOID is stricter with a short id, lest ordinary words pass for a heading.
func isWMOID(id []byte) bool {
	const letters = len("TTAA")
	return len(id) == wordSize && all(id, isAlnum) ||
		len(id) >= letters && all(id[:letters], isUpper) && all(id[letters:], isDigit)
}

// awipsID returns the first line of text if it is shaped like an AWIPS id.
func awipsID(text []byte) []byte {
	const shortest, longestLine = 3, len("AFDBOX\r\r\n")
	line, _, ended := bytes.Cut(text[:min(len(text), longestLine)], []byte{'\n'})
	if !ended && len(text) > wordSize {
		return nil
	}
	id, rest := cutWord(line, wordSize)
	if len(id) < shortest || !isLetter(line[0]) || !all(id, isAlnum) || !all(rest, isSpace) {
		return nil
	}
	return id
}

// cutWord skips white space, then takes at most limit bytes that are not.
func cutWord(text []byte, limit int) (word, rest []byte) {
	text = text[span(text, isSpace):]
	n := 0
	for n < min(limit, len(text)) && !isSpace(text[n]) && text[n] != 0 {
		n++
	}
	return text[:n], text[n:]
}

// span counts the leading bytes of text that are in a class.
func span(text []byte, in func(byte) bool) int {
	for i, c := range text {
		if !in(c) {
			return i
		}
	}
	return len(text)
}

func all(text []byte, in func(byte) bool) bool { return span(text, in) == len(text) }

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool { return isUpper(c &^ caseBit) }
func isAlnum(c byte) bool  { return isLetter(c) || isDigit(c) }
func isSpace(c byte) bool  { return c == ' ' || '\t' <= c && c <= '\r' }

// caseBit is set in a lower-case ASCII letter.
const caseBit = 0x20
