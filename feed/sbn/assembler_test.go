package sbn

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"example.com/nbspd/feed"
)

// A receiver is an Assembler with a clock, and a record of what it gave.
type receiver struct {
	*Assembler
	now      time.Time
	products []Product
	losses   []Loss
	bad      int
}

func newReceiver(maxSize int) *receiver {
	r := &receiver{now: time.Unix(1e9, 0)}
	r.Assembler = NewAssembler(3, maxSize, r)
	return r
}

func (r *receiver) Product(p Product) { r.products = append(r.products, p) }
func (r *receiver) Lost(loss Loss)    { r.losses = append(r.losses, loss) }

func (r *receiver) hear(frames ...[]byte) {
	for _, frame := range frames {
		if r.Add(frame, r.now) != nil {
			r.bad++
		}
	}
}

func (r *receiver) sleep(d time.Duration) {
	end := r.now.Add(d)
	for due := r.Deadline(); !due.IsZero() && !due.After(end); due = r.Deadline() {
		r.Tick(due)
	}
	r.now = end
}

// expect checks the products so far by their numbers, and that each is whole.
func (r *receiver) expect(t *testing.T, framesLost uint64, incomplete int, numbers ...uint32) {
	t.Helper()
	var got []uint32
	for _, p := range r.products {
		got = append(got, p.SBN.Number)
		if !bytes.Equal(p.Body, testBody(p.SBN.Number, (p.Size+BlockSize-1)/BlockSize)) {
			t.Errorf("product %d is damaged", p.SBN.Number)
		}
	}
	if !slices.Equal(got, numbers) || r.FramesLost() != framesLost || len(r.losses) != incomplete {
		t.Errorf("got products %v, %d frames lost and losses %v; want %v, %d and %d losses",
			got, r.FramesLost(), r.losses, numbers, framesLost, incomplete)
	}
}

// testBody differs in every block for every number and length.
func testBody(number uint32, blocks int) []byte {
	body := make([]byte, blocks*BlockSize-7)
	_, _ = rand.NewChaCha8([32]byte{byte(number), byte(number >> 8), byte(blocks)}).Read(body)
	copy(body, "YFBI00 KWBE 061800\r\r\nGRIB\x00\x00\x00\x02\x00")
	return body
}

func encode(e *Encoder, number uint32, blocks int) (frames [][]byte) {
	for frame := range e.Frames(testBody(number, blocks), feed.SBN{Number: number, Type: 4, Category: 5, Code: 41}, 0) {
		frames = append(frames, bytes.Clone(frame))
	}
	return frames
}

func timeFrame(e *Encoder) []byte { return bytes.Clone(e.startFrame(commandTime, timeSize)) }

func TestNamesAndNumbers(t *testing.T) {
	r := newReceiver(1 << 20)
	r.hear(encode(&Encoder{}, 77, 3)...)
	for frame := range new(Encoder).Frames(nil, feed.SBN{Number: 78}, 70) {
		r.hear(frame)
	}
	if p := r.products[0]; p.Name != "kwbe_yfbi00+grib.061800_77" || p.Retransmission ||
		p.SBN != (feed.SBN{Number: 77, Type: 4, Category: 5, Code: 41, Channel: 3}) {
		t.Errorf("got %s, %+v", p.Name, p.SBN)
	}
	if p := r.products[1]; p.Size != 0 || !p.Retransmission || p.Key == "" {
		t.Errorf("an empty retransmission came out as %+v", p)
	}
}

func TestReorderedAndRepeatedFramesAcrossAWrap(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		e := &Encoder{Sequence: math.MaxUint32 - 200}
		r := newReceiver(1 << 20)
		r.hear(timeFrame(e))
		var frames [][]byte
		var numbers []uint32
		for n := range uint32(100) {
			frames = append(append(frames, encode(e, n, 1+random.IntN(9))...), timeFrame(e))
			numbers = append(numbers, n)
		}
		for chunk := range slices.Chunk(frames, 32) {
			chunk = append(chunk, chunk[0], chunk[len(chunk)/2])
			random.Shuffle(len(chunk), func(i, j int) { chunk[i], chunk[j] = chunk[j], chunk[i] })
			r.hear(chunk...)
		}
		r.Flush()
		r.expect(t, 0, 0, numbers...)
	}
}

func TestRandomLossIsCountedExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	e, r := &Encoder{Sequence: math.MaxUint32 - 500}, newReceiver(1<<20)
	r.hear(timeFrame(e))
	var whole []uint32
	var lost uint64
	incomplete, outage := 0, 0
	for n := range uint32(1000) {
		frames := encode(e, n, 1+random.IntN(6))
		heard := 0
		for _, frame := range frames {
			if outage == 0 && random.IntN(30) == 0 {
				outage = []int{1, 1, 1, 2, 3, 300}[random.IntN(6)]
			}
			if outage > 0 {
				outage--
				lost++
				continue
			}
			r.hear(frame)
			heard++
		}
		if heard == len(frames) {
			whole = append(whole, n)
		} else if heard > 0 {
			incomplete++
		}
	}
	r.hear(timeFrame(e))
	r.Flush()
	r.expect(t, lost, incomplete, whole...)
}

func TestAMissingFrameHoldsLaterProductsBriefly(t *testing.T) {
	e, r := &Encoder{}, newReceiver(1<<20)
	first := encode(e, 1, 3)
	r.hear(first[0], first[2])
	r.hear(encode(e, 2, 1)...)
	r.expect(t, 0, 0)
	r.sleep(holdDelay)
	r.expect(t, 0, 0, 2)
	r.sleep(lossDelay)
	r.expect(t, 1, 0, 2)
	r.sleep(staleDelay)
	r.expect(t, 1, 1, 2)
	if loss := r.losses[0]; loss.Name != "kwbe_yfbi00+grib.061800_1" || !r.Deadline().IsZero() {
		t.Errorf("lost %+v, and the next deadline is %v", loss, r.Deadline())
	}
	r.hear(first...) // a replay
	r.expect(t, 1, 1, 2, 1)
}

func TestExcusedFramesAreNotLost(t *testing.T) {
	e, r := &Encoder{}, newReceiver(1<<20)
	r.Excuse(100)
	r.hear(encode(e, 1, 1)...)
	e.Sequence += 103
	r.hear(encode(e, 2, 1)...)
	r.Flush()
	r.expect(t, 3, 0, 1, 2)
}

func TestNewNumberingsAreNotLoss(t *testing.T) {
	for name, restart := range map[string]Encoder{
		"same numbers": {Sequence: 5000},
		"a step back":  {Sequence: 4990},
		"far back":     {Sequence: 1},
		"far ahead":    {Sequence: 1 << 30},
		"new run":      {Sequence: 9000, Run: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReceiver(1 << 20)
			r.hear(encode(&Encoder{Sequence: 5000}, 1, 4)...)
			r.hear(encode(&restart, 2, 20)...)
			r.expect(t, 0, 0, 1, 2)
			restart.Sequence++ // and loss is still seen afterwards
			r.hear(encode(&restart, 3, 1)...)
			r.Flush()
			r.expect(t, 1, 0, 1, 2, 3)
		})
	}
}

func TestTwoProductsWithOneNumberAreNotMixed(t *testing.T) {
	for missing := range 3 {
		e, r := &Encoder{}, newReceiver(1<<20)
		var old [][]byte
		for frame := range e.Frames(bytes.Repeat([]byte("old"), BlockSize), feed.SBN{Number: 1}, 0) {
			old = append(old, bytes.Clone(frame))
		}
		r.hear(slices.Delete(old, missing, missing+1)...)
		r.hear(encode(e, 1, 3)...)
		r.Flush()
		if len(r.products) != 1 || !bytes.Equal(r.products[0].Body, testBody(1, 3)) || len(r.losses) != 1 {
			t.Errorf("with block %d missing, got %d products and losses %v", missing, len(r.products), r.losses)
		}
	}
}

