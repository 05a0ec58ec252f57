//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"example.com/nbspd/internal/rig"
)

// The names of the systems.
const (
	ours = "nbspd"
	bare = "bare loop"
)

// A server is one system, running and ready to be given its workload.
type server interface {
	PID() int
	// send offers products of the workload, in order. Flush waits until they are stored.
	send(from, to int)
	flush()
	// readers returns n readers, which will get all that is sent from now on.
	readers(n int) []reader
	// slaves starts n daemons that store all that is sent, and returns for each
	// the test of whether it has the first count products.
	slaves(n int) []func(count int) bool
}

// A starter starts a server for a workload.
type starter func(t rig.T, w workload) server

// A reader calls got with each whole body until that returns false or ctx ends.
type reader func(ctx context.Context, got func(body []byte) bool) error

// dialAs connects from an address of the reader's own, since Nbsp and LDM serve one client an address.
func dialAs(ctx context.Context, reader int, address string) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(reader/250), byte(reader%250+1))}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// An audience is readers at work. Whatever the system, each has the whole of
// each body in memory, and checks its length and its ends.
type audience struct {
	t       rig.T
	running sync.WaitGroup
	started atomic.Int64 // readers that have their first product
}

// listen has each reader get all of w. Arrived, if set, is told of each product.
func listen(t rig.T, w workload, readers []reader, arrived func(reader, product int)) *audience {
	a := &audience{t: t}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(func() { cancel(); a.running.Wait() })
	for i, read := range readers {
		a.running.Go(func() {
			var wrong error
			next := 0
			err := read(ctx, func(body []byte) bool {
				if !sameEnds(body, w[next].Body) {
					wrong = fmt.Errorf("the next had the wrong bytes (%d of them)", len(body))
					return false
				}
				if arrived != nil {
					arrived(i, next)
				}
				if next++; next == 1 {
					a.started.Add(1)
				}
				return next < len(w)
			})
			if next < len(w) {
				t.Errorf("reader %d got %d of %d products: %v", i, next, len(w), cmp.Or(wrong, err))
			}
		})
	}
	return a
}

func sameEnds(a, b []byte) bool {
	const end = 64 // which reaches the serial number of a synthetic product
	n := min(len(a), end)
	return len(a) == len(b) && bytes.Equal(a[:n], b[:n]) && bytes.Equal(a[len(a)-n:], b[len(a)-n:])
}

func (a *audience) wait() { a.running.Wait() }

// play sends the first product, waits until all n readers have it, and sends
// each of the rest when gap says. Sending is called just before each.
func (a *audience) play(s server, w workload, n int, gap func(product int) time.Duration, sending func(product int)) {
	s.send(0, 1)
	await(a.t, "the readers to connect", func() bool { return a.started.Load() == int64(n) || a.t.Failed() })
	due := time.Now()
	for i := 1; i < len(w); i++ {
		due = due.Add(gap(i))
		time.Sleep(time.Until(due))
		sending(i)
		s.send(i, i+1)
	}
	s.flush()
	a.wait()
}
