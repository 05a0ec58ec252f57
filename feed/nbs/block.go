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

// appendHeader adds the packet up to its data, of which it needs only the size and the Sum.
func (b *Block) appendHeader(dst []byte, size int, sum uint32) []byte {
	start := len(dst)
	dst = appendStart(dst, b.SBN)
	dst = appendPadded(dst, b.Name, maxName+1)
	dst = append(dst, 0)
	dst = binary.BigEndian.AppendUint16(dst, b.Count)
	dst = binary.BigEndian.AppendUint16(dst, b.Index)
	dst = binary.BigEndian.AppendUint32(dst, uint32(size))
	seal(dst[start:], NBS1, size, sum)
	return dst
}

// KeepAlive returns a packet that an NBS1 slave passes over, but that restarts
// its read timer: a later block of a product that it never saw begin. Nbsp
// takes number 0 for the product that it last closed, so this has another.
func KeepAlive() []byte { return (&Block{SBN: feed.SBN{Number: 1}, Index: 2}).appendHeader(nil, 0, 0) }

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

// BlockCount returns how many blocks carry a body. An empty one, which Nbsp
// leaves out, is one empty block.
func BlockCount(size int) int { return max(1, (size+BlockSize-1)/BlockSize) }

// PacketsSize returns the length of all the packets that carry a body.
func PacketsSize(size int) int { return BlockCount(size)*(envelopeSize+blockHeaderSize) + size }

// AppendProduct adds the NBS1 packets of a product of at most MaxProductSize.
func AppendProduct(dst []byte, p *feed.Product) []byte {
	for i := range BlockCount(p.Size) {
		data := p.Body[i*BlockSize : min((i+1)*BlockSize, p.Size)]
		dst = append(AppendHeader(dst, p, i, Sum(data)), data...)
	}
	return dst
}

// AppendHeader adds what comes before the data of a product's block i, counted
// from 0. It needs only the Sum of that data, and not p.Body.
func AppendHeader(dst []byte, p *feed.Product, i int, sum uint32) []byte {
	block := Block{SBN: p.SBN, Name: Name(p), Count: uint16(BlockCount(p.Size)), Index: uint16(i + 1)}
	return block.appendHeader(dst, min(BlockSize, p.Size-i*BlockSize), sum)
}
