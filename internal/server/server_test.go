package server_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/inprocess"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// dial opens a bare connection and writes to it.
func dial(t *testing.T, node *inprocess.Node, opening []byte) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", node.Address)
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.Write(opening)
	rig.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(need.Patience))))
	return conn
}

// ask says Hello and makes a request.
func ask(t *testing.T, node *inprocess.Node, request wire.Message) *wire.Conn {
	t.Helper()
	conn, err := wire.Greet(dial(t, node, nil), wire.Hello{Name: "test"})
	rig.Must(t, err)
	conn.SetPatience(need.Patience)
	conn.MaxBody = 1 << 30
	rig.Must(t, conn.Send(request))
	return conn
}

// until reads up to a frame of one of the types.
func until(t *testing.T, conn *wire.Conn, a, b wire.Type) wire.Frame {
	t.Helper()
	for {
		f, err := conn.Next()
		if rig.Must(t, err); f.Type == a || f.Type == b {
			return f
		}
	}
}

func store(t *testing.T, node *inprocess.Node, size int) {
	t.Helper()
	_, err := node.Local().Store(t.Context(), client.Keyed("k", make([]byte, size)))
	rig.Must(t, err)
}

func await(t *testing.T, node *inprocess.Node, what string, done func(report.Server) bool) {
	t.Helper()
	need.Eventually(t, what, func() bool {
		status, err := node.Status()
		return err == nil && done(status.Server)
	})
}

func codeOf(err error) wire.Code {
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal.Code
	}
	return ""
}

func TestRefusalsHaveCodes(t *testing.T) {
	node := inprocess.Master(t)
	for _, test := range []struct {
		request wire.Message
		want    wire.Code
	}{
		{wire.Publish{}, wire.CodeDenied},
		{wire.Command{Name: wire.CommandStatus}, wire.CodeDenied},
		{wire.Command{Name: wire.CommandReload}, wire.CodeDenied},
		{wire.Subscribe{Match: []string{"key=("}}, wire.CodeInvalid},
		{wire.Subscribe{Match: strings.Fields("key=a key=b key=c key=d key=e")}, wire.CodeInvalid},
		{wire.Subscribe{From: "yesterday"}, wire.CodeInvalid},
		{wire.Ack{}, wire.CodeInvalid},
	} {
		if err := ask(t, node, test.request).Receive(new(wire.Heartbeat)); codeOf(err) != test.want {
			t.Errorf("%#v: got %v, want the code %s", test.request, err, test.want)
		}
	}
}

