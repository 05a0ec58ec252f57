package sbn

import (
	"bytes"
	"compress/zlib"
	"io"
	"time"

	"example.com/nbspd/feed"
)

// firstReserve is the most memory that a product gets on its header's word alone.
const firstReserve = 256 << 10

// A partial is a product whose blocks are arriving.
type partial struct {
	number uint32
	run    uint16

	body  []byte         // the blocks up to the first that is missing
	ends  []int32        // where each of those ends
	early map[int][]byte // the blocks after it
	held  int            // bytes in body and early

	last     int    // the block with the end flag, or -1
	top      int    // the highest block so far
	topFrame uint32 // the frame that it came in

	// From block 0.
	numbers        feed.SBN
	fragments      int
	clear          int
	compressed     bool
	retransmission bool

	touched   time.Time
	touchedAt uint64 // the channel's frame count then
	// dropped is set once the product is given up. The partial stays, empty,
	// to swallow the rest of its blocks.
	dropped bool
}

// has returns a block that has arrived before.
func (p *partial) has(block int) (data []byte, ok bool) {
	switch {
	case block >= len(p.ends):
		data, ok = p.early[block]
		return data, ok
	case block == 0:
		return p.body[:p.ends[0]], true
	}
	return p.body[p.ends[block-1]:p.ends[block]], true
}

// rejects reports whether a frame must belong to another product that has been
// given the same number.
func (p *partial) rejects(f *frame) bool {
	if p.dropped {
		return f.specific != nil
	}
	if data, had := p.has(f.block); had {
		return !bytes.Equal(data, f.data)
	}
	// However frames arrive, an earlier block was sent in an earlier frame.
	return f.block < p.top && int32(f.sequence-p.topFrame) > 0
}

// add copies in a block that has not arrived before.
func (p *partial) add(f *frame) {
	if s := f.specific; s != nil {
		p.numbers = feed.SBN{Number: f.product, Type: s[10], Category: s[11], Code: s[13]}
		p.fragments = max(1, int(be.Uint16(s[14:])))
		p.retransmission = s[5]&statusRetransmission != 0 && be.Uint32(s[20:]) != 0
		p.clear, p.compressed = f.clear, f.flags&flagCompressed != 0
	}
	if f.flags&flagEnd != 0 {
		p.last = f.block
	}
	if f.block >= p.top {
		p.top, p.topFrame = f.block, f.sequence
	}
	p.held += len(f.data)
	if f.block != len(p.ends) {
		if p.early == nil {
			p.early = map[int][]byte{}
		}
		p.early[f.block] = bytes.Clone(f.data)
		return
	}
	for data, ok := f.data, true; ok; data, ok = p.early[len(p.ends)] {
		delete(p.early, len(p.ends))
		p.extend(data)
	}
}

// extend appends a block. Memory grows towards the announced size in a few
// steps, so a large product is copied little and a false header costs little.
func (p *partial) extend(data []byte) {
	if need := len(p.body) + len(data); need > cap(p.body) {
		announced := need + (p.fragments-len(p.ends)-1)*len(data)
		if announced >= need {
			old := p.body
			p.body = append(newBody(min(announced, max(firstReserve, 4*need))), old...)
			Release(old)
		}
	}
	p.body = append(p.body, data...)
	p.ends = append(p.ends, int32(len(p.body)))
}

// ended reports whether every block up to the end flag has arrived.
func (p *partial) ended() bool { return p.last >= 0 && len(p.ends) > p.last }

// consistent reports whether an ended product has the blocks that it announced.
func (p *partial) consistent() bool {
	return len(p.ends) == p.last+1 && len(p.early) == 0 && len(p.ends) >= p.fragments
}

// head returns the text that names the product, if its first block has come.
func (p *partial) head() []byte {
	if len(p.ends) == 0 {
		return nil
	}
	first := p.body[:p.ends[0]]
	if p.clear > 0 {
		return first[:p.clear]
	}
	if p.compressed {
		if r, err := zlib.NewReader(bytes.NewReader(first)); err == nil {
			head := make([]byte, feed.HeadSize)
			n, _ := io.ReadFull(r, head) // a short block may still hold a heading
			return head[:n]
		}
	}
	return first
}
