package natsfeed

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

const (
	version = "1"

	versionHeader  = "Nbsp-Version"
	eventHeader    = "Nbsp-Event"
	timeHeader     = "Nbsp-Time"
	sbnHeader      = "Nbsp-Sbn"
	sizeHeader     = "Nbsp-Size"
	digestHeader   = "Nbsp-Digest"
	partsHeader    = "Nbsp-Parts"
	partSizeHeader = "Nbsp-Part-Size"

	sbnFormat = "%d %d %d %d %d"

	// headroom is kept free in a message for a part's headers, and the server's.
	headroom = 512
	// maxPartSize keeps parts small where the server would take far more.
	maxPartSize = 1 << 20
)

// ErrDamaged marks a product that can never be read from its messages.
var ErrDamaged = errors.New("damaged message")

type textHeader struct {
	name string
	text *string
}

// textHeaders are percent-encoded, as a key may hold any byte.
func textHeaders(p *feed.Product) [9]textHeader {
	h := &p.Heading
	return [...]textHeader{
		{"Nbsp-Key", &p.Key}, {"Nbsp-Name", &p.Name}, {"Nbsp-Tag", &p.Tag}, {"Nbsp-Origin", &p.Origin},
		{"Nbsp-Wmoid", &h.WMOID}, {"Nbsp-Station", &h.Station}, {"Nbsp-Ddhhmm", &h.Time}, {"Nbsp-Bbb", &h.BBB}, {"Nbsp-Awips", &h.AWIPS},
	}
}

func digest(body []byte) string {
	sum := xxh3.Hash128(body).Bytes()
	return hex.EncodeToString(sum[:])
}

// Encode returns a product's message and, if the body does not fit in
// maxMessage bytes, the parts that must be stored before it. They share p.Body.
func (l Layout) Encode(p *feed.Product, maxMessage int) (message *nats.Msg, parts []*nats.Msg) {
	sum := digest(p.Body)
	header := nats.Header{
		jetstream.MsgIDHeader: {p.ID.String()},
		versionHeader:         {version},
		eventHeader:           {p.Event.String()},
		timeHeader:            {p.Time.UTC().Format(time.RFC3339Nano)},
		sbnHeader:             {fmt.Sprintf(sbnFormat, p.SBN.Number, p.SBN.Type, p.SBN.Category, p.SBN.Code, p.SBN.Channel)},
		sizeHeader:            {strconv.Itoa(len(p.Body))},
		digestHeader:          {sum},
	}
	size := len(p.Body) + 2*headroom // the headers so far take less than one
	for _, h := range textHeaders(p) {
		if text := url.PathEscape(*h.text); text != "" {
			header.Set(h.name, text)
			size += len(h.name) + len(text) + len(": \r\n")
		}
	}
	message = &nats.Msg{Subject: l.Subject(p), Header: header}
	if size <= maxMessage {
		message.Data = p.Body
		return message, nil
	}
	// Two masters' copies of a product can differ in their CCB, and their servers
	// in limits. Parts are named for exactly what they hold, so they cannot mix.
	partSize := max(headroom, min(maxMessage-headroom, maxPartSize))
	name := fmt.Sprintf("%s.%s-%d", l.partPrefix, sum, partSize)
	header.Set(partsHeader, name)
	header.Set(partSizeHeader, strconv.Itoa(partSize))
	for data := range slices.Chunk(p.Body, partSize) {
		subject := partSubject(name, len(parts))
		id := p.ID.String() + "." + strings.TrimPrefix(subject, l.partPrefix+".")
		parts = append(parts, &nats.Msg{Subject: subject, Header: nats.Header{jetstream.MsgIDHeader: {id}}, Data: data})
	}
	return message, parts
}

func partSubject(name string, i int) string { return name + "." + strconv.Itoa(i) }

// Subject returns the subject of a product's message.
func (l Layout) Subject(p *feed.Product) string {
	return l.prefix + "." + token(p.Heading.Station) + "." + token(p.Heading.WMOID) + "." + token(p.Heading.AWIPS)
}

// token makes any text into one word of a subject, and never a wildcard.
func token(text string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(text)), "_")
}

// An Envelope is a decoded message. If its body is in parts, Body is nil until
// Conn.Complete has fetched them.
type Envelope struct {
	feed.Product
	digest   string
	parts    string
	partSize int
}

// Decode reads a message. One that no node wrote is taken as a file would be.
func Decode(subject string, header nats.Header, data []byte) (Envelope, error) {
	switch v := header.Get(versionHeader); v {
	case version:
	case "":
		return Envelope{Product: feed.New(data, subject)}, nil
	default:
		return Envelope{}, fmt.Errorf("the stream has messages of version %.20q, and this node reads version %s; upgrade it", v, version)
	}
	e := Envelope{digest: header.Get(digestHeader), parts: header.Get(partsHeader)}
	if err := e.readHeader(header); err != nil {
		return Envelope{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if e.parts != "" {
		return e, nil
	}
	return e, e.setBody(data)
}

func (e *Envelope) readHeader(header nats.Header) error {
	var err error
	for _, h := range textHeaders(&e.Product) {
		if *h.text, err = url.PathUnescape(header.Get(h.name)); err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
	}
	id, err := hex.DecodeString(header.Get(jetstream.MsgIDHeader))
	if err != nil || len(id) != len(e.ID) {
		return errors.New("the message id is not a product's identity")
	}
	e.ID = feed.ID(id)
	if e.Size, err = strconv.Atoi(header.Get(sizeHeader)); err != nil || e.Size < 0 {
		return errors.New(sizeHeader + " is not a size")
	}
	if e.partSize, err = strconv.Atoi(header.Get(partSizeHeader)); e.parts != "" && (err != nil || e.partSize < headroom) {
		return errors.New(partSizeHeader + " is not a part's size")
	}
	if e.parts != "" && (!subjectPattern.MatchString(e.parts) || len(e.parts) > 2*feed.MaxText) {
		return errors.New(partsHeader + " is not a subject")
	}
	_, err = fmt.Sscanf(header.Get(sbnHeader), sbnFormat, &e.SBN.Number, &e.SBN.Type, &e.SBN.Category, &e.SBN.Code, &e.SBN.Channel)
	return errors.Join(err, e.Event.UnmarshalText([]byte(header.Get(eventHeader))), e.Time.UnmarshalText([]byte(header.Get(timeHeader))))
}

func (e *Envelope) setBody(body []byte) error {
	if len(body) != e.Size || digest(body) != e.digest {
		return fmt.Errorf("%w: the body does not have the size and digest that its headers give", ErrDamaged)
	}
	e.Body = body
	return nil
}
