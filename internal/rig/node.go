package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"example.com/nbspd/internal/report"
)

// Eager are the settings of a slave that redials at once and never gives up.
var Eager = []string{"retry_delay_ms=20", "retry_multiplier=1", "connect_failure_threshold=infinity"}

// A Node is one daemon with its own statedir, through any number of starts.
// Its exported fields and its settings take effect at the next start.
type Node struct {
	// Process is the latest start, or nil. Its log covers the earlier ones too.
	*Process

	Program  string
	StateDir string
	// Config is passed with -c. WriteConfig sets it.
	Config string
	// Masters are the arguments of nbspslave.
	Masters []string
	// Host is the network namespace to run in, or nil.
	Host *Host
	// Env holds further NAME=VALUE pairs for the environment.
	Env []string

	t        T
	dir      string
	settings map[string]string
	first    report.Node // as of the latest start
}

// Master starts nbspd and waits until it is ready. Each setting is NAME=VALUE.
func Master(t T, settings ...string) *Node {
	t.Helper()
	return NewMaster(t, settings...).Start()
}

// Slave starts nbspslave and waits until it is ready, though not for its master.
// With "feature(nbs1server)=1" it is a relay.
func Slave(t T, master string, settings ...string) *Node {
	t.Helper()
	n := NewSlave(t, settings...)
	n.Masters = []string{master}
	return n.Start()
}

// NewMaster prepares nbspd. Unless told otherwise it serves on a free loopback
// port and takes products only from its inbox and from insert.
func NewMaster(t T, settings ...string) *Node {
	t.Helper()
	return newNode(t, "nbspd").Set("feature(nbs1server)=1", "feedmode=0").Set(settings...)
}

// NewSlave prepares nbspslave, which has no masters yet.
func NewSlave(t T, settings ...string) *Node {
	t.Helper()
	return newNode(t, "nbspslave").Set(settings...)
}

func newNode(t T, program string) *Node {
	t.Helper()
	dir := TempDir(t)
	n := &Node{Program: program, StateDir: filepath.Join(dir, "state"), t: t, dir: dir, settings: map[string]string{}}
	t.Cleanup(n.finish)
	return n.Set("servername=127.0.0.1", "serverport=0", "httpd_listen=127.0.0.1:0", "spool_min_free=16MB")
}

var crash = regexp.MustCompile(`(?m)^(panic: |fatal error: |unexpected fault address|WARNING: DATA RACE).*`)

func (n *Node) stopIfRunning() {
	if n.Process != nil && n.Running() {
		n.Stop()
	}
}

func (n *Node) finish() {
	n.stopIfRunning()
	if line := crash.FindString(readLog(n.logPath())); line != "" {
		n.t.Errorf("%s crashed: %s", n.Program, line)
	}
	showOnFailure(n.t, n.Program+" in "+n.StateDir, n.logPath())
}

func (n *Node) logPath() string { return filepath.Join(n.dir, "log") }

// Set adds or replaces NAME=VALUE settings, which are passed with --set.
func (n *Node) Set(settings ...string) *Node {
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		n.settings[name] = value
	}
	return n
}

// Unset leaves settings to the configuration files or the defaults.
func (n *Node) Unset(names ...string) *Node {
	for _, name := range names {
		delete(n.settings, name)
	}
	return n
}