func TestAPublisherMayAskOnlyForTheStatus(t *testing.T) {
	c := client.New(inprocess.Master(t, "server_publishers=127.0.0.1").Address)
	for name, want := range map[string]wire.Code{wire.CommandStatus: "", wire.CommandReload: wire.CodeDenied, wire.CommandVerify: wire.CodeDenied} {
		if reply, err := c.Command(t.Context(), name); codeOf(err) != want || (want == "") != (len(reply) > 0) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestVersions(t *testing.T) {
	node := inprocess.Master(t)
	for version, want := range map[int]wire.Code{wire.Version - 1: wire.CodeVersion, wire.Version + 1: ""} {
		opening, _ := wire.Append([]byte(wire.Magic), wire.Hello{Version: version})
		f, err := wire.NewReader(dial(t, node, opening)).Next()
		rig.Must(t, err)
		var answer wire.Hello
		if err := f.Decode(&answer); codeOf(err) != want || (want == "") != (answer.Version == wire.Version) {
			t.Errorf("version %d is answered with %+v, %v", version, answer, err)
		}
	}
}

func TestStrangersAreClosedAndCounted(t *testing.T) {
	node := inprocess.Master(t, "server_clientid_timeout_secs=1")
	var conns []net.Conn
	for _, opening := range []string{"", "NB", wire.Magic, wire.Magic + "not a frame at all", "GET / HTTP/1.0\r\n\r\n", "\x16\x03\x01\x00"} {
		conns = append(conns, dial(t, node, []byte(opening)))
	}
	for i, conn := range conns {
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("stranger %d was told %q", i, answer)
		}
	}
	await(t, node, "each to be counted", func(s report.Server) bool { return s.Rejected == uint64(len(conns)) })
}

func TestSilentConnectionsKeepNoClientOut(t *testing.T) {
	node := inprocess.Master(t, "server_clientid_timeout_secs=600", "server_maxclients=1", "log_level=error")
	for range 1100 {
		dial(t, node, nil)
	}
	rig.Must(t, ask(t, node, wire.Subscribe{}).Receive(new(wire.Heartbeat)))
	await(t, node, "the oldest to be closed", func(s report.Server) bool { return s.Rejected > 0 })
}

func TestADamagedProductIsNeitherStoredNorAcknowledged(t *testing.T) {
	node := inprocess.Master(t, "server_publishers=127.0.0.1")
	conn, p := ask(t, node, wire.Publish{}), client.Keyed("k", []byte("good"))
	until(t, conn, wire.TypeResults, wire.TypeResults)
	rig.Must(t, conn.Write(wire.AppendHead(nil, &p, wire.Stamp{}), []byte("gold")))
	err := until(t, conn, wire.TypeResults, wire.TypeError).Unexpected()
	if status, _ := node.Status(); codeOf(err) != wire.CodeFailed || status.Spool.Stored != 0 {
		t.Errorf("%d stored: %v", status.Spool.Stored, err)
	}
}

func TestComingBackAtOnceDoesNotLiftTheBacklogLimit(t *testing.T) {
	node := inprocess.Master(t, "client_max_backlog_secs=0")
	var start wire.Heartbeat
	rig.Must(t, ask(t, node, wire.Subscribe{}).Receive(&start))
	store(t, node, 1)
	for range 3 {
		conn := ask(t, node, wire.Subscribe{Queue: "q", After: start.Position})
		var gap wire.Gap
		err := until(t, conn, wire.TypeGap, wire.TypeProduct).Decode(&gap)
		if want := (feed.Gap{Reason: feed.GapExpired, First: 1, Last: 1}); err != nil || gap.Gap != want {
			t.Fatalf("got %v, %v; want %v", gap, err, want)
		}
		store(t, node, 1)
		var p feed.Product
		if err := until(t, conn, wire.TypeGap, wire.TypeProduct).Product(&p, 0); err != nil || p.Position.Seq != 2 {
			t.Fatalf("after the gap came %v, %v", p.Position, err)
		}
		rig.Must(t, conn.Close())
	}
}

func TestAReturningClientReplacesItsDeadConnection(t *testing.T) {
	node := inprocess.Master(t)
	dead := ask(t, node, wire.Subscribe{Queue: "q"})
	rig.Must(t, dead.Receive(new(wire.Heartbeat)))
	store(t, node, 1)
	until(t, dead, wire.TypeProduct, wire.TypeProduct) // and never acknowledged

	until(t, ask(t, node, wire.Subscribe{Queue: "q"}), wire.TypeProduct, wire.TypeProduct)
	rig.Must(t, dead.Close())
	await(t, node, "one queue", func(s report.Server) bool { return len(s.Clients) == 1 && s.Clients[0].State == report.Connected })
}

// The test's own check for leaks shows that stopping ends every session's goroutines.
func TestStopEndsEveryKindOfSession(t *testing.T) {
	node := inprocess.Master(t, "server_publishers=127.0.0.1", "client_write_timeout_ms=600000")
	conns := []net.Conn{dial(t, node, nil), dial(t, node, []byte("NBS1")), ask(t, node, wire.Publish{}).Net}
	for _, request := range []wire.Subscribe{{Queue: "a"}, {Queue: "b", Compress: true}, {NoBodies: true}} {
		conns = append(conns, ask(t, node, request).Net)
	}
	await(t, node, "three queues", func(s report.Server) bool { return len(s.Clients) == 3 })
	store(t, node, 32<<20)
	rig.Must(t, node.Stop())
	for i, conn := range conns {
		rig.Must(t, conn.SetDeadline(time.Now().Add(need.Patience)))
		_, err := io.Copy(io.Discard, conn)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			t.Errorf("connection %d is still open", i)
		}
	}
}
