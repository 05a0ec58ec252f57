package wire_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/nbspd/feed/wire"
)

// greet says Hello to a peer that reads it, writes answer and then stays silent.
func greet(t *testing.T, answer []byte) (*wire.Conn, error) {
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	go func() {
		_, _ = io.ReadFull(far, make([]byte, len(wire.Magic)))
		if _, err := wire.Accept(far); err == nil {
			_, _ = far.Write(answer)
		}
	}()
	return wire.Greet(near, wire.Hello{Name: "near"})
}

func frameOf(t *testing.T, m wire.Message) []byte {
	t.Helper()
	frame, err := wire.Append(nil, m)
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func TestGreetSaysWhatWentWrong(t *testing.T) {
	for want, answer := range map[string][]byte{
		"speaks version 2": frameOf(t, wire.Hello{Version: 2}),
		"not for you":      frameOf(t, &wire.Error{Code: wire.CodeDenied, Message: "not for you"}),
		"unexpected type":  frameOf(t, wire.Ack{}),
		"write 1,HOST":     []byte("HTTP/1.1 400 Bad Request\r\n"),
		"timeout":          nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			if _, err := greet(t, answer); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestSilenceEndsARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hello := wire.Hello{Version: wire.Version, Name: "far", Spool: 1<<64 - 1}
		conn, err := greet(t, frameOf(t, hello))
		if err != nil || conn.Peer != hello {
			t.Fatalf("got %+v, %v", conn, err)
		}
		conn.SetPatience(time.Minute)
		began := time.Now()
		if _, err := conn.Next(); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) != time.Minute {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestAMessageThatCannotFitIsRefused(t *testing.T) {
	_, err := wire.Append(nil, wire.Subscribe{Keys: []string{strings.Repeat("k", wire.MaxMeta)}})
	if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != wire.CodeInvalid {
		t.Error(err)
	}
}
