package sbn

import (
	"iter"

	"example.com/nbspd/feed"
)

const (
	// BlockSize is how much of a product an Encoder puts in each frame.
	BlockSize = 4000
	// MaxProductSize is the most that a 16-bit fragment count can cover.
	MaxProductSize = BlockSize * 0xFFFF

	dataStream = 5 // the NOAAPort option channel
)

// An Encoder makes the frames of one channel, laid out as on the broadcast.
type Encoder struct {
	// Sequence is the number of the next frame.
	Sequence uint32
	// Run tells a receiver that frames with another run were numbered afresh.
	Run uint16

	buf [MaxFrameSize]byte
}

// Frames yields the frames of a body of at most MaxProductSize bytes. Each is
// valid until the next. Original, if not 0, marks the product as a
// retransmission of the one with that number.
func (e *Encoder) Frames(body []byte, numbers feed.SBN, original uint32) iter.Seq[[]byte] {
	if len(body) > MaxProductSize {
		panic("sbn: product is larger than MaxProductSize")
	}
	return func(yield func([]byte) bool) {
		count := max(1, (len(body)+BlockSize-1)/BlockSize)
		for block := range count {
			data := body[block*BlockSize : min(len(body), (block+1)*BlockSize)]
			flags, headers := byte(flagInProgress), definitionSize
			if block == 0 {
				flags, headers = flags|flagStart|flagMoreHeaders, headers+specificSize
			}
			if block == count-1 {
				flags |= flagEnd
			}
			b := e.startFrame(commandData, headers)
			definition := b[frameHeaderSize:]
			definition[0], definition[1] = versionAndWords, flags
			be.PutUint16(definition[2:], uint16(headers))
			be.PutUint16(definition[4:], uint16(block))
			be.PutUint16(definition[8:], uint16(len(data)))
			definition[10], definition[11] = 1, 1 // records a block, blocks a record
			be.PutUint32(definition[12:], numbers.Number)
			if block == 0 {
				putSpecific(definition[definitionSize:], numbers, count, original)
			}
			if !yield(append(b, data...)) {
				return
			}
		}
	}
}

func putSpecific(b []byte, numbers feed.SBN, fragments int, original uint32) {
	b[0], b[3], b[4], b[5] = 1, specificSize, 0x10, 0x01 // as the broadcast has them
	b[10], b[11], b[13] = numbers.Type, numbers.Category, numbers.Code
	if fragments > 1 {
		be.PutUint16(b[14:], uint16(fragments))
	}
	if original != 0 {
		b[5] |= statusRetransmission
		be.PutUint32(b[20:], original)
	}
}

// startFrame returns the next frame header, followed by some zeros.
func (e *Encoder) startFrame(command byte, zeros int) []byte {
	b := e.buf[:frameHeaderSize+zeros]
	clear(b)
	b[0], b[2], b[4], b[5], b[6] = 0xFF, versionAndWords, command, dataStream, 1
	be.PutUint32(b[8:], e.Sequence)
	be.PutUint16(b[12:], e.Run)
	be.PutUint16(b[14:], headerSum(b))
	e.Sequence++
	return b
}
