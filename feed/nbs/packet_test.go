package nbs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
)

const nbspSpool = "/var/noaaport/nbsp/spool"

func recorded(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(need.Data(t, "nbsp", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func encode(products ...feed.Product) (stream []byte) {
	for i := range products {
		stream = AppendProduct(stream, &products[i])
	}
	return stream
}

func decode(t *testing.T, stream []byte) []feed.Product {
	t.Helper()
	var products []feed.Product
	var body []byte
	for r := NewReader(iotest.HalfReader(bytes.NewReader(stream))); ; {
		b, err := r.ReadBlock()
		if errors.Is(err, io.EOF) {
			return products
		} else if err != nil {
			t.Fatal(err)
		}
		if body = append(body, b.Data...); b.Index == b.Count {
			products = append(products, NewProduct(body, b.Name, b.SBN))
			body = nil
		}
	}
}

func TestRecordedNBS1IsWrittenAsItWasRead(t *testing.T) {
	for _, name := range []string{"nbs1.stream", "nbs1-edges.stream"} {
		stream := recorded(t, name)
		if !bytes.Equal(encode(decode(t, stream)...), stream) {
			t.Errorf("%s came out differently", name)
		}
	}
}

func TestNoticesEqualTheRecordedOnes(t *testing.T) {
	var packets, lines []byte
	r := NewReader(bytes.NewReader(recorded(t, "nbs2.stream")))
	for _, p := range decode(t, recorded(t, "nbs1.stream")) {
		n := NewNotice(&p, nbspSpool+"/"+p.Path())
		packets, lines = n.AppendPacket(packets, nbspSpool), n.AppendLine(lines)
		if got, err := r.ReadNotice(); got != n || err != nil {
			t.Fatalf("read %+v, %v; want %+v", got, err, n)
		}
	}
	if !bytes.Equal(packets, recorded(t, "nbs2.stream")) {
		t.Error("the NBS2 packets differ")
	}
	if !bytes.Equal(lines, recorded(t, "filter-stdin.txt")) {
		t.Error("the filter lines differ")
	}
}

func TestLineHasSignedBytes(t *testing.T) {
	n := Notice{SBN: feed.SBN{Number: 4294967295, Type: 200, Category: 128, Code: 44, Channel: 6}, FName: "a_b", Path: "/p"}
	if got, want := string(n.AppendLine(nil)), "4294967295 -56 -128 44 6 a_b /p\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSizesAroundABlock(t *testing.T) {
	var products []feed.Product
	for _, size := range []int{0, 1, BlockSize - 1, BlockSize, BlockSize + 1, 3 * BlockSize, 5} {
		products = append(products, NewProduct(bytes.Repeat([]byte{0xff}, size), "kwbc_saus70.261200_1", feed.SBN{}))
	}
	got := decode(t, encode(products...))
	if !slices.EqualFunc(got, products, func(a, b feed.Product) bool { return bytes.Equal(a.Body, b.Body) }) {
		t.Error("the bodies changed")
	}
	for _, p := range products {
		if said, wrote := PacketsSize(p.Size), len(encode(p)); said != wrote {
			t.Errorf("%d bytes: PacketsSize is %d, and the packets have %d", p.Size, said, wrote)
		}
	}
}

func TestDamageIsRefused(t *testing.T) {
	good := encode(NewProduct([]byte("text"), "kwbc_saus70.261200_1", feed.SBN{}))
	for what, offset := range map[string]int{"kind": 3, "length": 4, "checksum": 11, "data": len(good) - 1} {
		bad := bytes.Clone(good)
		bad[offset]++
		if _, err := NewReader(bytes.NewReader(bad)).ReadBlock(); !errors.Is(err, ErrCorrupt) {
			t.Errorf("wrong %s: got %v", what, err)
		}
	}
	for cut := 1; cut < len(good); cut++ {
		if _, err := NewReader(bytes.NewReader(good[:cut])).ReadBlock(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut at %d: got %v", cut, err)
		}
	}
}

func TestAnyProductGetsItsOwnAcceptableName(t *testing.T) {
	seen := map[string]bool{}
	for _, file := range []string{"", "kwbc_saus70.txt", "../../etc/passwd", "températures 2.csv", "日本", strings.Repeat("x", 300)} {
		for _, body := range []string{"one", "two"} {
			p := feed.New([]byte(body+file), file)
			name := Name(&p)
			if _, ok := parseName(name); !ok || seen[name] {
				t.Errorf("%q is named %q: acceptable %v, repeated %v", file, name, ok, seen[name])
			}
			seen[name] = true
		}
	}
}

func TestUnsafeNamesAreNotKept(t *testing.T) {
	for _, name := range []string{"kwbc_saus70-ab/../.1", "kwbc_saus70.1/../x", "kwbcx_saus70.1", "kwbc_saus70", "kwbc_a b.1", "_a.1"} {
		p := NewProduct([]byte("text"), name, feed.SBN{})
		if Name(&p) == name || !strings.HasPrefix(p.Path(), "other/") {
			t.Errorf("%q became %q at %q", name, Name(&p), p.Path())
		}
	}
}

func FuzzSum(f *testing.F) {
	f.Add([]byte{0xff}, uint16(5000))
	f.Add([]byte("0123456789a\x00\xfe"), uint16(333))
	f.Fuzz(func(t *testing.T, pattern []byte, times uint16) {
		data := bytes.Repeat(pattern[:min(len(pattern), 100)], int(times))
		var want uint32
		for _, c := range data {
			want += uint32(c)
		}
		if got := Sum(data); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add(KeepAlive())
	f.Add(encode(feed.New([]byte("SAUS70 KWBC 261200\r\r\nMETAR"), "")))
	f.Add(Notice{FName: "a_b", Path: "/p"}.AppendPacket(nil, "/"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if b, err := NewReader(bytes.NewReader(stream)).ReadBlock(); err == nil {
			p := NewProduct(b.Data, b.Name, b.SBN)
			if got := decode(t, encode(p)); len(got) != 1 || !bytes.Equal(got[0].Body, p.Body) {
				t.Fatalf("%+v cannot be relayed", b)
			}
		}
		if n, err := NewReader(bytes.NewReader(stream)).ReadNotice(); err == nil && len(n.FName) <= maxFName {
			if got, err := NewReader(bytes.NewReader(n.AppendPacket(nil, "/"))).ReadNotice(); got != n {
				t.Fatalf("%+v came back as %+v, %v", n, got, err)
			}
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	for name, size := range map[string]int{"text": 1000, "grid": 150_000} {
		b.Run(name, func(b *testing.B) {
			p := NewProduct(make([]byte, size), "kbox_fxus61-afdbox.011200_1001", feed.SBN{})
			var stream []byte
			b.SetBytes(int64(size))
			for b.Loop() {
				stream = AppendProduct(stream[:0], &p)
			}
		})
	}
}
