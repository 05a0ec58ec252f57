package feed_test

import (
	"bytes"
	"compress/zlib"
	"errors"
	"testing"

	"example.com/nbspd/feed"
)

func TestOneBulletinInEveryWrapping(t *testing.T) {
	want := feed.New([]byte(bulletin), "")
	for _, body := range []string{
		bulletin,
		ccb + bulletin,
		"@\x0e" + ccb[2:] + "KBOX" + bulletin, // a CCB with a second destination
		opening + bulletin + trailer,
		opening + bulletin + trailer + "\r\n",
		opening + bulletin,
		"535 \r\r\n" + bulletin,
	} {
		if p := feed.New([]byte(body), ""); p.ID != want.ID || p.Name != want.Name || p.ID != feed.Identify(p.Body) {
			t.Errorf("%q is %v %s, want %v %s", body, p.ID, p.Name, want.ID, want.Name)
		}
		if got := string(feed.Bare([]byte(body))); got != bulletin {
			t.Errorf("%q is %q when bare", body, got)
		}
		if got := string(feed.AppendLDM(nil, []byte(body), 7535)); got != opening+bulletin+trailer {
			t.Errorf("%q is %q when wrapped", body, got)
		}
	}
	if feed.Identify([]byte(opening+bulletin+"\r\r\n")) != want.ID {
		t.Error("a wrapper that has lost its ETX changes the identity")
	}
	for _, other := range []string{bulletin + "x", bulletin + "\n", bulletin + "\x03\x03", "1" + bulletin} {
		if feed.Identify([]byte(other)) == want.ID {
			t.Errorf("%q has the identity of %q", other, bulletin)
		}
	}
}

func deflate(t *testing.T, blocks ...string) string {
	t.Helper()
	var out bytes.Buffer
	for _, block := range blocks {
		w := zlib.NewWriter(&out)
		_, err := w.Write([]byte(block))
		if err = errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}

func TestInflate(t *testing.T) {
	const header = "SDUS24 KLUB 062004\r\r\nN2RLBB\r\r\n"
	streams := deflate(t, ccb+header+"one", "two")
	for body, want := range map[string]string{
		ccb + header + streams:               ccb + header + "onetwo",
		opening + header + streams + trailer: ccb + header + "onetwo",
		header + deflate(t, "one") + "tail":  header + "onetail",
		opening + bulletin + trailer:         opening + bulletin + trailer,
	} {
		if got, err := feed.Inflate([]byte(body), len(want)); err != nil || string(got) != want {
			t.Errorf("%q inflates to %q, %v; want %q", body, got, err, want)
		}
	}
	if _, err := feed.Inflate([]byte(header+streams), len(ccb+header+"onetwo")-1); !errors.Is(err, feed.ErrTooLarge) {
		t.Errorf("one byte over the limit gives %v", err)
	}
	if _, err := feed.Inflate([]byte(header+streams[:len(streams)-1]), 1000); err == nil {
		t.Error("a stream that is cut short gives no error")
	}
}
