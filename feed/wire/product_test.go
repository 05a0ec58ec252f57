package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

func appendFrame(b []byte, p feed.Product, s wire.Stamp) []byte {
	return append(wire.AppendHead(b, &p, s), p.Body...)
}

func anyProduct(t *rapid.T) feed.Product {
	text := func(label string, least int) string {
		return string(rapid.SliceOfN(rapid.Byte(), least, feed.MaxText).Draw(t, label))
	}
	p := feed.Product{
		Key: text("key", 1), Name: text("name", 0), Origin: text("origin", 0), Tag: text("tag", 0),
		Heading: feed.Heading{WMOID: text("wmoid", 0), Station: text("station", 0), Time: text("time", 0), BBB: text("bbb", 0), AWIPS: text("awips", 0)},
		Event:   rapid.SampledFrom([]feed.Event{feed.Set, feed.Add, feed.Update, feed.Remove, feed.PartialUpdate}).Draw(t, "event"),
		ID:      rapid.Make[feed.ID]().Draw(t, "id"), SBN: rapid.Make[feed.SBN]().Draw(t, "sbn"),
		Position: rapid.Make[feed.Position]().Draw(t, "position"), Body: []byte{},
	}
	if nanos := rapid.Int64().Draw(t, "nanos"); nanos != 0 {
		p.Time = time.Unix(0, nanos).UTC()
	}
	if p.Event != feed.Remove {
		p.Body = append(p.Body, text("body", 0)...)
	}
	p.Size = len(p.Body)
	return p
}

func TestProductSurvivesAsFrameAndNotice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyProduct(t)
		stamp := wire.Stamp{
			Epoch: want.Position.Epoch, Seq: want.Position.Seq,
			Arrived: rapid.Int64().Draw(t, "arrived"), Via: rapid.Make[feed.Position]().Draw(t, "via"),
		}
		frame := appendFrame(nil, want, stamp)
		header, _ := wire.ParseHeader(frame)
		head, err := wire.ParseHead(header, frame)
		if err != nil || !wire.Valid(&want) || len(head) != wire.HeadLen(&want) || len(head) > wire.MaxHead || head.Stamp() != stamp {
			t.Fatalf("the head is %x, %v", head, err)
		}
		r := newReader(bytes.NewReader(head.AppendNotice(frame)))
		for _, want.Body = range [][]byte{want.Body, nil} {
			var got feed.Product
			f, err := r.Next()
			if err == nil {
				err = f.Product(&got, want.Position.Spool)
			}
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
			}
		}
	})
}

func TestWhatDoesNotFitInAFrameIsInvalid(t *testing.T) {
	long := strings.Repeat("x", feed.MaxText+1)
	for name, p := range map[string]feed.Product{
		"no key":              {},
		"long key":            {Key: long},
		"long heading":        {Key: "k", Heading: feed.Heading{AWIPS: long}},
		"unknown event":       {Key: "k", Event: feed.PartialUpdate + 1},
		"removal with a body": {Key: "k", Event: feed.Remove, Body: []byte("x")},
	} {
		if wire.Valid(&p) {
			t.Errorf("%s: valid", name)
		}
	}
}

// example is the product whose frame docs/formats.md shows.
var example = appendFrame(nil, feed.Product{
	Key: "k", Name: "n", Origin: "o", Event: feed.Add, Time: time.Unix(0, 5), ID: feed.ID{0: 0xaa, 15: 0xbb},
	SBN: feed.SBN{Number: 9, Type: 10, Category: 11, Code: 12, Channel: 13}, Body: []byte("hi"),
}, wire.Stamp{Epoch: 2, Seq: 3, Arrived: 4, Via: feed.Position{Spool: 6, Epoch: 7, Seq: 8}})

func TestFrameIsAsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/formats.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "### An example")
	section, _, _ = strings.Cut(section, "\n#")
	digits := regexp.MustCompile(`(?m)^    ([0-9a-f]{2} )+`).FindAllString(section, -1)
	if got, want := hex.EncodeToString(example), strings.ReplaceAll(strings.Join(digits, ""), " ", ""); got != want {
		t.Errorf("a change of format needs a new wire.Version\n   the frame is % x\nthe page shows %s", example, want)
	}
}

// No flipped bit goes unnoticed, or has the reader wait for bytes that will never come.
func TestEveryFlippedBitFailsAChecksum(t *testing.T) {
	for bit := range 8 * len(example) {
		damaged := bytes.Clone(example)
		damaged[bit/8] ^= 1 << (bit % 8)
		f, err := newReader(bytes.NewReader(damaged)).Next()
		if err == nil {
			err = f.Product(new(feed.Product), 1)
		}
		if !errors.Is(err, wire.ErrChecksum) {
			t.Errorf("bit %d: %v", bit, err)
		}
	}
}

// sealed returns a frame with good checksums around any meta.
func sealed(kind byte, meta []byte) []byte {
	b := append([]byte{0, 0, 0, 0, kind, 0, byte(len(meta) >> 8), byte(len(meta)), 0, 0, 0, 0}, meta...)
	b[5] = ^(b[4] ^ b[6] ^ b[7])
	sum := crc32.Checksum(b[4:], crc32.MakeTable(crc32.Castagnoli))
	b[0], b[1], b[2], b[3] = byte(sum>>24), byte(sum>>16), byte(sum>>8), byte(sum)
	return b
}

// The checksums would stop a fuzzer at the header, so this one gets them right.
func FuzzMeta(f *testing.F) {
	meta := example[wire.HeaderSize : len(example)-len("hi")]
	f.Add(byte(wire.TypeNotice), meta)
	f.Add(byte(wire.TypeProduct), meta[:len(meta)-1])
	f.Add(byte(wire.TypeResults), make([]byte, 19))
	f.Add(byte(wire.TypeSubscribe), []byte(`{"after":"0000000000000001-00000002-3","match":["a"],"keys":["/w=="]}`))
	f.Add(byte(wire.TypeError), []byte(`{"code":"busy"}`))
	f.Fuzz(func(t *testing.T, kind byte, meta []byte) {
		meta = meta[:min(len(meta), wire.MaxMeta)]
		frame, err := newReader(bytes.NewReader(sealed(kind, meta))).Next()
		if err != nil {
			t.Fatal(err)
		}
		var p feed.Product
		if frame.Product(&p, 1) == nil && wire.HeadLen(&p) != frame.Head() {
			t.Errorf("%x was read as %+v", meta, p)
		}
		decoded := 0
		for _, m := range []wire.Message{new(wire.Hello), new(wire.Subscribe), new(wire.Heartbeat), new(wire.Ack), new(wire.Gap), new(wire.Announce)} {
			if frame.Decode(m) == nil {
				decoded++
			}
		}
		if decoded > 1 || len(frame.Results(nil)) > len(meta) {
			t.Errorf("%q passes for %d messages", meta, decoded)
		}
	})
}
