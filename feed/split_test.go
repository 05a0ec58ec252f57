package feed_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
)

// split returns the products of a stream, with a word in place of each error.
func split(r io.Reader, limit int) (parts []string) {
	for product, err := range feed.Split(r, limit) {
		switch {
		case errors.Is(err, feed.ErrTooLarge):
			parts = append(parts, "too large")
		case err != nil:
			parts = append(parts, "error")
		default:
			parts = append(parts, string(product))
		}
	}
	return parts
}

func TestSplit(t *testing.T) {
	const (
		text   = opening + bulletin + trailer
		binary = opening + "YFBI00 KWBE 061800\r\r\nGRIB\x03\x01\r\r\n" + trailer + "\x01\n\x007777" + trailer
	)
	large := opening + strings.Repeat("x", 3000) + trailer
	for _, c := range []struct {
		stream string
		want   []string
	}{
		{"", nil},
		{"\uFEFF\n" + text + binary + text, []string{text, binary, text}},
		{text + "\r\n" + text, []string{text + "\r\n", text}},
		{opening + bulletin + text + opening + bulletin, []string{opening + bulletin, text, opening + bulletin}},
		{text + large + text + large, []string{text, "too large", text, "too large"}},
		{bulletin, []string{"error"}},
	} {
		synctest.Test(t, func(t *testing.T) { // so that a busy machine is not taken for a pause
			for _, r := range []io.Reader{strings.NewReader(c.stream), iotest.OneByteReader(strings.NewReader(c.stream))} {
				if got := split(r, len(text)+2); !slices.Equal(got, c.want) {
					t.Errorf("%q splits into %q, want %q", c.stream, got, c.want)
				}
			}
		})
	}
}

func TestSplitDoesNotHoldTheLastProductOfAnOpenPipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() { _, _ = io.WriteString(w, opening+bulletin+trailer) }()
		count := 0
		for _, err := range feed.Split(r, 1000) {
			if count++; err != nil {
				t.Error(err)
			}
			w.Close()
		}
		if count != 1 {
			t.Errorf("got %d products", count)
		}
	})
}

// The real wrapped products, binary ones too, come apart as they were joined.
func TestSplitRealProducts(t *testing.T) {
	var stream bytes.Buffer
	var want []string
	for line := range strings.Lines(string(readData(t, "products.tsv"))) {
		row := strings.Split(strings.TrimSpace(line), "\t")
		if row[3] != "soh+seq" {
			continue
		}
		body, err := os.ReadFile(need.Data(t, row[0]))
		if err != nil {
			t.Fatal(err)
		}
		parts := split(bytes.NewReader(body), len(body))
		if filepath.Dir(row[0]) == "products/multi" && strconv.Itoa(len(parts)) != row[9] || strings.Join(parts, "") != string(body) {
			t.Errorf("%s splits into %d products, want %s", row[0], len(parts), row[9])
		}
		if row[8] == "yes" {
			stream.Write(body)
			want = append(want, parts...)
		}
	}
	if got := split(&stream, stream.Len()); !slices.Equal(got, want) {
		t.Errorf("got %d products, want %d", len(got), len(want))
	}
}

func FuzzSplit(f *testing.F) {
	f.Add(bulletin + trailer + opening + bulletin + trailer)
	f.Fuzz(func(t *testing.T, rest string) {
		stream := opening + rest
		if got := strings.Join(split(strings.NewReader(stream), len(stream)), ""); got != stream {
			t.Errorf("%q came out as %q", stream, got)
		}
	})
}
