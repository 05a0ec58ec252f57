package sbn

import (
	"errors"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"example.com/nbspd/feed"
)

const (
	// A product is given up when the channel has carried staleFrames frames,
	// or been silent for staleDelay, without adding to it.
	staleFrames = 2 * window
	staleDelay  = 3 * time.Second
	// holdDelay is how long a whole product waits for an earlier frame, so that
	// products keep the broadcast's order.
	holdDelay = 50 * time.Millisecond
	// spareBytes is held for other products, beside one of the largest size.
	spareBytes = staleFrames * MaxFrameSize
)

// A Product is a whole product, as it was broadcast.
type Product struct {
	feed.Product
	// Compressed says that the body is a clear header, then zlib streams.
	Compressed     bool
	Retransmission bool
}

// A Loss describes a product that began to arrive and was given up.
type Loss struct {
	Number uint32
	Name   string // empty if the first block never came
	Cause  Cause
}

// A Cause is why a product was given up.
type Cause string

// The causes of a Loss.
const (
	MissingFrames Cause = "frames are missing"
	Aborted       Cause = "the sender aborted it"
	TooLarge      Cause = "it is larger than max_product_size"
)

// A Handler is told what becomes of each product, and may keep what it is given.
type Handler interface {
	Product(Product)
	Lost(Loss)
}

// An Assembler puts together the products of one channel. Frames may be
// repeated, reordered, missing or numbered afresh: a product comes out whole
// or not at all. It is not safe for concurrent use.
type Assembler struct {
	channel uint8
	maxSize int
	handler Handler

	sequence sequence
	frames   uint64
	heard    time.Time
	open     []*partial // the one least recently added to first
	held     []heldProduct
}

// A heldProduct is whole, but a frame before it is missing.
type heldProduct struct {
	Product
	lastFrame uint32
	since     time.Time
}

// NewAssembler returns an Assembler that marks products with a channel index
// and holds little more than maxSize bytes, the size of the largest it takes.
func NewAssembler(channel uint8, maxSize int, handler Handler) *Assembler {
	return &Assembler{channel: channel, maxSize: maxSize, handler: handler}
}

// SetMaxSize changes the size of the largest product that is taken.
func (a *Assembler) SetMaxSize(maxSize int) { a.maxSize = maxSize }

// Add takes one datagram, and does not keep it. The error says why it was
// not a valid frame; the Assembler carries on regardless.
func (a *Assembler) Add(datagram []byte, now time.Time) error {
	f, err := parseFrame(datagram)
	if errors.Is(err, errHeader) {
		return err
	}
	if !a.sequence.missing() && len(a.open) == 0 && now.Sub(a.heard) > staleDelay {
		a.sequence.forget() // after a silence the same frames are a replay, not an echo
	}
	a.heard = now
	switch a.sequence.see(f.sequence, f.run, xxh3.Hash(datagram), now) {
	case repeated:
		return err
	case renumbered:
		// What fills an old hole from now on may belong to another product.
		for _, p := range a.open {
			if len(p.early) > 0 {
				a.drop(p, MissingFrames)
			}
		}
		a.release(now)
	case fresh:
	}
	a.frames++
	if err == nil && f.hasBlock {
		a.addBlock(&f, now)
	}
	for len(a.open) > 0 && a.frames-a.open[0].touchedAt > staleFrames {
		a.dropOldest()
	}
	a.release(time.Time{})
	return err
}

func (a *Assembler) addBlock(f *frame, now time.Time) {
	p := a.partialFor(f)
	p.touched, p.touchedAt = now, a.frames
	if _, had := p.has(f.block); !p.dropped && !had {
		p.add(f)
	}
	switch {
	case p.dropped:
	case f.aborts():
		a.drop(p, Aborted)
	case p.held > a.maxSize:
		a.drop(p, TooLarge)
	case len(p.early) > staleFrames, p.ended() && !p.consistent():
		a.drop(p, MissingFrames)
	case p.ended():
		a.finish(p, now)
		return
	}
	a.open = append(a.open, p)

	// Products that take turns could otherwise each grow to the largest size.
	total := 0
	for _, p := range slices.Backward(a.open) {
		if total+p.held > a.maxSize+spareBytes {
			a.drop(p, MissingFrames)
		}
		total += p.held
	}
}

// partialFor takes the product of a frame out of the open list, or starts it.
func (a *Assembler) partialFor(f *frame) *partial {
	for i, p := range slices.Backward(a.open) {
		if p.number != f.product || p.run != f.run {
			continue
		}
		a.open = slices.Delete(a.open, i, i+1)
		if !p.rejects(f) || f.aborts() {
			return p
		}
		a.drop(p, MissingFrames)
		break
	}
	return &partial{number: f.product, run: f.run, last: -1}
}

func (a *Assembler) finish(p *partial, now time.Time) {
	p.numbers.Channel = a.channel
	product := Product{
		Product:        feed.NewBroadcast(p.body, p.head(), p.numbers),
		Compressed:     p.compressed && p.clear > 0,
		Retransmission: p.retransmission,
	}
	i := len(a.held)
	for i > 0 && int32(p.topFrame-a.held[i-1].lastFrame) < 0 {
		i--
	}
	a.held = slices.Insert(a.held, i, heldProduct{product, p.topFrame, now})
}

// release hands over the products that wait for no frame, and those that have
// been held since before a time.
func (a *Assembler) release(before time.Time) {
	n := 0
	for i := range a.held {
		if h := &a.held[i]; !a.sequence.awaits(h.lastFrame) || !h.since.After(before) {
			n = i + 1
		}
	}
	for i := range n {
		a.handler.Product(a.held[i].Product)
	}
	a.held = slices.Delete(a.held, 0, n)
}

func (a *Assembler) drop(p *partial, cause Cause) {
	if p.dropped {
		return
	}
	loss := Loss{Number: p.number, Cause: cause}
	if head := p.head(); head != nil {
		loss.Name = feed.NewBroadcast(head, head, p.numbers).Name
	}
	p.dropped, p.body, p.ends, p.early, p.held = true, nil, nil, nil, 0
	a.handler.Lost(loss)
}

func (a *Assembler) dropOldest() {
	a.drop(a.open[0], MissingFrames)
	a.open = slices.Delete(a.open, 0, 1)
}

// Deadline returns when Tick next has work to do, or the zero time.
func (a *Assembler) Deadline() time.Time {
	var deadline time.Time
	consider := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	for i := range a.held {
		consider(a.held[i].since.Add(holdDelay))
	}
	if a.sequence.missing() {
		consider(a.sequence.stalled.Add(lossDelay))
	}
	if len(a.open) > 0 {
		consider(a.open[0].touched.Add(staleDelay))
	}
	return deadline
}

// Tick stops waiting for frames that are overdue.
func (a *Assembler) Tick(now time.Time) {
	if a.sequence.missing() && now.Sub(a.sequence.stalled) >= lossDelay {
		a.sequence.settle()
	}
	a.release(now.Add(-holdDelay))
	for len(a.open) > 0 && now.Sub(a.open[0].touched) >= staleDelay {
		a.dropOldest()
	}
}

// Flush stops waiting for any frame, as at the end of a capture.
func (a *Assembler) Flush() { a.Tick(a.heard.Add(staleDelay)) }

// Excuse says that n frames were dropped on their way in and have been counted,
// so that the gap they leave is not counted again by FramesLost.
func (a *Assembler) Excuse(n uint64) { a.sequence.excused += n }

// FramesLost returns how many frames never came, those excused aside.
func (a *Assembler) FramesLost() uint64 { return a.sequence.lost }
