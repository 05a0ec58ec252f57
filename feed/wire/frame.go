// Package wire is the native protocol. Its product frame is also the record
// of the spool, so a run of records can be sent as it lies on disk.
// docs/formats.md gives the bytes.
package wire

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// Version is the version of the frames, on the wire and on disk.
const Version = 1

// Magic opens every connection. Nbsp's hellos, NBS1 and NBS2, are as long.
const Magic = "NBSP"

// A Type says what a frame carries.
type Type uint8

// The frames. The first two hold a product's fields and TypeResults a packed
// list; the others hold the JSON of the struct that they are named for.
const (
	TypeProduct Type = iota + 1
	TypeNotice       // a product without its body
	TypeResults
	TypeHello
	TypeSubscribe
	TypeHeartbeat
	TypeAck
	TypeGap
	TypeAnnounce
	TypePublish
	TypeCommand
	TypeReply // the body is the answer to a Command
	TypeError
)

// HeaderSize is the length of the fixed part of a frame:
//
//	0   4  CRC-32C of the rest of the header and the meta
//	4   1  type
//	5   1  check: the complement of the XOR of bytes 4 and 6 to 11
//	6   2  length of the meta
//	8   4  length of the body
//
// The check byte shows a damaged length before a reader waits for that many bytes.
const HeaderSize = 12

// MaxMeta is the longest meta part.
const MaxMeta = 1<<16 - 1

// ErrChecksum means that a frame is not as it was written.
var ErrChecksum = errors.New("a frame failed its checksum")

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// A Header is the fixed part of a frame.
type Header struct {
	Type Type
	Meta int
	Body int
}

// Head returns the length of the header and the meta.
func (h Header) Head() int { return HeaderSize + h.Meta }

// Len returns the length of the frame.
func (h Header) Len() int {
	if h.Type == TypeNotice {
		return h.Head()
	}
	return h.Head() + h.Body
}

func check(b []byte) byte { return ^(b[4] ^ b[6] ^ b[7] ^ b[8] ^ b[9] ^ b[10] ^ b[11]) }

// ParseHeader reads the first HeaderSize bytes of b.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < HeaderSize || b[5] != check(b) {
		return Header{}, ErrChecksum
	}
	return Header{Type(b[4]), int(be.Uint16(b[6:])), int(be.Uint32(b[8:]))}, nil
}

// Intact reports whether the header and meta at the start of b are as written.
func (h Header) Intact(b []byte) bool {
	return len(b) >= h.Head() && be.Uint32(b) == checksum(b[4:h.Head()])
}

// seal fills in the header at the start of head, which ends with the meta.
func seal(head []byte, t Type, body int) {
	head[4] = byte(t)
	be.PutUint16(head[6:], uint16(len(head)-HeaderSize))
	be.PutUint32(head[8:], uint32(body))
	head[5] = check(head)
	be.PutUint32(head, checksum(head[4:]))
}

// appendHead appends a frame up to its body.
func appendHead(b []byte, t Type, meta []byte, body int) []byte {
	start := len(b)
	b = append(append(b, make([]byte, HeaderSize)...), meta...)
	seal(b[start:], t, body)
	return b
}
