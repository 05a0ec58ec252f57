package wire_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

func newReader(source io.Reader) *wire.Reader {
	r := wire.NewReader(source)
	r.MaxBody = math.MaxInt32
	return r
}

func sized(seq, size int) []byte {
	return appendFrame(nil, feed.Product{Key: "k", Body: bytes.Repeat([]byte{byte(seq + 1)}, size)}, wire.Stamp{Seq: uint64(seq)})
}

// A choppy reader returns no more than each of its sizes in turn.
type choppy struct {
	io.Reader
	sizes []int
	reads int
}

func (c *choppy) Read(b []byte) (int, error) {
	c.reads++
	return c.Reader.Read(b[:min(len(b), c.sizes[c.reads%len(c.sizes)])])
}

// Frames come out the same however the stream is cut up and the buffer grows,
// and a batch stays intact for as long as Buffered says.
func TestReaderFindsEveryFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(0, 5000), rapid.IntRange(0, 700_000)), 1, 12).Draw(t, "sizes")
		var stream []byte
		for seq, size := range sizes {
			stream = append(stream, sized(seq, size)...)
		}
		r := newReader(&choppy{Reader: bytes.NewReader(stream), sizes: append(rapid.SliceOf(rapid.IntRange(1, 1<<20)).Draw(t, "reads"), 999)})
		r.MaxBody = rapid.SampledFrom([]int{1, 4000, 1 << 20}).Draw(t, "limit")
		for seq := 0; seq < len(sizes); {
			var batch []wire.Frame
			for len(batch) == 0 || r.Buffered() {
				f, err := r.Next()
				if err != nil && !errors.Is(err, wire.ErrTooLarge) || (err != nil) != (f.Body > r.MaxBody) {
					t.Fatalf("a frame of %d bytes: %v", f.Body, err)
				}
				batch = append(batch, f)
			}
			for _, f := range batch {
				var p feed.Product
				if err := f.Product(&p, 1); err != nil || p.Position.Seq != uint64(seq) || p.Size != sizes[seq] || (p.Body == nil) != (p.Size > r.MaxBody) {
					t.Fatalf("frame %d is number %d, with %d of %d bytes: %v", seq, p.Position.Seq, len(p.Body), p.Size, err)
				}
				seq++
			}
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("at the end: %v", err)
		}
	})
}

func TestReaderGoesFromHugeFramesToSmallOnesAndBack(t *testing.T) {
	sizes := slices.Concat([]int{10, 9 << 20}, make([]int, 40), []int{20 << 20, 9 << 20, 600 << 10, 10})
	var frames []io.Reader
	for seq, size := range sizes {
		frames = append(frames, bytes.NewReader(sized(seq, size)))
	}
	r := newReader(io.MultiReader(frames...))
	for _, size := range sizes {
		var p feed.Product
		if f, err := r.Next(); err != nil || f.Product(&p, 1) != nil || len(p.Body) != size {
			t.Fatalf("got %d bytes of %d: %v", len(p.Body), size, err)
		}
	}
}

func TestACutFrameIsNotACleanEnd(t *testing.T) {
	for _, limit := range []int{1, 100} {
		for cut := 1; cut < len(example); cut++ {
			r := wire.NewReader(bytes.NewReader(example[:cut]))
			r.MaxBody = limit
			if _, err := r.Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("cut at %d, with a limit of %d: %v", cut, limit, err)
			}
		}
	}
}

func TestAPromisedLengthCostsNoMemory(t *testing.T) {
	head := sized(1, 32<<20)[:1000]
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := newReader(bytes.NewReader(head)).Next()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 2<<20 {
		t.Errorf("%d bytes allocated for %d received: %v", used, len(head), err)
	}
}

func TestNoBodyIsReadUntilAllowed(t *testing.T) {
	if _, err := wire.NewReader(bytes.NewReader(example)).Next(); !errors.Is(err, wire.ErrMalformed) {
		t.Error(err)
	}
}

func TestResultsSpanFrames(t *testing.T) {
	for _, count := range []int{0, 1, wire.MaxMeta / 9, wire.MaxMeta/9 + 1, 20_000} {
		want := make([]feed.Result, count)
		for i := range want {
			want[i] = feed.Result{Outcome: feed.Outcome(i % 5), Seq: uint64(i) << 30}
		}
		var got []feed.Result
		r := newReader(bytes.NewReader(wire.AppendResults(nil, want)))
		for first := true; first || len(got) < count; first = false {
			f, err := r.Next()
			if err != nil {
				t.Fatalf("after %d of %d results: %v", len(got), count, err)
			}
			got = f.Results(got)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d results came back changed", count)
		}
	}
}

// Whatever the bytes, the frames returned are the stream's own, in order.
func FuzzReader(f *testing.F) {
	f.Add(slices.Concat(example, sealed(byte(wire.TypeAck), []byte("{}")), example[:40]), 3)
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), 100)
	f.Fuzz(func(t *testing.T, stream []byte, readSize int) {
		r := newReader(&choppy{Reader: bytes.NewReader(stream), sizes: []int{max(readSize, 1)}})
		for frame, err := r.Next(); err == nil; frame, err = r.Next() {
			if !bytes.Equal(slices.Concat(frame.Meta(), frame.Payload()), stream[wire.HeaderSize:frame.Len()]) {
				t.Fatalf("%+v is not the start of %x", frame.Header, stream)
			}
			stream = stream[frame.Len():]
		}
	})
}

func BenchmarkReader(b *testing.B) {
	for _, size := range []int{1000, 1 << 20, 25 << 20} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			r := newReader(&endless{frame: sized(1, size)})
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				if f, err := r.Next(); err != nil || f.Product(new(feed.Product), 1) != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// An endless reader repeats a frame, in pieces such as a socket gives.
type endless struct {
	frame  []byte
	offset int
}

func (e *endless) Read(b []byte) (n int, _ error) {
	for b = b[:min(len(b), 256<<10)]; n < len(b); {
		copied := copy(b[n:], e.frame[e.offset:])
		n, e.offset = n+copied, (e.offset+copied)%len(e.frame)
	}
	return n, nil
}