func TestBadProductsCostOnlyThemselves(t *testing.T) {
	const flags, fragments = frameHeaderSize + 1, frameHeaderSize + definitionSize + 15
	for name, c := range map[string]struct {
		damage func(frames [][]byte)
		blocks int
		cause  Cause
		bad    int
	}{
		"abort":        {func(f [][]byte) { f[1][flags] |= flagAbort }, 3, Aborted, 0},
		"error":        {func(f [][]byte) { f[2][flags] |= flagError }, 3, Aborted, 0},
		"early end":    {func(f [][]byte) { f[1][flags] |= flagEnd }, 3, MissingFrames, 0},
		"no end":       {func(f [][]byte) { f[2][flags] &^= flagEnd }, 3, MissingFrames, 0},
		"short count":  {func(f [][]byte) { f[0][fragments]++ }, 3, MissingFrames, 0},
		"cut datagram": {func(f [][]byte) { f[1] = f[1][:len(f[1])-frameHeaderSize] }, 3, MissingFrames, 1},
		"too large":    {func([][]byte) {}, 300, TooLarge, 0},
	} {
		t.Run(name, func(t *testing.T) {
			e, r := &Encoder{}, newReceiver(10*BlockSize)
			frames := encode(e, 1, c.blocks)
			c.damage(frames)
			r.hear(frames...)
			r.hear(encode(e, 2, 10)...)
			r.Flush()
			r.expect(t, 0, 1, 2)
			if r.losses[0].Cause != c.cause || r.bad != c.bad {
				t.Errorf("lost %v, with %d bad frames", r.losses, r.bad)
			}
		})
	}
}

func (r *receiver) heldBytes() (total int) {
	for _, p := range r.open {
		total += cap(p.body) + p.held - len(p.body)
	}
	return total
}

func TestProductsThatNeverFinishTakeBoundedMemory(t *testing.T) {
	const maxSize = 2 << 20
	for _, products := range []int{1, 10, 100, 5000} {
		e, r := &Encoder{}, newReceiver(maxSize)
		template := encode(e, 0, 2)
		be.PutUint16(template[0][frameHeaderSize+definitionSize+14:], math.MaxUint16)
		template[1][frameHeaderSize+1] &^= flagEnd
		peak := 0
		for i := range 5000 {
			block := i / products
			frame := template[min(block, 1)]
			copy(frame, e.startFrame(commandData, 0))
			be.PutUint16(frame[frameHeaderSize+4:], uint16(block))
			be.PutUint32(frame[frameHeaderSize+12:], uint32(1000+i%products))
			r.hear(frame)
			peak = max(peak, r.heldBytes())
		}
		r.hear(encode(e, 1, 2)...)
		r.Flush()
		r.expect(t, 0, products, 1)
		if limit := 4*(maxSize+spareBytes) + (staleFrames+1)*firstReserve; peak > limit || len(r.open) > 0 {
			t.Errorf("%d products at once held %d bytes, and %d are still open", products, peak, len(r.open))
		}
	}
}

func FuzzAssembler(f *testing.F) {
	for frame := range new(Encoder).Frames([]byte("SAUS70 KWBC 011200\r\r\nMETAR"), feed.SBN{Number: 9}, 0) {
		f.Add(bytes.Clone(frame), bytes.Clone(frame))
	}
	good := encode(&Encoder{Run: 0xABCD}, 0xFEEDFACE, 2)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := newReceiver(1 << 20)
		for _, frame := range [][]byte{first, second} {
			if frame = bytes.Clone(frame); len(frame) >= frameHeaderSize { // get past the checksum
				be.PutUint16(frame[14:], headerSum(frame))
			}
			FrameSize(frame)
			r.hear(frame)
		}
		r.hear(good...)
		if n := len(r.products); n == 0 || !bytes.Equal(r.products[n-1].Body, testBody(0xFEEDFACE, 2)) {
			t.Error("the next good product did not arrive")
		}
	})
}

type discard struct{}

func (discard) Product(Product) {}
func (discard) Lost(Loss)       {}

func BenchmarkAssembler(b *testing.B) {
	for _, blocks := range []int{1, 40, 5000} {
		b.Run(fmt.Sprint(blocks, "blocks"), func(b *testing.B) {
			e, a := &Encoder{}, NewAssembler(0, MaxProductSize, discard{})
			frames, now := encode(e, 1, blocks), time.Now()
			b.SetBytes(int64(blocks * BlockSize))
			for b.Loop() {
				for _, frame := range frames {
					copy(frame, e.startFrame(commandData, 0))
					if err := a.Add(frame, now); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
