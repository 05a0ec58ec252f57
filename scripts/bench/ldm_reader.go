//go:build linux

package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// LDM 6 is a program of ONC RPC (RFC 5531), on a connection that turns round after FEEDME.
const (
	ldmProgram, ldmVersion           = 300029, 6
	procNull, procHereIs, procFeedMe = 0, 1, 4
	rpcCall, rpcReply                = 0, 1
	lastFragment                     = 1 << 31
)

var be = binary.BigEndian

// readLDM is a downstream LDM that stores nothing, and so does the same work as the other readers.
func readLDM(conn io.ReadWriter, got func([]byte) bool) error {
	const anyFeed, everything = math.MaxUint32, '.'<<24 | '*'<<16
	since := uint32(time.Now().Add(-time.Hour).Unix())
	err := writeRecord(conn, 1, rpcCall, 2, ldmProgram, ldmVersion, procFeedMe, 0, 0, 0, 0,
		since, 0, math.MaxInt32, 999999, 1, anyFeed, 2, everything, math.MaxUint32)
	in := bufio.NewReaderSize(conn, 256<<10)
	for record := []byte(nil); err == nil; {
		if record, err = readRecord(in, record[:0]); err != nil {
			break
		}
		switch word := func(i int) uint32 { return be.Uint32(record[4*i:]) }; {
		case word(1) == rpcReply:
			if len(record) < 28 || word(6) != 0 {
				return fmt.Errorf("LDM refused the request: %x", record)
			}
		case word(5) == procNull:
			err = writeRecord(conn, word(0), rpcReply, 0, 0, 0, 0)
		case word(5) == procHereIs && !got(ldmBody(record)):
			return nil
		}
	}
	return err
}

// ldmBody steps over the call's header, and the time, signature, origin, feed, number and name of its product.
func ldmBody(call []byte) []byte {
	afterText := func(b []byte) []byte { return b[4+(be.Uint32(b)+3)&^3:] }
	b := afterText(afterText(call[40+8+16:])[8:])
	return b[4:][:be.Uint32(b)]
}

func writeRecord(w io.Writer, words ...uint32) error {
	return binary.Write(w, be, append([]uint32{lastFragment | uint32(4*len(words))}, words...))
}

func readRecord(r io.Reader, record []byte) ([]byte, error) {
	for last := false; !last; {
		n := len(record)
		record = append(record, 0, 0, 0, 0)
		if _, err := io.ReadFull(r, record[n:]); err != nil {
			return nil, err
		}
		mark := be.Uint32(record[n:])
		size := int(mark &^ lastFragment)
		record, last = slices.Grow(record[:n], size)[:n+size], mark&lastFragment != 0
		if _, err := io.ReadFull(r, record[n:]); err != nil {
			return nil, err
		}
	}
	return record, nil
}
