package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// A service is a server of another make, which can be killed and started again.
type service struct {
	*rig.Process
	t       testing.TB
	address string
	command []string
}

func (s *service) start() {
	s.Process = rig.Start(s.t, exec.Command(s.command[0], s.command[1:]...))
	rig.Eventually(s.t, s.command[0]+" to listen", func() bool {
		conn, err := net.Dial("tcp", s.address)
		if err == nil {
			conn.Close()
		} else if !s.Running() {
			s.t.Fatalf("%s has ended", s.command[0])
		}
		return err == nil
	})
}

// forwardingMaster prepares a master with one action, which hears a broadcast
// on the address returned.
func forwardingMaster(t testing.TB, action string, settings ...string) (*rig.Node, string) {
	port := rig.FreeUDPPort(t)
	master := rig.NewMaster(t, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+port, "spool_files=0", "retry_delay_ms=100", "retry_count=2")
	return master.Set(settings...).WriteConfig("actions.conf", "[onward]\n"+action+"\n"), "127.0.0.1:" + port
}

// awaitOnward waits for the state of a forwardingMaster's action.
func awaitOnward(master *rig.Node, what string, done func(report.Sink) bool) report.Sink {
	return master.WaitStatus(what, func(s report.Node) bool { return len(s.Sinks) == 1 && done(s.Sinks[0]) }).Sinks[0]
}

func awaitForwarded(master *rig.Node, count int) {
	awaitOnward(master, "the action to catch up", func(s report.Sink) bool { return s.Done == uint64(count) && s.State == report.Running })
}

func awaitOnwardFault(master *rig.Node, cause string) {
	awaitOnward(master, "the action to fail with "+cause, func(s report.Sink) bool {
		return s.State == report.Failing && strings.Contains(s.Error, cause)
	})
}

func scratchFile(t testing.TB, name string, content []byte) string {
	path := filepath.Join(rig.TempDir(t), name)
	rig.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

// servicePassword has all that could upset a URL.
const servicePassword = "s3cr3t:@/?%zz+ #"

// serviceCertificate returns a new authority's file, and a key pair for 127.0.0.1.
func serviceCertificate(t testing.TB) (ca string, server peers.KeyFiles) {
	authority, err := peers.CreateAuthority(rig.TempDir(t), time.Hour)
	rig.Must(t, err)
	server, err = authority.Issue(peers.Request{Name: "service", Hosts: []string{"127.0.0.1"}}, time.Hour)
	rig.Must(t, err)
	return authority.Files().Cert, server
}

func expectNoPassword(t *testing.T, n *rig.Node) {
	t.Helper()
	for place, text := range map[string]string{
		"the log": n.Log(), "status": n.Ctl("status"), "status --json": n.Ctl("status", "--json"), "-C": rig.Output(t, n.Command("-C")),
	} {
		if strings.Contains(text, "s3cr3t") {
			t.Errorf("%s shows the password:\n%s", place, text)
		}
	}
}
