package natsfeed

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
)

func defaultLayout(t testing.TB) Layout {
	layout, err := NewLayout(conf.NATS{})
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func discussion() feed.Product {
	p := feed.New([]byte("FXUS61 KBOX 011200 AAA\r\r\nAFDBOX\r\r\nCloudy.\r\r\n"), "")
	p.Event, p.Origin, p.Time = feed.Add, "dish-1", time.Date(2025, 3, 1, 12, 0, 0, 1, time.UTC)
	return p
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("kbox_fxus61-afdbox", "KBOX", 40)
	f.Add(" a\r\nNats-Rollup: all\xff%", "> .*", 9000)
	f.Add(strings.Repeat("\x00", feed.MaxText), "", 5000)
	layout := defaultLayout(f)
	f.Fuzz(func(t *testing.T, key, station string, size int) {
		if len(key) > feed.MaxText || len(station) > feed.MaxText || size < 0 || size > 1<<16 {
			return
		}
		const maxMessage = 8192
		p := discussion()
		p.Key, p.Tag, p.Heading.Station, p.Size, p.Body = key, key, station, size, []byte(strings.Repeat("x", size))
		message, parts := layout.Encode(&p, maxMessage)
		if !subjectPattern.MatchString(message.Subject) || strings.Count(message.Subject, ".") != 3 {
			t.Fatalf("the subject is %q", message.Subject)
		}
		body := []byte{}
		for _, m := range append(parts, message) {
			if n := m.Size() - len(m.Subject); n > maxMessage {
				t.Fatalf("a message has %d bytes", n)
			}
			body = append(body, m.Data...)
		}
		e, err := Decode(message.Subject, message.Header, message.Data)
		if err == nil {
			err = e.setBody(body)
		}
		if err != nil || !reflect.DeepEqual(e.Product, p) {
			t.Fatalf("got %+v, %v; want %+v", e.Product, err, p)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(sizeHeader, "-1")
	f.Add(partsHeader, "nbsp_parts.>")
	f.Add("Nbsp-Key", "%")
	layout := defaultLayout(f)
	f.Fuzz(func(t *testing.T, name, value string) {
		p := discussion()
		message, _ := layout.Encode(&p, 1<<20)
		message.Header.Set(name, value)
		if e, err := Decode(message.Subject, message.Header, message.Data); err == nil && string(e.Body) != string(p.Body) {
			t.Fatalf("%s: %q changed the body", name, value)
		}
	})
}

func TestDecodeOddMessages(t *testing.T) {
	p := discussion()
	message, _ := defaultLayout(t).Encode(&p, 1<<20)
	if message.Subject != "nbsp.kbox.fxus61.afdbox" {
		t.Errorf("the subject is %s", message.Subject)
	}
	if e, err := Decode("nbsp.from.elsewhere", nil, p.Body); err != nil || e.Key != p.Key || e.ID != p.ID {
		t.Errorf("a message with no headers gave %+v, %v", e.Product, err)
	}
	p.Body[30] ^= 1
	if _, err := Decode(message.Subject, message.Header, p.Body); !errors.Is(err, ErrDamaged) {
		t.Errorf("a flipped bit gave %v", err)
	}
	// Skipping these as damaged would lose the whole feed.
	if _, err := Decode(message.Subject, nats.Header{versionHeader: {"2"}}, nil); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("a later version gave %v", err)
	}
}

func TestLayoutRefused(t *testing.T) {
	for want, cluster := range map[string]conf.NATS{
		"stream and group": {Stream: "a.b"}, "names of": {Group: "a b"}, "no wildcard": {Subject: "wx.>"},
		"from 1 to 5": {Replicas: "0"}, "replicas": {Replicas: "many"}, "tls=1": {TLS: "maybe"}, "both cert and key": {Cert: "a.crt"},
	} {
		if _, err := NewLayout(cluster); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want an error with %q", cluster, err, want)
		}
	}
}
