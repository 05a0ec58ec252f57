//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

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
	want    []uint64
	running sync.WaitGroup
	started atomic.Int64 // readers that have their first product
}

// newAudience prepares for each reader to get all of w.
func newAudience(t rig.T, w workload) *audience {
	a := &audience{t: t}
	for i := range w {
		a.want = append(a.want, ends(w[i].Body))
	}
	return a
}

// listen sets the readers to work. Arrived, if set, is told of each product.
func (a *audience) listen(readers []reader, arrived func(reader, product int)) *audience {
	t, want := a.t, a.want
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(func() { cancel(); a.running.Wait() })
	for i, read := range readers {
		a.running.Go(func() {
			var wrong error
			next := 0
			err := read(ctx, func(body []byte) bool {
				if ends(body) != want[next] {
					wrong = fmt.Errorf("the next had the wrong bytes (%d of them)", len(body))
					return false
				}
				if arrived != nil {
					arrived(i, next)
				}
				if next++; next == 1 {
					a.started.Add(1)
				}
				return next < len(want)
			})
			if next < len(want) {
				t.Errorf("reader %d got %d of %d products: %v", i, next, len(want), cmp.Or(wrong, err))
			}
		})
	}
	return a
}

// ends hashes the length and the ends of a body. Comparing with the workload
// itself would cost a reader more in cache misses than some systems do in all.
func ends(body []byte) uint64 {
	n := min(len(body), 64) // which reaches the serial number of a synthetic product
	return xxh3.HashSeed(body[:n], xxh3.HashSeed(body[len(body)-n:], uint64(len(body))))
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
