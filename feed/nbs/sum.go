package nbs

import "encoding/binary"

// Sum adds up the bytes of b. Every byte sent to an NBS1 client passes through
// here, so it works on words, as four 16-bit lanes.
func Sum(b []byte) uint32 {
	const (
		lowBytes = 0x00ff00ff00ff00ff
		step     = 64
		maxRun   = 1024 // 128 words: a lane can take 256 bytes before it overflows
	)
	var total uint32
	for len(b) >= step {
		run := b[:min(maxRun, len(b)&^(step-1))]
		b = b[len(run):]
		// Only the odd bytes are masked out. Taking them from the plain sum of
		// the words leaves the even ones.
		var words, odd uint64
		for ; len(run) >= step; run = run[step:] {
			w0, w1 := binary.LittleEndian.Uint64(run), binary.LittleEndian.Uint64(run[8:])
			w2, w3 := binary.LittleEndian.Uint64(run[16:]), binary.LittleEndian.Uint64(run[24:])
			words += w0 + w1 + w2 + w3
			odd += w0>>8&lowBytes + w1>>8&lowBytes + w2>>8&lowBytes + w3>>8&lowBytes
			w0, w1 = binary.LittleEndian.Uint64(run[32:]), binary.LittleEndian.Uint64(run[40:])
			w2, w3 = binary.LittleEndian.Uint64(run[48:]), binary.LittleEndian.Uint64(run[56:])
			words += w0 + w1 + w2 + w3
			odd += w0>>8&lowBytes + w1>>8&lowBytes + w2>>8&lowBytes + w3>>8&lowBytes
		}
		lanes := words - odd<<8 + odd
		total += uint32(lanes&0xffff + lanes>>16&0xffff + lanes>>32&0xffff + lanes>>48)
	}
	for _, c := range b {
		total += uint32(c)
	}
	return total
}
