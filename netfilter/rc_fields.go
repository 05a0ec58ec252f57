package netfilter

import (
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/feed"
)

// An rcField is one of Nbsp's rc() variables.
type rcField struct {
	field
	// numeric says that it is always a number, and so can stand as a truth value.
	numeric bool
}

type textOf = func(p *feed.Product, buf *buffer) string

// rcFields returns the rc() variables by name.
func (site Site) rcFields() map[string]*rcField {
	fields := map[string]*rcField{}
	add := func(name string, text textOf) *rcField {
		fields[name] = &rcField{field: field{name: name, text: text, cost: costWord}}
		return fields[name]
	}
	for name, number := range site.rcNumbers() {
		add(name, func(p *feed.Product, buf *buffer) string {
			return buf.keep(strconv.AppendInt((*buf)[:0], number(p), 10))
		}).numeric = true
	}
	for name, part := range rcKeyParts {
		add(name, func(p *feed.Product, _ *buffer) string { return part(splitKey(p.Key)) })
		add(strings.ToUpper(name), func(p *feed.Product, buf *buffer) string {
			return buf.keep(appendUpper((*buf)[:0], part(splitKey(p.Key))))
		})
	}
	for name, layout := range rcTimes {
		add(name, func(p *feed.Product, buf *buffer) string { return buf.keep(issued(p).AppendFormat((*buf)[:0], layout)) })
	}
	add("fname", func(p *feed.Product, _ *buffer) string { return p.Key })
	add("fbasename", func(p *feed.Product, _ *buffer) string { return p.Name })
	add("fpath", func(p *feed.Product, _ *buffer) string { return site.SpoolDir + "/" + p.Path() })
	add("wmotime", func(p *feed.Product, _ *buffer) string { return p.Heading.Time })
	add("WMOHEADER", wmoHeader)
	body := add("body", func(p *feed.Product, _ *buffer) string { return site.body(p) })
	body.cost, body.latin1 = costBody, true
	return fields
}

func (site Site) rcNumbers() map[string]func(*feed.Product) int64 {
	// Nbsp prints the four small numbers as signed bytes.
	return map[string]func(*feed.Product) int64{
		"seq":     func(p *feed.Product) int64 { return int64(p.SBN.Number) },
		"type":    func(p *feed.Product) int64 { return int64(int8(p.SBN.Type)) },
		"cat":     func(p *feed.Product) int64 { return int64(int8(p.SBN.Category)) },
		"code":    func(p *feed.Product) int64 { return int64(int8(p.SBN.Code)) },
		"npchidx": func(p *feed.Product) int64 { return int64(int8(p.SBN.Channel)) },
		"seconds": func(p *feed.Product) int64 { return issued(p).Unix() },
		"txtflag": func(p *feed.Product) int64 { return textFlag(site.body(p)) },
	}
}

var rcTimes = map[string]string{
	"yyyy": "2006", "m": "01", "d": "02", "H": "15", "M": "04",
	"ym": "200601", "ymd": "20060102", "hm": "1504", "ymdh": "2006010215", "ymdhm": "200601021504",
	"ymd_h": "20060102_15", "ymd_hm": "20060102_1504",
}

// keyParts are the pieces of a key, station_wmoid-awips or station_wmoid+nawips.
type keyParts struct{ station, wmoid, awips, nawips string }

var rcKeyParts = map[string]func(keyParts) string{
	"station": func(k keyParts) string { return k.station },
	"wmoid":   func(k keyParts) string { return k.wmoid },
	"wmoid1":  func(k keyParts) string { return k.wmoid[:min(3, len(k.wmoid))] },
	"wmoid2":  func(k keyParts) string { return k.wmoid[min(3, len(k.wmoid)):] },
	"awips":   func(k keyParts) string { return k.awips },
	"awips1":  func(k keyParts) string { return k.awips[:min(3, len(k.awips))] },
	"awips2":  func(k keyParts) string { return k.awips[min(3, len(k.awips)):] },
	"nawips":  func(k keyParts) string { return k.nawips },
}

// splitKey stops at the first surprise, as Nbsp's scan does.
func splitKey(key string) (k keyParts) {
	k.station, key = cutLower(key)
	if k.station == "" || !strings.HasPrefix(key, "_") {
		return k
	}
	switch k.wmoid, key = cutLower(key[1:]); {
	case k.wmoid == "":
	case strings.HasPrefix(key, "-"):
		k.awips, _ = cutLower(key[1:])
	case strings.HasPrefix(key, "+") && !strings.Contains(key, "-"):
		k.nawips, _ = cutLower(key[1:])
	}
	return k
}

// cutLower splits text after its leading lower-case letters and digits.
func cutLower(text string) (word, rest string) {
	n := 0
	for n < len(text) && (text[n]-'a' < 26 || text[n]-'0' < 10) {
		n++
	}
	return text[:n], text[n:]
}

func appendUpper(dst []byte, word string) []byte {
	for _, c := range []byte(word) {
		if c >= 'a' {
			c -= 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}

func wmoHeader(p *feed.Product, buf *buffer) string {
	if p.Heading.IsZero() {
		return ""
	}
	k := splitKey(p.Key)
	b := append(appendUpper((*buf)[:0], k.wmoid), ' ')
	b = append(appendUpper(b, k.station), ' ')
	return buf.keep(append(b, p.Heading.Time...))
}

// issued returns the time in the heading, which gives no month: it is the last
// one that puts the time no later than a day after the product's arrival.
func issued(p *feed.Product) time.Time {
	arrived := p.Time.UTC()
	ddhhmm, err := strconv.Atoi(p.Heading.Time)
	if err != nil {
		return arrived
	}
	limit := arrived.Add(24 * time.Hour)
	for back := range time.Month(3) {
		day := time.Date(limit.Year(), limit.Month()-back, ddhhmm/10000, 0, 0, 0, 0, time.UTC)
		if day.Day() == ddhhmm/10000 && !day.After(limit) {
			return day.Add(time.Duration(ddhhmm/100%100)*time.Hour + time.Duration(ddhhmm%100)*time.Minute)
		}
	}
	return arrived
}

// binaryKeys mark the products whose body Nbsp does not read.
var binaryKeys = []string{"_sdus", "_ti", "_ixt", "+grib", "+bufr"}

func (site Site) body(p *feed.Product) string {
	for _, mark := range binaryKeys {
		if site.NoBody || strings.Contains(p.Key, mark) {
			return ""
		}
	}
	return head(p)
}

// textFlag is 1 if all of body after a CCB's length is printable, white space
// or one of the control characters that bulletins use.
func textFlag(body string) int64 {
	const ccbSize = 24
	if len(body) <= ccbSize {
		return 0
	}
	for _, c := range []byte(body[ccbSize:]) {
		switch {
		case ' ' <= c && c <= '~', '\t' <= c && c <= '\r', c >= 0xa0 && c != 0xad:
		case c == 0x01, c == 0x03, c == 0x17, c == 0x1e, c == 0x85:
		default:
			return 0
		}
	}
	return 1
}
