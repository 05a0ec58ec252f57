package rig

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

// A Direction is one half of a proxied connection.
type Direction int

// The directions. When a slave dials its master, products go Down and
// acknowledgements Up.
const (
	Up   Direction = iota // from the dialler to the target
	Down                  // from the target to the dialler
)

// A Plan is the harm to do to one connection. The zero Plan does none.
type Plan struct {
	Harm      Harm
	Direction Direction
	// At is how many bytes pass unharmed in that direction.
	At int64
}

// A Harm is what a Plan does when its byte is reached.
type Harm int

// The harms.
const (
	Cut     Harm = iota + 1 // close both ends
	FlipBit                 // change the next byte
)

// A Proxy is a TCP link that can be broken in chosen ways. Its methods are
// safe for concurrent use, and apply to present and future connections.
type Proxy struct {
	listener net.Listener
	target   string

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at each change of lanes
	lanes    [2]lane
	refusing bool
	plan     func(connection int) Plan
	accepted int
	passed   [2]int64
	links    context.Context // ends to cut the connections that exist
	cutLinks context.CancelCauseFunc
}

// A lane is the present condition of one direction.
type lane struct {
	stalled, swallowing bool
	rate                int
}

// NewProxy returns a working link to target, on loopback of the same family.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	address := "127.0.0.1:0"
	if host, _, _ := net.SplitHostPort(target); host == "::1" {
		address = "[::1]:0"
	}
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	p := &Proxy{listener: listener, target: target, changed: make(chan struct{})}
	p.links, p.cutLinks = context.WithCancelCause(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.Refuse()
		wg.Wait()
	})
	return p
}

// Address returns the host:port to dial in place of the target.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Connections returns how many connections have reached the target.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Passed returns how many bytes have been passed on in a direction.
func (p *Proxy) Passed(d Direction) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.passed[d]
}

// Sabotage has plan choose the harm for each new connection, numbered as by
// Connections from 0. Calls of plan never overlap, and must not use the proxy.
func (p *Proxy) Sabotage(plan func(connection int) Plan) { p.change(func() { p.plan = plan }) }

// Stall stops reading, so that the sender's buffers fill. Nothing is lost.
func (p *Proxy) Stall(d Direction) { p.change(func() { p.lanes[d].stalled = true }) }

// Swallow reads and discards bytes, and hides a close. Swallowing both
// directions leaves the connection half-open. A stream with a hole is of no
// use, so a connection that has lost a byte stays deaf after Restore.
func (p *Proxy) Swallow(d Direction) { p.change(func() { p.lanes[d].swallowing = true }) }

// Throttle limits each connection's speed in a direction.
func (p *Proxy) Throttle(d Direction, bytesPerSecond int) {
	p.change(func() { p.lanes[d].rate = bytesPerSecond })
}

// Cut closes the connections that exist. New ones work.
func (p *Proxy) Cut() { p.cut(nil) }

// Reset is Cut with a TCP reset to both ends, in place of an orderly close.
func (p *Proxy) Reset() { p.cut(syscall.ECONNRESET) }

func (p *Proxy) cut(cause error) {
	p.change(func() {
		p.cutLinks(cause)
		p.links, p.cutLinks = context.WithCancelCause(context.Background())
	})
}

// Refuse closes the connections that exist, and each new one at once.
func (p *Proxy) Refuse() {
	p.change(func() { p.refusing = true })
	p.Cut()
}

// Restore undoes Sabotage, Stall, Swallow, Throttle and Refuse.
func (p *Proxy) Restore() {
	p.change(func() { p.lanes, p.plan, p.refusing = [2]lane{}, nil, false })
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Proxy) serve(dialler net.Conn) {
	defer dialler.Close()
	p.mu.Lock()
	links, refusing := p.links, p.refusing
	p.mu.Unlock()
	if refusing {
		return
	}
	ctx, cut := context.WithCancel(links)
	defer cut()
	target, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() {
		for _, conn := range []net.Conn{dialler, target} {
			if errors.Is(context.Cause(ctx), syscall.ECONNRESET) {
				_ = conn.(*net.TCPConn).SetLinger(0)
			}
			conn.Close()
		}
	})
	plan := p.admit()
	var wg sync.WaitGroup
	wg.Go(func() { p.carry(ctx, cut, Up, plan, target, dialler) })
	p.carry(ctx, cut, Down, plan, dialler, target)
	wg.Wait()
}

func (p *Proxy) admit() Plan {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	if p.plan == nil {
		return Plan{}
	}
	return p.plan(p.accepted - 1)
}

// carry copies one direction until it ends, and then cuts the connection,
// unless that end is to be swallowed too.
func (p *Proxy) carry(ctx context.Context, cut func(), d Direction, plan Plan, to io.Writer, from io.Reader) {
	if plan.Direction != d {
		plan = Plan{}
	}
	if plan.Harm == Cut {
		from = io.LimitReader(from, plan.At)
	}
	buf := make([]byte, 64<<10)
	deaf := false
	for offset := int64(0); ; {
		n, err := from.Read(buf)
		lane := p.await(ctx, d)
		if deaf = deaf || lane.swallowing; deaf {
			if err != nil {
				return
			}
			continue
		}
		if at := plan.At - offset; plan.Harm == FlipBit && 0 <= at && at < int64(n) {
			buf[at] ^= 0x10
		}
		offset += int64(n)
		if !p.pass(ctx, d, to, buf[:n]) || err != nil {
			cut()
			return
		}
	}
}

// pass writes data at the lane's speed, and reports whether it could.
func (p *Proxy) pass(ctx context.Context, d Direction, to io.Writer, data []byte) bool {
	const steps = 100 // a second, when throttled
	for len(data) > 0 {
		piece := data
		if rate := p.await(ctx, d).rate; rate > 0 {
			piece = data[:min(len(data), max(1, rate/steps))]
			time.Sleep(time.Duration(len(piece)) * time.Second / time.Duration(rate))
		}
		n, err := to.Write(piece)
		p.mu.Lock()
		p.passed[d] += int64(n)
		p.mu.Unlock()
		if err != nil {
			return false
		}
		data = data[n:]
	}
	return true
}

// await returns a direction's lane once it is not stalled, or ctx has ended.
func (p *Proxy) await(ctx context.Context, d Direction) lane {
	for {
		p.mu.Lock()
		lane, changed := p.lanes[d], p.changed
		p.mu.Unlock()
		if !lane.stalled {
			return lane
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return lane
		}
	}
}
