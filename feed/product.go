// Package feed defines the product: its heading, its names, its identity and
// its place in a spool. Every other package speaks in these types.
package feed

import (
	"encoding/hex"
	"fmt"
	"strings"
	"time"
)

// A Product is one sample of a keyed value: a bulletin, an image or a grid.
type Product struct {
	// Key is Nbsp's fname, such as "kbox_fxus61-afdbox", or what the publisher gave.
	Key string
	// Event says what the sample does to its key. The first node to store a
	// product turns Set into Add or Update.
	Event Event
	// Tag names the updater that applies a PartialUpdate.
	Tag string
	// Time and Origin are when and by which node the product was first
	// stored. That node fills them in where they are zero.
	Time   time.Time
	Origin string
	// ID is equal for two copies of one product.
	ID ID

	// Heading is zero for a product that has none.
	Heading Heading
	// Name is Nbsp's fbasename, such as "kbox_fxus61-afdbox.011200_1001". A
	// product with no heading keeps the name of its file, or its key. It may
	// come from a peer: use Path to put it in a file system.
	Name string
	SBN  SBN

	// Position is where the product was read from; zero for a new one.
	Position Position

	// Size is the length of the whole body. Body is shorter only where a
	// reader asked for less, and in a rule, which sees the first HeadSize bytes.
	Size int
	Body []byte
}

// HeadSize is how much of a body a rule can see.
const HeadSize = 512

// MaxText is the longest key, tag, origin, name or heading field, in bytes.
const MaxText = 255

// IsWhole reports whether the body is a complete value. Consumers that know
// nothing of events must be given only such products.
func (p *Product) IsWhole() bool { return p.Event != Remove && p.Event != PartialUpdate }

// A Heading is the WMO abbreviated heading and the AWIPS line after it, in upper case.
type Heading struct {
	WMOID   string // TTAAii
	Station string // CCCC
	Time    string // DDHHMM
	BBB     string
	AWIPS   string
}

// IsZero reports whether the product had no heading.
func (h Heading) IsZero() bool { return h.WMOID == "" }

// SBN holds the broadcast's numbers for a product, as Nbsp passes them on.
type SBN struct {
	// Number is the product sequence number. A product that was never
	// broadcast takes one from its identity, so every node names it alike.
	Number   uint32
	Type     uint8
	Category uint8
	Code     uint8
	// Channel is the position in the multicastip list, from 0.
	Channel uint8
}

// An ID is a product's identity.
type ID [16]byte

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// An Event is what a sample does to the value of its key.
type Event uint8

// The events. Their numbers are part of the disk and wire formats.
const (
	Set           Event = iota // Add or Update, whichever applies; never seen by a reader
	Add                        // the key had no value
	Update                     // the body replaces the value
	Remove                     // the key is withdrawn; there is no body
	PartialUpdate              // the body is a change for the updater named by Tag
)

var eventNames = [...]string{"set", "add", "update", "remove", "partialupdate"}

// Valid reports whether e is one of the events above.
func (e Event) Valid() bool { return int(e) < len(eventNames) }

func (e Event) String() string {
	if !e.Valid() {
		return fmt.Sprintf("event(%d)", uint8(e))
	}
	return eventNames[e]
}

// MarshalText returns the event's name.
func (e Event) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText reads an event's name in any letter case.
func (e *Event) UnmarshalText(text []byte) error {
	for i, name := range eventNames {
		if strings.EqualFold(name, string(text)) {
			*e = Event(i)
			return nil
		}
	}
	return fmt.Errorf("unknown event %q", text)
}
