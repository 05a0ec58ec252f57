package wire

import "hash/crc32"

// A BodyCheck is Head.Matches for a body that is read in pieces.
type BodyCheck struct{ want, got uint32 }

// BodyCheck returns a check that has seen nothing yet, and does not refer to h.
func (h Head) BodyCheck() BodyCheck { return BodyCheck{want: be.Uint32(h[HeaderSize+atBodyCRC:])} }

// Add takes in the next piece.
func (c *BodyCheck) Add(piece []byte) { c.got = crc32.Update(c.got, castagnoli, piece) }

// Matches reports whether the pieces are the body that the frame was written with.
func (c *BodyCheck) Matches() bool { return c.got == c.want }
