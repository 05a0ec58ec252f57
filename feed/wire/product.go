package wire

import (
	"errors"
	"time"

	"example.com/nbspd/feed"
)

// Offsets in a product's meta. The texts follow their lengths.
const (
	atBodySum  = 0
	atEpoch    = 4
	atSeq      = 8
	atArrived  = 16
	atTime     = 24
	atID       = 32
	atViaSpool = 48
	atViaEpoch = 56
	atViaSeq   = 60
	atSBN      = 68
	atEvent    = 76
	atLengths  = 77
	atTexts    = atLengths + textCount

	textCount = 9
)

// MaxHead is the longest that a product frame can be before its body.
const MaxHead = HeaderSize + atTexts + textCount*feed.MaxText

// ErrMalformed means that a frame passed its checksum but makes no sense.
var ErrMalformed = errors.New("malformed frame")

// A Stamp is what a spool adds to a product when it stores it.
type Stamp struct {
	Epoch   uint32
	Seq     uint64
	Arrived int64 // Unix nanoseconds, never less than the record before
	// Via is the product's position at the master that it came from, which is
	// how a slave's position is stored atomically with the product.
	Via feed.Position
}

func texts(p *feed.Product) [textCount]string {
	h := &p.Heading
	return [...]string{p.Key, p.Name, p.Origin, p.Tag, h.WMOID, h.Station, h.Time, h.BBB, h.AWIPS}
}

// Valid reports whether p can be put in a frame and stored.
func Valid(p *feed.Product) bool {
	for _, text := range texts(p) {
		if len(text) > feed.MaxText {
			return false
		}
	}
	return p.Key != "" && p.Event.Valid() && (p.Event != feed.Remove || len(p.Body) == 0)
}

// HeadLen returns how many bytes AppendHead adds for p.
func HeadLen(p *feed.Product) int {
	n := HeaderSize + atTexts
	for _, text := range texts(p) {
		n += len(text)
	}
	return n
}

// AppendHead appends the frame of a valid product, up to where p.Body belongs.
func AppendHead(b []byte, p *feed.Product, s Stamp) []byte {
	start := len(b)
	b = append(b, make([]byte, HeaderSize+atTexts)...)
	m := b[start+HeaderSize:]
	be.PutUint32(m[atBodySum:], bodySum(p.Body))
	be.PutUint32(m[atEpoch:], s.Epoch)
	be.PutUint64(m[atSeq:], s.Seq)
	be.PutUint64(m[atArrived:], uint64(s.Arrived))
	if !p.Time.IsZero() {
		be.PutUint64(m[atTime:], uint64(p.Time.UnixNano()))
	}
	copy(m[atID:], p.ID[:])
	be.PutUint64(m[atViaSpool:], uint64(s.Via.Spool))
	be.PutUint32(m[atViaEpoch:], s.Via.Epoch)
	be.PutUint64(m[atViaSeq:], s.Via.Seq)
	be.PutUint32(m[atSBN:], p.SBN.Number)
	m[atSBN+4], m[atSBN+5], m[atSBN+6], m[atSBN+7] = p.SBN.Type, p.SBN.Category, p.SBN.Code, p.SBN.Channel
	m[atEvent] = byte(p.Event)
	all := texts(p)
	for i, text := range all {
		m[atLengths+i] = byte(len(text))
	}
	for _, text := range all {
		b = append(b, text...)
	}
	seal(b[start:], TypeProduct, len(p.Body))
	return b
}

// A Head is the header and meta of a product frame that has been checked.
type Head []byte

// ParseHead checks the product frame that starts b, all but its body.
func ParseHead(h Header, b []byte) (Head, error) {
	if !h.Intact(b) {
		return nil, ErrChecksum
	}
	return checkProduct(h, b)
}

func checkProduct(h Header, b []byte) (Head, error) {
	if (h.Type != TypeProduct && h.Type != TypeNotice) || h.Meta < atTexts {
		return nil, ErrMalformed
	}
	m := b[HeaderSize:h.Head()]
	size := atTexts
	for _, n := range m[atLengths:atTexts] {
		size += int(n)
	}
	if size != len(m) || !feed.Event(m[atEvent]).Valid() {
		return nil, ErrMalformed
	}
	return b[:h.Head()], nil
}

// Size returns the length of the product's body.
func (h Head) Size() int { return int(be.Uint32(h[8:])) }

// Epoch returns the epoch of the stamp.
func (h Head) Epoch() uint32 { return be.Uint32(h[HeaderSize+atEpoch:]) }

// Seq returns the sequence number of the stamp.
func (h Head) Seq() uint64 { return be.Uint64(h[HeaderSize+atSeq:]) }

// Stamp returns what the spool added.
func (h Head) Stamp() Stamp {
	m := h[HeaderSize:]
	via := feed.Position{
		Spool: feed.SpoolID(be.Uint64(m[atViaSpool:])),
		Epoch: be.Uint32(m[atViaEpoch:]),
		Seq:   be.Uint64(m[atViaSeq:]),
	}
	return Stamp{h.Epoch(), h.Seq(), int64(be.Uint64(m[atArrived:])), via}
}

// Matches reports whether body is the one that the frame was written with.
func (h Head) Matches(body []byte) bool {
	return len(body) == h.Size() && be.Uint32(h[HeaderSize+atBodySum:]) == bodySum(body)
}

// AppendNotice appends the frame that stands for the product without its body.
func (h Head) AppendNotice(b []byte) []byte {
	return appendHead(b, TypeNotice, h[HeaderSize:], h.Size())
}

// Decode sets every field of p but Body. Nothing in p refers to h afterwards.
func (h Head) Decode(p *feed.Product, spool feed.SpoolID) {
	m := h[HeaderSize:]
	p.Position = feed.Position{Spool: spool, Epoch: h.Epoch(), Seq: h.Seq()}
	p.Time = time.Time{}
	if nanos := int64(be.Uint64(m[atTime:])); nanos != 0 {
		p.Time = time.Unix(0, nanos).UTC()
	}
	p.ID = feed.ID(m[atID:])
	p.SBN = feed.SBN{Number: be.Uint32(m[atSBN:]), Type: m[atSBN+4], Category: m[atSBN+5], Code: m[atSBN+6], Channel: m[atSBN+7]}
	p.Event = feed.Event(m[atEvent])
	p.Size = h.Size()

	// One allocation serves all the texts.
	rest, lengths := string(m[atTexts:]), m[atLengths:atTexts]
	cut := func(i int) (text string) {
		text, rest = rest[:lengths[i]], rest[lengths[i]:]
		return text
	}
	p.Key, p.Name, p.Origin, p.Tag = cut(0), cut(1), cut(2), cut(3)
	p.Heading = feed.Heading{WMOID: cut(4), Station: cut(5), Time: cut(6), BBB: cut(7), AWIPS: cut(8)}
}
