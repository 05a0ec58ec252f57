package nbs

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"example.com/nbspd/feed"
)

func readRecords(t *testing.T, in io.Reader) (notices []Notice, bad int) {
	t.Helper()
	for r := NewRecordReader(in); ; {
		switch n, err := r.Read(); {
		case err == nil:
			notices = append(notices, n)
		case errors.Is(err, ErrBadRecord):
			bad++
		case errors.Is(err, io.EOF):
			return notices, bad
		default:
			t.Fatal(err)
		}
	}
}

func TestRecordedInfeedIsWrittenAsItWasRead(t *testing.T) {
	want := recorded(t, "infeed.bin")
	notices, _ := readRecords(t, bytes.NewReader(want))
	var got []byte
	for _, n := range notices {
		got = n.AppendRecord(got)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadRecordCostsOnlyItself(t *testing.T) {
	good := Notice{SBN: feed.SBN{Number: 7, Type: 200}, FName: "kwbc_saus70", Path: "/" + strings.Repeat("p", 300)}
	record := good.AppendRecord(nil)
	damage := []string{
		"7 4 1 0 0 kwbc_saus70 /no/length\n",
		"\x00\x00\x00\x15" + "7 4 1 0 0 a /too/long\n"[1:],
		"\x00\x00\x00\x0f7 4 1 0 0 a /too/short\n",
		"\x00\x00\x00\x0f7 4 999 0 0 a /\n",
		"\x00\x00\x00\x0fonly three here\n",
		"\xff\xff\xff\xff" + strings.Repeat("x", 100_000),
		strings.Repeat("\x00", 9),
	}
	for cut := 1; cut < len(record); cut++ {
		damage = append(damage, string(record[:cut]))
	}
	for _, junk := range damage {
		stream := slices.Concat(record, []byte(junk), record)
		for _, in := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
			if got, bad := readRecords(t, in); bad != 1 || !slices.Equal(got, []Notice{good, good}) {
				t.Fatalf("around %.40q: %d records and %d errors, want 2 and 1", junk, len(got), bad)
			}
		}
	}
}

func FuzzRecordReader(f *testing.F) {
	last := Notice{FName: "kwbc_saus70", Path: "/last"}
	f.Add(last.AppendRecord(nil))
	f.Add([]byte("\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, before []byte) {
		got, _ := readRecords(t, bytes.NewReader(last.AppendRecord(bytes.Clone(before))))
		if len(got) == 0 || got[len(got)-1] != last {
			t.Fatalf("the record after %q was lost", before)
		}
	})
}