// WriteConfig saves a file, such as "netfilter.conf" or "site/nbspd.conf", in
// the node's configuration folder, atomically. Call it first before Start.
func (n *Node) WriteConfig(name, text string) *Node {
	n.t.Helper()
	if n.Config == "" {
		n.Config = filepath.Join(n.dir, "conf")
	}
	path := filepath.Join(n.Config, name)
	Must(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(n.t, renameio.WriteFile(path, []byte(text), 0o644, renameio.WithTempDir(n.dir)))
	return n
}

// Command prepares the daemon's command line, for a start that should fail.
func (n *Node) Command(args ...string) *exec.Cmd {
	n.t.Helper()
	args = append(slices.Clone(args), "--set", "statedir="+n.StateDir)
	if n.Config != "" {
		args = append(args, "-c", n.Config)
	}
	for _, name := range slices.Sorted(maps.Keys(n.settings)) {
		args = append(args, "--set", name+"="+n.settings[name])
	}
	cmd := n.command(n.Program, append(args, n.Masters...))
	cmd.Env = append(os.Environ(), n.Env...)
	return cmd
}

func (n *Node) command(program string, args []string) *exec.Cmd {
	n.t.Helper()
	if n.Host != nil {
		return n.Host.Command(Program(n.t, program), args...)
	}
	return Command(n.t, program, args...)
}

// Launch starts the daemon without waiting for it.
func (n *Node) Launch() *Node {
	n.t.Helper()
	if n.Process != nil && n.Running() {
		n.t.Fatalf("%s is running already", n.Program)
	}
	n.Process = startLogged(n.t, n.Command(), n.logPath())
	return n
}

// Start starts the daemon and waits until it is ready. Later starts listen on
// the ports that the first one chose.
func (n *Node) Start() *Node {
	n.t.Helper()
	n.Launch()
	Eventually(n.t, n.Program+" to be ready", func() bool {
		if !n.Running() {
			n.t.Fatalf("%s did not start: %v", n.Program, n.cmd.ProcessState)
		}
		var err error
		n.first, err = n.TryStatus()
		return err == nil
	})
	if _, port, err := net.SplitHostPort(n.Address()); err == nil && n.settings["serverport"] == "0" {
		n.Set("serverport=" + port)
	}
	if n.HTTP() != "" && strings.HasSuffix(n.settings["httpd_listen"], ":0") {
		n.Set("httpd_listen=" + n.HTTP())
	}
	return n
}

// Restart stops the daemon cleanly and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// Address returns the host:port of the node's feed server.
func (n *Node) Address() string { return n.first.Server.Address }

// HTTP returns the host:port of the node's status page.
func (n *Node) HTTP() string { return strings.Trim(strings.TrimPrefix(n.first.HTTP, "http://"), "/") }

// Path returns the path of something in the statedir, such as "inbox" or "log".
func (n *Node) Path(elem ...string) string { return filepath.Join(n.StateDir, filepath.Join(elem...)) }

// CtlCommand prepares an nbspctl command that is aimed at the node's statedir.
func (n *Node) CtlCommand(command string, args ...string) *exec.Cmd {
	n.t.Helper()
	return n.command("nbspctl", append([]string{command, "-d", n.StateDir}, args...))
}

// Ctl runs an nbspctl command on the node, requires success, and returns its output.
func (n *Node) Ctl(command string, args ...string) string {
	n.t.Helper()
	return Output(n.t, n.CtlCommand(command, args...))
}

// TryCtl runs an nbspctl command that may fail.
func (n *Node) TryCtl(command string, args ...string) Result {
	n.t.Helper()
	return Exec(n.t, n.CtlCommand(command, args...))
}

// Insert stores body with nbspctl insert and the flags, and requires success.
func (n *Node) Insert(body []byte, flags ...string) {
	n.t.Helper()
	Output(n.t, WithInput(n.CtlCommand("insert", flags...), bytes.NewReader(body)))
}

// TryStatus asks the node for its state.
func (n *Node) TryStatus() (report.Node, error) {
	n.t.Helper()
	var status report.Node
	r := n.TryCtl("status", "--json")
	if err := json.Unmarshal([]byte(r.Stdout), &status); err != nil {
		return status, fmt.Errorf("status of %s: %w: %s", n.Program, err, r.Stderr)
	}
	return status, nil
}

// Status returns the state of a node that must be running.
func (n *Node) Status() report.Node {
	n.t.Helper()
	status, err := n.TryStatus()
	Must(n.t, err)
	return status
}

// WaitStatus waits for a state that satisfies done, and returns it.
func (n *Node) WaitStatus(what string, done func(report.Node) bool) report.Node {
	n.t.Helper()
	var status report.Node
	reached := false
	defer func() {
		if !reached {
			n.t.Logf("the last status of %s: %+v", n.Program, status)
		}
	}()
	Eventually(n.t, what, func() bool {
		status = n.Status()
		return done(status)
	})
	reached = true
	return status
}

// WaitSeq waits until the node's spool has reached a sequence number, which in
// a spool that was never damaged is the count of products stored.
func (n *Node) WaitSeq(seq uint64) report.Node {
	n.t.Helper()
	return n.WaitStatus(fmt.Sprintf("%s to hold product %d", n.Program, seq),
		func(s report.Node) bool { return s.Spool.LastSeq >= seq })
}

// WaitClients waits until exactly count clients are connected to the node.
func (n *Node) WaitClients(count int) report.Node {
	n.t.Helper()
	return n.WaitStatus(fmt.Sprintf("%d connected clients", count), func(s report.Node) bool {
		connected := 0
		for _, c := range s.Server.Clients {
			if c.State == report.Connected {
				connected++
			}
		}
		return connected == count
	})
}

// WaitFiles waits until the default spooldir holds at least count files, and
// returns them as Files does.
func (n *Node) WaitFiles(count int) map[string]string {
	n.t.Helper()
	Eventually(n.t, fmt.Sprintf("%d files in %s", count, n.Path("spool")),
		func() bool { return len(FileNames(n.t, n.Path("spool"))) >= count })
	return Files(n.t, n.Path("spool"))
}

// Drop moves a finished file into the node's default inbox.
func (n *Node) Drop(name string, body []byte) {
	n.t.Helper()
	draft := filepath.Join(n.dir, "draft")
	Must(n.t, os.WriteFile(draft, body, 0o644))
	Must(n.t, os.MkdirAll(filepath.Dir(n.Path("inbox", name)), 0o755))
	Must(n.t, os.Rename(draft, n.Path("inbox", name)))
}
