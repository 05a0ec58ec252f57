//go:build linux

package main

import (
	"bufio"
	"cmp"
	"hash/crc32"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"example.com/nbspd/internal/rig"
)

// The bare loops do no more than the system calls of a job, and so show its limit.

// appendAll writes the bodies and their checksums to one file in batches, and syncs it.
func appendAll(t rig.T, w workload, path string) {
	f, err := os.Create(path)
	rig.Must(t, err)
	out, table := bufio.NewWriterSize(f, 256<<10), crc32.MakeTable(crc32.Castagnoli)
	for i := range w {
		// Flush returns their errors.
		_, _ = out.Write(be.AppendUint32(out.AvailableBuffer(), crc32.Checksum(w[i].Body, table)))
		_, _ = out.Write(w[i].Body)
	}
	rig.Must(t, cmp.Or(out.Flush(), f.Sync(), f.Close()))
}

func bareAppend(t rig.T, w workload) []figure {
	path := filepath.Join(rig.TempDir(t), "log")
	return []figure{w.speed(1, timedWrite(t, w, 1, func() { appendAll(t, w, path) }).Seconds())}
}

// bareSendfile sends one file to readers that discard it.
func bareSendfile(t rig.T, w workload) []figure {
	path := filepath.Join(rig.TempDir(t), "log")
	appendAll(t, w, path)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer func() { _ = listener.Close() }()
	var all errgroup.Group
	took := timed(func() {
		for range readerCount {
			all.Go(func() error { return sendFile(listener, path) })
			all.Go(func() error { return discard(listener.Addr().String(), w.bytes()+crc32.Size*len(w)) })
		}
		rig.Must(t, all.Wait())
	})
	return []figure{w.speed(readerCount, took.Seconds())}
}

func sendFile(listener net.Listener, path string) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(conn, f)
	return cmp.Or(err, f.Close())
}

func discard(address string, size int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for buf := make([]byte, 256<<10); size > 0 && err == nil; {
		var n int
		n, err = conn.Read(buf)
		size -= n
	}
	return err
}

func bareWrite(t rig.T, w workload) []figure {
	dir := rig.TempDir(t)
	return []figure{w.speed(1, timedWrite(t, w, 1, func() { w.stage(t, dir) }).Seconds())}
}

func bareTake(t rig.T, w workload) []figure {
	paths := w.stage(t, rig.TempDir(t))
	took := timedWrite(t, w, 1, func() {
		for _, path := range paths {
			_, err := os.ReadFile(path)
			rig.Must(t, cmp.Or(err, os.Remove(path)))
		}
	})
	return []figure{w.speed(1, took.Seconds())}
}
