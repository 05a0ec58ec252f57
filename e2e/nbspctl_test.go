package e2e

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// Each script has a master of its own, in $STATE and at $MASTER, and two more commands:
//
//	exits N PROGRAM ARG...   is exec for a command that must end with that status
//	write FILE TEXT          writes a file, with Go's escapes in TEXT
func TestNbspctlScripts(t *testing.T) {
	t.Parallel()
	programs := filepath.Dir(rig.Program(t, "nbspctl"))
	testscript.Run(t, testscript.Params{
		Dir: "testdata/nbspctl", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			master := rig.Master(env.T().(rig.T), "node_name=master", "max_product_size=100kB")
			env.Setenv("STATE", master.StateDir)
			env.Setenv("MASTER", master.Address())
			env.Setenv("PATH", programs+string(filepath.ListSeparator)+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
			"write": func(ts *testscript.TestScript, _ bool, args []string) {
				text, err := strconv.Unquote(`"` + args[1] + `"`)
				ts.Check(err)
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o644))
			},
		},
	})
}

func TestRemoteTailLeavesQueuesAlone(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_reconnect_wait_sleep_secs=100")
	master.WriteConfig("netfilter.conf", "[all]\nclients = *\nrule = allow station!=kccc\n").Start()
	// The slave has the tail's address, and even its name.
	slave := master.settledSlave(master.Address(), "nbspctl")
	slave.Stop()
	before := waitQueue(master, "nbspctl", report.Waiting)
	master.send(30, 1000)
	out := rig.Output(t, rig.Command(t, "nbspctl", "tail", "-m", master.Address(), "--from", "oldest", "--no-follow", "--bodies"))
	if strings.Count(out, "\n") != 20 || strings.Contains(out, "KCCC") {
		t.Errorf("the rules allow 20 products, and tail printed:\n%s", out)
	}
	if s := master.Status().Server; len(s.Clients) != 1 || !s.Clients[0].Expires.Equal(before.Expires) || s.Clients[0].Backlog.Products != 30 || s.Filtered > 0 {
		t.Errorf("after the tail: %+v", s)
	}
	master.expect(slave.Start(), func(n int) bool { return n%3 != 2 })
}

func TestTailOutlivesItsNodeAndReportsAGap(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "feature(spooltype)=2")
	master.Insert([]byte("x"), "--key", "before")
	tail := rig.Start(t, master.CtlCommand("tail", "--from", "oldest"))
	tail.WaitLog("before")
	master.Restart()
	master.Insert([]byte("x"), "--key", "after")
	for _, text := range []string{"nbspctl: reconnecting", "nbspctl: gap: the spool was wiped", "after"} {
		tail.WaitLog(text)
	}
	tail.Stop()
}

// pipeInsert starts insert --split as LDM's pqact would, on a pipe that stays open.
func pipeInsert(t *testing.T, n *rig.Node, stderr io.Writer, flags ...string) (insert *rig.Process, send func(count int)) {
	t.Helper()
	r, w, err := os.Pipe()
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	cmd := rig.WithInput(n.CtlCommand("insert", append(flags, "--split", "--force")...), r)
	cmd.Stderr = stderr
	return rig.Start(t, cmd), func(count int) {
		_, err := w.WriteString(strings.Repeat("\x01\r\r\n001 \r\r\nSAUS70 KWBC 061800\r\r\nMETAR\r\r\n\x03", count))
		rig.Must(t, err)
	}
}

func TestInsertOnAnOpenPipe(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	signalled, send := pipeInsert(t, master, nil)
	send(2)
	signalled.WaitLog("stdin#2: stored as 2")
	signalled.Signal(syscall.SIGTERM)
	if code := signalled.Wait().ExitCode(); code != 1 {
		t.Errorf("after SIGTERM the exit status is %d", code)
	}

	orphaned, send := pipeInsert(t, master, nil)
	send(1)
	orphaned.WaitLog("stdin#1: stored as 3")
	master.Kill()
	send(1)
	if code := orphaned.Wait().ExitCode(); code != 1 || !strings.Contains(orphaned.Log(), "insert again") || strings.Contains(orphaned.Log(), "#2: stored") {
		t.Errorf("without its node the exit status is %d, after:\n%s", code, orphaned.Log())
	}
}

func TestTailAndGetOfADamagedProduct(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spool_files=0")
	for _, key := range []string{"first", "spoilt", "last"} {
		master.Insert([]byte("the value of "+key), "--key", key)
	}
	master.Stop()
	spoilText(t, master.Path("log"), "the value of spoilt")
	master.Start()
	if r := master.TryCtl("get", "spoilt"); r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "damaged") {
		t.Errorf("get: %+v", r)
	}
	r := master.TryCtl("tail", "--from", "oldest", "--no-follow", "--bodies")
	if strings.Count(r.Stdout, "\n") != 2 || !strings.Contains(r.Stdout, "last") || !strings.Contains(r.Stderr, "lost products 2 to 2 (damaged)") {
		t.Errorf("tail: %+v", r)
	}
	if r := master.TryCtl("verify"); r.Code != 1 || !strings.Contains(r.Stdout, "damaged: products 2 to 2") {
		t.Errorf("verify: %+v", r)
	}
}

func TestNbspctlEscapesControlCharacters(t *testing.T) {
	t.Parallel()
	const text = "a\x1b[2J\n\r\x7f\u009b\x9bz"
	master, file := rig.Master(t), filepath.Join(rig.TempDir(t), text)
	rig.Must(t, os.WriteFile(file, []byte("body"), 0o644))
	for _, args := range [][]string{
		{"insert", file},
		{"insert", "--key", text, "--tag", text, file},
		{"tail", "--from", "oldest", "--no-follow", "--count", "1"},
		{"tail", "--from", "oldest", "--no-follow", "--match", "event=partial"},
		{"tail", "--from", "oldest", "--no-follow", "--match", "event=partial", "--json"},
		{"remove", text},
		{"get", text},
	} {
		r := master.TryCtl(args[0], args[1:]...)
		line := strings.TrimSuffix(r.Stdout+r.Stderr, "\n")
		if !strings.Contains(line, `[2J\n\r`) || strings.ContainsFunc(line, unicode.IsControl) || !utf8.ValidString(line) {
			t.Errorf("%q printed %q", args, line)
		}
	}
}
