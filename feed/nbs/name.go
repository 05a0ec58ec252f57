package nbs

import (
	"encoding/binary"
	"fmt"
	"strings"

	"example.com/nbspd/feed"
)

// Nbsp's limits on a name, cccc_ttaaii[-awips|+other].ddhhmm_number.
const (
	maxStation = 4
	maxField   = 6
	maxFName   = 18 // the part before the dot
	maxName    = 36
)

// Name returns what Nbsp's slaves and filters know a product by. It is the
// product's own name if that comes from a heading and Nbsp would accept it.
// Any other product is filed under the station "none" with a number from its
// identity, because such a slave drops a name that it already has.
func Name(p *feed.Product) string {
	if _, ok := parseName(p.Name); ok && !p.Heading.IsZero() {
		return p.Name
	}
	// Seventeen digits are all that there is room for.
	number := binary.BigEndian.Uint64(p.ID[:]) >> 8
	return fmt.Sprintf("none_%s.%s_%d", stem(p.Key), p.Time.UTC().Format("021504"), number)
}

// stem returns the first letters and digits of a key, to stand for a WMO id.
func stem(key string) string {
	letters := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(key))
	if letters == "" {
		return "none"
	}
	return letters[:min(len(letters), maxField)]
}

// NewProduct makes a product of a body that came with Nbsp's name and numbers.
// A well-formed name is kept, and stands in for a heading that the body lacks
// or hides, so that the file lands where an Nbsp slave would put it.
func NewProduct(body []byte, name string, numbers feed.SBN) feed.Product {
	p := feed.New(body, name)
	p.SBN = numbers
	h, ok := parseName(name)
	if !ok {
		return p
	}
	p.Name = name
	p.Key, _, _ = strings.Cut(name, ".")
	if !strings.EqualFold(p.Heading.Station, h.Station) {
		p.Heading = feed.Heading{
			WMOID: strings.ToUpper(h.WMOID), Station: strings.ToUpper(h.Station),
			Time: h.Time, AWIPS: strings.ToUpper(h.AWIPS),
		}
	}
	return p
}

// parseName takes a name apart as an Nbsp slave does, keeping its letter case.
// Unlike that slave, it also refuses what is unsafe in a path or a line.
func parseName(name string) (feed.Heading, bool) {
	fname, rest, dotted := strings.Cut(name, ".")
	if !dotted || len(name) > maxName || !isWord(rest) {
		return feed.Heading{}, false
	}
	h, ok := parseFName(fname)
	if time, _, _ := strings.Cut(rest, "_"); len(time) == len("ddhhmm") {
		h.Time = time
	}
	return h, ok
}

func parseFName(fname string) (h feed.Heading, ok bool) {
	station, rest, _ := strings.Cut(fname, "_")
	wmoid, suffix, isAWIPS := strings.Cut(rest, "-")
	if isAWIPS {
		h.AWIPS = suffix
	} else {
		wmoid, suffix, _ = strings.Cut(rest, "+")
	}
	h.Station, h.WMOID = station, wmoid
	return h, station != "" && wmoid != "" && isWord(fname) &&
		len(station) <= maxStation && len(wmoid) <= maxField && len(suffix) <= maxField
}

func isWord(s string) bool {
	for i := range len(s) {
		if c := s[i]; c <= ' ' || c > '~' || c == '/' {
			return false
		}
	}
	return true
}
