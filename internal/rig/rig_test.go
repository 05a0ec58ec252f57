package rig

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/nbspd/internal/need"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRunCleansUpAfterAFailure(t *testing.T) {
	var dir string
	var child *Process
	err := Run(t.Context(), io.Discard, func(t T) {
		dir, child = TempDir(t), Start(t, exec.Command("sleep", "600"))
		t.Fatalf("gave up")
		t.Errorf("went on")
	})
	if err == nil || err.Error() != "gave up" {
		t.Errorf("Run returned %v", err)
	}
	if _, err := os.Stat(dir); err == nil || child.Running() {
		t.Errorf("folder: %v; child running: %v", err, child.Running())
	}
}

// greet answers each connection with the same six bytes, and leaves it open
// until the other end closes.
func greet(t *testing.T, l net.Listener) {
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				if _, err := io.WriteString(conn, "abcdef"); err == nil {
					_, _ = io.Copy(io.Discard, conn)
				}
			}()
		}
	}()
}

func hear(t *testing.T, conn net.Conn, limit time.Duration) (text string, timedOut bool) {
	Must(t, conn.SetReadDeadline(time.Now().Add(limit)))
	got, err := io.ReadAll(io.LimitReader(conn, 6))
	return string(got), errors.Is(err, os.ErrDeadlineExceeded)
}

func TestProxy(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	greet(t, l)
	plan := func(plan Plan) func(*Proxy) {
		return func(p *Proxy) { p.Sabotage(func(int) Plan { return plan }) }
	}
	for name, c := range map[string]struct {
		harm   func(*Proxy)
		want   string
		silent bool
	}{
		"throttle":   {harm: func(p *Proxy) { p.Throttle(Down, 200) }, want: "abcdef"},
		"other lane": {harm: func(p *Proxy) { p.Swallow(Up) }, want: "abcdef"},
		"cut":        {harm: plan(Plan{Cut, Down, 4}), want: "abcd"},
		"flip":       {harm: plan(Plan{FlipBit, Down, 1}), want: "arcdef"},
		"refuse":     {harm: (*Proxy).Refuse},
		"stall":      {harm: func(p *Proxy) { p.Stall(Down) }, silent: true},
		"swallow":    {harm: func(p *Proxy) { p.Swallow(Down) }, silent: true},
	} {
		t.Run(name, func(t *testing.T) {
			p := NewProxy(t, l.Addr().String())
			check := func(want string, silent bool) {
				conn, err := net.Dial("tcp", p.Address())
				Must(t, err)
				defer conn.Close()
				limit := need.Patience
				if silent {
					limit = 50 * time.Millisecond
				}
				if got, timedOut := hear(t, conn, limit); got != want || timedOut != silent {
					t.Errorf("heard %q, silent %v; want %q, %v", got, timedOut, want, silent)
				}
			}
			c.harm(p)
			check(c.want, c.silent)
			p.Restore()
			check("abcdef", false)
		})
	}
}

func TestHostsReachEachOther(t *testing.T) {
	need.Root(t)
	need.Program(t, "ip")
	network := NewNetwork(t)
	a, b := network.AddHost(), network.AddHost()
	var l net.Listener
	a.Do(func() (err error) {
		l, err = net.Listen("tcp", a.IP+":0")
		return err
	})
	greet(t, l)
	var conn net.Conn
	b.Do(func() (err error) {
		conn, err = net.Dial("tcp", l.Addr().String())
		return err
	})
	defer conn.Close()
	if got, _ := hear(t, conn, need.Patience); got != "abcdef" {
		t.Errorf("heard %q", got)
	}
}
