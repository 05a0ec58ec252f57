package wire

import "github.com/zeebo/xxh3"

// bodySum is the checksum of a body. With CRC-32C a receiver spent as long on
// checking a large one as the kernel did on delivering it.
func bodySum(body []byte) uint32 { return uint32(xxh3.Hash(body)) }

// A BodyCheck is Head.Matches for a body that is read in pieces.
type BodyCheck struct {
	want uint32
	got  *xxh3.Hasher
}

// BodyCheck returns a check that has seen nothing yet, and does not refer to h.
func (h Head) BodyCheck() BodyCheck { return BodyCheck{want: be.Uint32(h[HeaderSize+atBodySum:])} }

// Add takes the next piece.
func (c *BodyCheck) Add(piece []byte) { _, _ = c.hasher().Write(piece) } // never fails

// Matches reports whether the pieces so far are the whole body.
func (c *BodyCheck) Matches() bool { return uint32(c.hasher().Sum64()) == c.want }

func (c *BodyCheck) hasher() *xxh3.Hasher {
	if c.got == nil {
		c.got = xxh3.New()
	}
	return c.got
}
