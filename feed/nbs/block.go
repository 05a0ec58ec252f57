package nbs

import (
	"encoding/binary"
	"fmt"

	"example.com/nbspd/feed"
)

const (
	// BlockSize is the most data that an NBS1 packet carries.
	BlockSize = 64 << 10
	// MaxProductSize is the most that NBS1's 16-bit block count can cover.
	MaxProductSize int64 = BlockSize * 0xffff

	blockHeaderSize = 54
)

// A Block is an NBS1 packet: one part of a product. After the numbers come
//
//	 8  37  name, filled with NULs
//	45   1  zip flag, which Nbsp never sets and stores through
//	46   2  how many blocks the product has
//	48   2  which this is, from 1
//	50   4  length of the data
//	54      data
type Block struct {
	SBN   feed.SBN
	Name  string
	Count uint16
	Index uint16
	Data  []byte
}

// appendHeader adds the packet up to its data.
func (b *Block) appendHeader(dst []byte) []byte {
	start := len(dst)
	dst = appendStart(dst, b.SBN)
	dst = appendPadded(dst, b.Name, maxName+1)
	dst = append(dst, 0)
	dst = binary.BigEndian.AppendUint16(dst, b.Count)
	dst = binary.BigEndian.AppendUint16(dst, b.Index)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(b.Data)))
	seal(dst[start:], NBS1, b.Data)
	return dst
}

// KeepAlive returns a packet that an NBS1 slave passes over, but that restarts
// its read timer: a later block of a product that it never saw begin.
func KeepAlive() []byte { return (&Block{Index: 2}).appendHeader(nil) }

// IsKeepAlive reports whether b belongs to no product.
func (b *Block) IsKeepAlive() bool { return b.Count == 0 && b.Index != 1 }

// ReadBlock returns the next NBS1 packet. Its data is valid until the next call.
func (r *Reader) ReadBlock() (Block, error) {
	payload, err := r.payload(NBS1, blockHeaderSize)
	if err != nil {
		return Block{}, err
	}
	data := payload[blockHeaderSize:]
	if size := binary.BigEndian.Uint32(payload[50:]); size != uint32(len(data)) {
		return Block{}, fmt.Errorf("%w: it claims %d bytes of data and holds %d", ErrCorrupt, size, len(data))
	}
	return Block{
		SBN:   parseNumbers(payload),
		Name:  unpad(payload[numbersSize:][:maxName]),
		Count: binary.BigEndian.Uint16(payload[46:]),
		Index: binary.BigEndian.Uint16(payload[48:]),
		Data:  data,
	}, nil
}

// copyLimit is the size from which data costs more to copy than to list as a
// piece of its own in a gathered write.
const copyLimit = 2048

// An Encoder turns products into NBS1 packets for one gathered write. The zero
// value is ready for use.
type Encoder struct {
	pieces [][]byte
	own    []byte // headers and small blocks
	listed int    // how much of own is in pieces
}

// Add encodes a product of at most MaxProductSize, whose body must not change
// until the pieces are written, and returns the length of its packets. An empty
// product, which Nbsp leaves out, is one empty block.
func (e *Encoder) Add(p *feed.Product) int {
	count := max(1, (len(p.Body)+BlockSize-1)/BlockSize)
	block := Block{SBN: p.SBN, Name: Name(p), Count: uint16(count)}
	for i := range count {
		block.Index = uint16(i + 1)
		block.Data = p.Body[i*BlockSize : min((i+1)*BlockSize, len(p.Body))]
		e.own = block.appendHeader(e.own)
		if len(block.Data) < copyLimit {
			e.own = append(e.own, block.Data...)
			continue
		}
		e.pieces = append(e.pieces, e.own[e.listed:], block.Data)
		e.listed = len(e.own)
	}
	return count*(envelopeSize+blockHeaderSize) + len(p.Body)
}

// Take returns the packets added since the last call. They are valid until the next Add.
func (e *Encoder) Take() [][]byte {
	if e.listed < len(e.own) {
		e.pieces = append(e.pieces, e.own[e.listed:])
	}
	pieces := e.pieces
	e.pieces, e.own, e.listed = e.pieces[:0], e.own[:0], 0
	return pieces
}
