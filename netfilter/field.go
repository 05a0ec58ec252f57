package netfilter

import (
	"strconv"
	"unsafe"

	"example.com/nbspd/feed"
)

// A field is a piece of text that rules can ask of a product.
type field struct {
	name string
	// text may return a view of buf or of the product's body, so the result
	// must be cloned if it is kept.
	text func(p *feed.Product, buf *buffer) string
	// cost orders the terms of a rule, so that a cheap one can spare a dear one.
	cost cost
	// latin1 says that each byte is a character, as in Tcl's binary strings.
	latin1 bool
}

type cost uint8

const (
	costNumber cost = iota
	costWord
	costLine
	costBody
)

// A buffer holds the text of a field that has to be put together.
type buffer []byte

// keep takes b, which was appended to (*buf)[:0], and returns it as text.
func (buf *buffer) keep(b []byte) string {
	*buf = b
	return view(b)
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

var bodyField = &field{name: "body", cost: costBody, text: func(p *feed.Product, _ *buffer) string { return head(p) }}

// termFields are the fields of netfilter.conf and of match terms.
var termFields = []*field{
	{name: "key", cost: costLine, text: func(p *feed.Product, _ *buffer) string { return p.Key }},
	{name: "station", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return p.Heading.Station }},
	{name: "wmoid", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return p.Heading.WMOID }},
	{name: "awips", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return p.Heading.AWIPS }},
	{name: "bbb", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return p.Heading.BBB }},
	{name: "channel", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return strconv.Itoa(int(p.SBN.Channel)) }},
	{name: "origin", cost: costLine, text: func(p *feed.Product, _ *buffer) string { return p.Origin }},
	{name: "event", cost: costWord, text: func(p *feed.Product, _ *buffer) string { return p.Event.String() }},
	{name: "id", cost: costLine, text: func(p *feed.Product, buf *buffer) string { return buf.keep(p.AppendLDMID((*buf)[:0])) }},
	bodyField,
}

func head(p *feed.Product) string { return view(p.Body[:min(len(p.Body), feed.HeadSize)]) }
