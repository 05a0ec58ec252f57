// Package sbn reads and writes the frames of the Satellite Broadcast Network,
// and puts products together from them.
//
// One UDP datagram is one frame. Integers are big-endian.
//
//	frame header, 16 bytes
//	   0  0xFF           2  version and words   4  command      5  data stream
//	   6  source         8  frame sequence     12  run         14  sum of bytes 0-13
//	product definition, 16 bytes, in data frames
//	   0  version and words   1  flags          2  length of this header and the next
//	   4  block number        6  data offset    8  data size   12  product sequence
//	product specific, 36 bytes, in block 0
//	   2  length    4  version    5  status    10  type    11  category    12  code
//	  14  fragment count, where 0 means 1      20  original product sequence
package sbn

import (
	"encoding/binary"
	"errors"
)

// MaxFrameSize is the length of the largest frame.
const MaxFrameSize = 5200

const (
	frameHeaderSize = 16
	definitionSize  = 16
	specificSize    = 36
	timeSize        = 32 // what follows the header of a time frame
	versionAndWords = 0x14

	commandData = 3
	commandTime = 5

	flagStart       = 0x01
	flagInProgress  = 0x02
	flagEnd         = 0x04
	flagError       = 0x08
	flagCompressed  = 0x10
	flagAbort       = 0x20
	flagMoreHeaders = 0x40

	statusRetransmission = 0x10
)

var be = binary.BigEndian

// The ways in which a datagram can fail to be a frame.
var (
	errHeader   = errors.New("no frame header with a valid checksum")
	errLength   = errors.New("the frame's length is not what its headers say")
	errSpecific = errors.New("a first block has no product-specific header")
)

// A frame is a parsed datagram, and points into it.
type frame struct {
	sequence uint32
	run      uint16

	hasBlock bool // false for time, test and filler frames
	product  uint32
	block    int
	flags    byte
	clear    int // the data offset: leading bytes of data that are not compressed
	data     []byte
	specific []byte // of block 0
}

// parseFrame reads a datagram. Unless the error is errHeader, the frame's
// sequence and run are valid.
func parseFrame(b []byte) (frame, error) {
	if !hasHeader(b) {
		return frame{}, errHeader
	}
	f := frame{sequence: be.Uint32(b[8:]), run: be.Uint16(b[12:])}
	if b[4] != commandData {
		return f, nil
	}
	start, size := dataExtent(b)
	if start == 0 || start+size != len(b) || len(b) > MaxFrameSize {
		return f, errLength
	}
	definition := b[frameHeaderSize:]
	f.flags = definition[1]
	f.block = int(be.Uint16(definition[4:]))
	f.clear = int(be.Uint16(definition[6:]))
	f.product = be.Uint32(definition[12:])
	f.data = b[start:]
	specific := b[frameHeaderSize+definitionSize : start]
	switch {
	case f.clear > size:
		return f, errLength
	case f.flags == 0 && len(specific) == 0:
		return f, nil
	case f.block == 0 && len(specific) >= specificSize:
		f.specific = specific
	case f.block == 0 && !f.aborts():
		return f, errSpecific
	}
	f.hasBlock = true
	return f, nil
}

func (f *frame) aborts() bool { return f.flags&(flagAbort|flagError) != 0 }

func hasHeader(b []byte) bool {
	return len(b) >= frameHeaderSize && b[0] == 0xFF && be.Uint16(b[14:]) == headerSum(b)
}

func headerSum(b []byte) (sum uint16) {
	for _, c := range b[:14] {
		sum += uint16(c)
	}
	return sum
}

// dataExtent returns where a data frame says that its data lies, or zeros.
func dataExtent(b []byte) (start, size int) {
	const bare, first = frameHeaderSize + definitionSize, frameHeaderSize + definitionSize + specificSize
	if len(b) < bare {
		return 0, 0
	}
	length, size := int(be.Uint16(b[frameHeaderSize+2:])), int(be.Uint16(b[frameHeaderSize+8:]))
	switch {
	case length < definitionSize:
		return 0, 0
	case length == bare || length == first: // Nbsp's sender counts the frame header in
		return length, size
	}
	return frameHeaderSize + length, size
}

// FrameSize returns the length of the frame at the start of b, going by its
// first 32 bytes, or 0 if no frame starts there.
func FrameSize(b []byte) int {
	switch {
	case !hasHeader(b):
		return 0
	case b[4] == commandTime:
		return frameHeaderSize + timeSize
	case b[4] != commandData:
		return frameHeaderSize
	}
	if start, size := dataExtent(b); start+size <= MaxFrameSize {
		return start + size
	}
	return 0
}

// StartsProduct reports whether a datagram is the first frame of a product.
func StartsProduct(datagram []byte) bool {
	f, err := parseFrame(datagram)
	return err == nil && f.specific != nil
}
