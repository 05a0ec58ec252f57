//go:build linux

package main

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"example.com/nbspd/internal/rig"
)

// relayVariable marks the copy of the program that is a relay, and has its number of readers.
const relayVariable = "NBSP_BENCH_RELAY"

// A relay is a process that copies its input to each reader and stores
// nothing. It shows the least delay that a server can have.
type relay struct {
	server // which has no slaves
	t      rig.T
	w      workload
	in     net.Conn
}

func startRelay(t rig.T, w workload) server { return &relay{t: t, w: w} }

// readers starts the process, with all its connections made.
func (r *relay) readers(count int) (readers []reader) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(r.t, err)
	defer func() { _ = listener.Close() }()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), relayVariable+"="+strconv.Itoa(count))
	connect := func() net.Conn {
		near, err := dialAs(r.t.Context(), 0, listener.Addr().String())
		rig.Must(r.t, err)
		far, err := listener.Accept()
		rig.Must(r.t, err)
		defer func() { _ = far.Close() }()
		f, err := far.(*net.TCPConn).File()
		rig.Must(r.t, err)
		rig.Must(r.t, syscall.SetNonblock(int(f.Fd()), false))
		r.t.Cleanup(func() { _ = f.Close() })
		cmd.ExtraFiles = append(cmd.ExtraFiles, f)
		return near
	}
	r.in = connect()
	for range count {
		conn := connect()
		readers = append(readers, func(ctx context.Context, got func([]byte) bool) error {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			return r.read(conn, got)
		})
	}
	rig.Start(r.t, cmd)
	return readers
}

func (r *relay) read(conn net.Conn, got func([]byte) bool) error {
	var body []byte
	for i := range r.w {
		size := len(r.w[i].Body)
		body = slices.Grow(body[:0], size)[:size]
		if _, err := io.ReadFull(conn, body); err != nil || !got(body) {
			return err
		}
	}
	return nil
}

func (r *relay) send(from, to int) {
	for i := from; i < to; i++ {
		_, err := r.in.Write(r.w[i].Body)
		rig.Must(r.t, err)
	}
}

func (r *relay) flush() {}

// init turns this program, or its test, into the relay. The sockets block, which spares it Go's poller.
func init() {
	const firstExtra = 3
	readers, err := strconv.Atoi(os.Getenv(relayVariable))
	if err != nil {
		return
	}
	var outs []io.Writer
	for i := range readers {
		outs = append(outs, os.NewFile(uintptr(firstExtra+1+i), "reader"))
	}
	_, _ = io.Copy(io.MultiWriter(outs...), os.NewFile(firstExtra, "input")) // the readers tell of what they miss
	os.Exit(0)
}
