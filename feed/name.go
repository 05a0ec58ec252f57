package feed

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// unnamed is the key of a product with neither a heading nor a file name.
	unnamed = "unnamed"
	// maxSafeName leaves room in a file name for a number and a temporary suffix.
	maxSafeName = 200
	// suffixWindow is how much of the text after a heading decides the name.
	suffixWindow = len("AFDBOX\r\r\n")
)

// New makes a product of the contents of a file, which it does not copy. The
// product is named as Nbsp would have named it on the broadcast, or, if it has
// no heading, for the file.
func New(body []byte, fileName string) Product {
	p := Product{Size: len(body), Body: body}
	h, ok := findHeading(body)
	p.ID = identify(body, h, ok)
	p.SBN.Number = binary.BigEndian.Uint32(p.ID[:])
	if !ok {
		p.Key = cmp.Or(truncate(fileName, MaxText), unnamed)
		p.Name = p.Key
		return p
	}
	text := h.text(body)
	var window [suffixWindow + len(lineEnd)]byte
	switch {
	case isZlib(text): // on the broadcast only the clear bytes are looked at
		p.name(h, nil, nil)
	case bytes.HasSuffix(body[:h.end], []byte(lineEnd)):
		p.name(h, text, text)
	default:
		p.name(h, text, appendAsBroadcast(window[:0], text))
	}
	return p
}

// NewBroadcast makes a product of a reassembled body, named exactly as Nbsp
// names it. Head is the text that Nbsp looks at: the clear header if the
// first frame has one, or else the first block, inflated.
func NewBroadcast(body, head []byte, numbers SBN) Product {
	p := Product{ID: Identify(body), SBN: numbers, Size: len(body), Body: body}
	h, ok := findHeading(head)
	if !ok {
		p.Key, p.Name = unnamed, unnamed
		return p
	}
	p.name(h, head[h.end:], head[h.end:])
	return p
}

// appendAsBroadcast appends the start of text, with CR CR LF for each line end.
func appendAsBroadcast(dst, text []byte) []byte {
	for _, c := range text[:min(len(text), 2*suffixWindow)] {
		switch {
		case len(dst) >= suffixWindow:
			return dst
		case c == '\n':
			dst = append(dst, lineEnd...)
		case c != '\r':
			dst = append(dst, c)
		}
	}
	return dst
}

// name sets the heading, the key and the name, which share one allocation.
// Text is what follows the heading, and window is that as it would be broadcast.
func (p *Product) name(h headingLine, text, window []byte) {
	var space [96]byte
	b := space[:0]
	var ends [5]int
	for i, field := range [...][]byte{h.wmoid, h.station, h.time, h.bbb, awipsID(text)} {
		for _, c := range field {
			if isLetter(c) {
				c &^= caseBit
			}
			b = append(b, c)
		}
		ends[i] = len(b)
	}
	b = append(appendLower(b, h.station), '_')
	b = appendLower(b, h.wmoid)
	if mark, word := h.suffix(window); len(word) > 0 {
		b = appendLower(append(b, mark), word)
	}
	keyEnd := len(b)
	b = append(append(append(b, '.'), h.time...), '_')
	s := string(strconv.AppendUint(b, uint64(p.SBN.Number), 10))

	p.Heading = Heading{
		WMOID:   s[:ends[0]],
		Station: s[ends[0]:ends[1]],
		Time:    s[ends[1]:ends[2]],
		BBB:     s[ends[2]:ends[3]],
		AWIPS:   s[ends[3]:ends[4]],
	}
	p.Key, p.Name = s[ends[4]:keyEnd], s[ends[4]:]
}

// suffix follows Nbsp, quirks included, since sites' patterns depend on them:
// '-' marks what looks like an AWIPS line, and '+' any other first word.
func (h headingLine) suffix(text []byte) (mark byte, word []byte) {
	switch {
	case len(text) == 0:
		return 0, nil
	case isLetter(text[0]) && len(text) >= suffixWindow && text[suffixWindow-1] == '\n':
		word, _ = cutWord(text, wordSize)
		return '-', word
	case isLetter(text[0]):
		word = text[:min(len(text), wordSize)]
		return '+', word[:span(word, isAlnum)]
	case len(h.bbb) == 0 && h.spaces == 3: // after a stray space, the next word passes for BBB
		if word, _ = cutWord(text, wordSize); all(word, isAlnum) {
			return '+', word
		}
	}
	return '+', h.bbb
}

// appendLower appends part of a key. A dot is replaced along with the unsafe
// characters, because the first dot of a name ends its key.
func appendLower(dst, word []byte) []byte {
	for _, c := range word {
		switch {
		case isAlnum(c):
			c |= caseBit // which digits have already
		case c == '.' || strings.IndexByte(safePunctuation, c) < 0:
			c = '_'
		}
		dst = append(dst, c)
	}
	return dst
}

// Renumber sets the product's sequence number, and the name that follows from it.
func (p *Product) Renumber(n uint32) {
	p.SBN.Number = n
	if i := strings.LastIndexByte(p.Name, '_'); i >= 0 && !p.Heading.IsZero() {
		p.Name = p.Name[:i+1] + strconv.FormatUint(uint64(n), 10)
	}
}

// Path returns where the product belongs under a spool folder, with forward
// slashes. Whatever a peer named the product, the path stays inside the folder.
func (p *Product) Path() string {
	name := SafeName(cmp.Or(p.Name, p.Key))
	if p.Heading.IsZero() {
		return "other/" + strconv.FormatUint(p.Position.Seq, 10) + "_" + name
	}
	return SafeName(strings.ToLower(p.Heading.Station)) + "/" + name
}

// LDMID returns the identifier that LDM's patterns are written for:
// "TTAAii CCCC DDHHMM [BBB] [/pAWIPS]". With no heading, it is the key.
func (p *Product) LDMID() string {
	var space [64]byte
	return string(p.AppendLDMID(space[:0]))
}

// AppendLDMID appends LDMID to dst.
func (p *Product) AppendLDMID(dst []byte) []byte {
	h := &p.Heading
	if h.IsZero() {
		return append(dst, p.Key...)
	}
	dst = append(dst, h.WMOID...)
	dst = append(append(dst, ' '), h.Station...)
	dst = append(append(dst, ' '), h.Time...)
	if h.BBB != "" {
		dst = append(append(dst, ' '), h.BBB...)
	}
	if h.AWIPS != "" {
		dst = append(append(dst, " /p"...), h.AWIPS...)
	}
	return dst
}

// safePunctuation means nothing to a path, a shell or a Tcl list.
const safePunctuation = "._-+=,:@"

// SafeName makes any text into one file name: not empty, hidden or too long,
// and with '_' for all but letters, digits and harmless punctuation.
func SafeName(name string) string {
	name = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(safePunctuation, r) {
			return r
		}
		return '_'
	}, truncate(name, maxSafeName))
	if name == "" || name[0] == '.' {
		return "_" + strings.TrimPrefix(name, ".")
	}
	return name
}

// truncate cuts s to at most limit bytes, between characters.
func truncate(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit]
}
