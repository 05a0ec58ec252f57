package feed

// A Result is a node's answer to a product that it was offered.
type Result struct {
	Outcome Outcome
	// Seq is the product's sequence number or, for a duplicate, the original's.
	Seq uint64
}

// An Outcome says whether a product was stored, and if not, why.
type Outcome uint8

// The outcomes. Their numbers are part of the wire format.
const (
	Stored Outcome = iota
	Duplicate
	TooLarge
	Full
	Invalid
)

// Accepted reports whether the node has the product, or had it before.
func (o Outcome) Accepted() bool { return o == Stored || o == Duplicate }

func (o Outcome) String() string {
	switch o {
	case Stored:
		return "stored"
	case Duplicate:
		return "duplicate"
	case TooLarge:
		return "larger than max_product_size"
	case Full:
		return "the spool is full"
	default:
		return "not a valid product: it needs a key, and its key, tag and names may have at most 255 bytes"
	}
}
