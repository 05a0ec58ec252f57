package feed

import "fmt"

// A SpoolID tells one spool from every other, a wiped successor included.
type SpoolID uint64

// A Position names one product in one spool. A reader's position is that of
// the last product it has dealt with.
type Position struct {
	Spool SpoolID
	// Epoch changes at each start of the node, so a sequence number that a
	// power loss frees is never mistaken for its earlier use.
	Epoch uint32
	Seq   uint64
}

// IsZero reports whether p names no place at all.
func (p Position) IsZero() bool { return p == Position{} }

const positionFormat = "%016x-%08x-%d"

func (p Position) String() string {
	return fmt.Sprintf(positionFormat, uint64(p.Spool), p.Epoch, p.Seq)
}

// MarshalText returns a form of p that is safe to keep in a file.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (p *Position) UnmarshalText(text []byte) error {
	var q Position
	_, err := fmt.Sscanf(string(text), positionFormat, &q.Spool, &q.Epoch, &q.Seq)
	if err != nil || q.String() != string(text) {
		return fmt.Errorf("%q is not a position", text)
	}
	*p = q
	return nil
}

// A Gap tells a reader of products that it will never get. The range is of
// the sender's sequence numbers, and may include products that the reader's
// rules would not have passed.
type Gap struct {
	Reason GapReason `json:"reason"`
	// First and Last are zero for GapBreak, whose extent nobody knows.
	First uint64 `json:"first,omitempty"`
	Last  uint64 `json:"last,omitempty"`
}

// A GapReason says how the products of a Gap were lost.
type GapReason string

// The ways to lose products that a node had accepted.
const (
	GapEvicted GapReason = "evicted" // they left the spool before they were read
	GapDamaged GapReason = "damaged" // their records failed a checksum, or are missing
	GapExpired GapReason = "expired" // the reader asked to start further back than is allowed
	GapBreak   GapReason = "break"   // the spool was wiped, restored or cut short
)

// Count returns how many products the gap spans, or 0 if that is unknown.
func (g Gap) Count() uint64 {
	if g.Reason == GapBreak {
		return 0
	}
	return g.Last - g.First + 1
}

// Error describes the gap, so that it can travel in place of a product.
func (g Gap) Error() string {
	if g.Reason == GapBreak {
		return "the spool was wiped, restored or cut short: products may be missing or repeated"
	}
	return fmt.Sprintf("lost products %d to %d (%s)", g.First, g.Last, g.Reason)
}
