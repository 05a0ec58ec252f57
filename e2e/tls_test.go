package e2e

import (
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// A certFolder is what the two commands that set up TLS leave behind.
type certFolder string

func issueCertificates(t *testing.T, nodes ...string) certFolder {
	t.Helper()
	dir := filepath.Join(rig.TempDir(t), "certs")
	rig.Output(t, rig.Command(t, "nbspctl", "cert", "init", "--dir", dir))
	rig.Output(t, rig.Command(t, "nbspctl", append([]string{"cert", "issue", "--dir", dir}, nodes...)...))
	return certFolder(dir)
}

func (f certFolder) path(name string) string { return filepath.Join(string(f), name) }

// trust is the setting of a node that trusts the folder's authority.
func (f certFolder) trust() string { return "tls_ca=" + f.path("ca.crt") }

// of returns the settings of a node with a certificate, followed by more.
func (f certFolder) of(name string, more ...string) []string {
	return append([]string{f.trust(), "tls_cert=" + f.path(name+".crt"), "tls_key=" + f.path(name+".key")}, more...)
}

const radarRules = `
[radar]
clients = name:radar-*
rule = allow awips=.

[strangers]
clients = *
rule = allow awips=^tor
`

func TestOnlyACertificateProvesAName(t *testing.T) {
	t.Parallel()
	ours, theirs := issueCertificates(t, "master,127.0.0.1", "radar-1", "guest"), issueCertificates(t, "radar-1")
	master := rig.NewMaster(t, ours.of("master", "server_publishers=name:radar-*")...).WriteConfig("netfilter.conf", radarRules).Start()
	// The public product comes last, so a client that has it has had all that it will get.
	private, public := insertBulletin(master, "N0QBOX", 1), insertBulletin(master, "TORBOX", 2)
	submission := filepath.Join(rig.TempDir(t), "submission")
	rig.Must(t, os.WriteFile(submission, numberedBulletin("N0QBOX", 3, 100), 0o644))

	// Every client claims the name radar-1.
	clients := []struct {
		name, scheme string
		settings     []string
	}{
		{"no TLS", "nbs://", nil},
		{"no certificate", "nbss://", []string{ours.trust()}},
		{"another authority's certificate", "nbss://", theirs.of("radar-1", ours.trust())},
		{"a certificate for another name", "nbss://", ours.of("guest")},
		{"the right certificate", "nbss://", ours.of("radar-1")},
	}
	for i, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			address, member := client.scheme+master.Address(), i == len(clients)-1
			slave := rig.NewSlave(t, client.settings...).Set("node_name=radar-1")
			slave.Masters = []string{address}
			if slave.Start(); member {
				checkHolds(t, slave, private, public)
			} else {
				checkHolds(t, slave, public)
			}

			result := rig.Exec(t, rig.Command(t, "nbspctl", append([]string{"insert", "-m", address, submission}, tlsFlags(client.settings)...)...))
			if stored := master.Status().Spool.LastSeq > 2; stored != member || (result.Code == 0) != member {
				t.Errorf("insert: stored is %v: %+v", stored, result)
			}
			if member {
				return
			}
			forwarder := rig.NewMaster(t, client.settings...).Set("node_name=radar-1", "forwardto="+address).Start()
			insertBulletin(forwarder, "N0QBOX", 4)
			waitFault(forwarder, "server_publishers")
			if stored := master.Status().Spool.LastSeq; stored != 2 {
				t.Errorf("the master has %d products, want its own 2", stored)
			}
		})
	}
}

// tlsFlags turns a daemon's TLS settings into the flags of nbspctl.
func tlsFlags(settings []string) []string {
	flags := make([]string, len(settings))
	for i, setting := range settings {
		flags[i] = "--" + strings.Replace(setting, "_", "-", 1)
	}
	return flags
}

func TestRequiredCertificate(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "master,127.0.0.1", "radar-1")
	master := rig.Master(t, certs.of("master", "tls_client_auth=required")...)
	sum := insertBulletin(master, "TORBOX", 1)
	checkHolds(t, rig.Slave(t, "nbss://"+master.Address(), certs.of("radar-1")...), sum)

	for address, reason := range map[string]string{
		"nbss://" + master.Address(): "certificate",
		"nbs://" + master.Address():  "nbss://",
		"1," + master.Address():      "",
	} {
		slave := rig.Slave(t, address, certs.trust())
		waitFault(slave, reason)
		checkHolds(t, slave)
	}
}

func TestSlaveChecksItsMaster(t *testing.T) {
	t.Parallel()
	ours, theirs := issueCertificates(t, "elsewhere"), issueCertificates(t, "master,127.0.0.1")
	for reason, settings := range map[string][]string{
		"unknown authority": theirs.of("master"),
		"127.0.0.1":         ours.of("elsewhere"),
		"tls_cert":          nil,
	} {
		master := rig.Master(t, settings...)
		insertBulletin(master, "TORBOX", 1)
		slave := rig.Slave(t, "nbss://"+master.Address(), ours.trust(), "retry_delay_ms=10", "connect_failure_threshold=2")
		waitMasters(slave, report.Blacklisted)
		waitFault(slave, reason)
		checkHolds(t, slave)
	}
}

func TestForwardToByCertificateName(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "dish", "radar-1,127.0.0.1")
	hub := rig.Master(t, certs.of("radar-1", "server_publishers=name:dish")...)
	// The certificate of the node that is dialled proves its name to the rules too.
	dish := rig.NewMaster(t, certs.of("dish", "forwardto=nbss://"+hub.Address())...).WriteConfig("netfilter.conf", radarRules).Start()
	checkHolds(t, hub, insertBulletin(dish, "N0QBOX", 1))
}

func TestReloadRenewsAndShutsOutCertificates(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "master", "radar-1")
	master := rig.NewMaster(t, certs.of("master")...).WriteConfig("nbspd.conf", "").Start()
	slave := rig.Slave(t, "nbss://"+master.Address(), certs.of("radar-1", rig.Eager...)...)
	waitFault(slave, "127.0.0.1")

	rig.Output(t, rig.Command(t, "nbspctl", "cert", "issue", "--dir", string(certs), "--renew", "master,127.0.0.1"))
	master.Ctl("reload")
	checkHolds(t, slave, insertBulletin(master, "TORBOX", 1))

	master.WriteConfig("nbspd.conf", "server_deny = name:radar-1\n").Ctl("reload")
	waitFault(slave, "not admitted")
}

func TestByDefaultNobodyInsertsOrControls(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "master,127.0.0.1", "radar-1")
	master := rig.Master(t, certs.of("master")...)
	master.Insert([]byte("a value"), "--key", "key")
	for address, settings := range map[string][]string{master.Address(): nil, "nbss://" + master.Address(): certs.of("radar-1")} {
		for _, command := range [][]string{{"insert", "-"}, {"remove", "key"}, {"reload"}, {"verify"}, {"status"}} {
			cmd := rig.Command(t, "nbspctl", slices.Concat(command, []string{"-m", address}, tlsFlags(settings))...)
			result := rig.Exec(t, rig.WithInput(cmd, strings.NewReader("a product")))
			if result.Code == 0 || !strings.Contains(result.Stderr, "this node takes") {
				t.Errorf("%s to %s: %+v, want a refusal", command[0], address, result)
			}
		}
		waitFault(rig.Master(t, append(settings, "forwardto="+address)...), "server_publishers")
	}
	checkHolds(t, master, rig.Sum([]byte("a value")))
}

func TestHandshakeIsBounded(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "master,127.0.0.1")
	master := rig.Master(t, certs.of("master", "server_clientid_timeout_secs=1")...)
	hello, err := wire.Append([]byte(wire.Magic), wire.Hello{Version: wire.Version})
	rig.Must(t, err)
	var conns []net.Conn
	for _, opening := range [][]byte{nil, {0x16, 3, 1, 2, 0, 1}, hello[:len(hello)-1], hello} {
		conn, err := net.Dial("tcp", master.Address())
		rig.Must(t, err)
		defer conn.Close()
		_, err = conn.Write(opening)
		rig.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(need.Patience))))
		conns = append(conns, conn)
	}
	for i, conn := range conns {
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("connection %d, which stalled in its handshake, was left open", i)
		}
	}
}

func TestSilentConnectionsMakeWayForASlave(t *testing.T) {
	t.Parallel()
	const lobby = 1024
	master := rig.Master(t, "server_clientid_timeout_secs=3600")
	for range lobby + 100 {
		conn, err := net.Dial("tcp", master.Address())
		rig.Must(t, err)
		defer conn.Close()
	}
	master.WaitStatus("the surplus to be closed", func(s report.Node) bool { return s.Server.Rejected >= 100 })
	checkHolds(t, rig.Slave(t, master.Address()), insertBulletin(master, "TORBOX", 1))
}

func TestCertKeepsWhatItMade(t *testing.T) {
	t.Parallel()
	certs := issueCertificates(t, "a")
	before := rig.Files(t, string(certs))
	for remedy, args := range map[string][]string{
		"another folder": {"init"},
		"--renew":        {"issue", "b", "a"},
		"cannot name":    {"issue", "../b"},
		"from 1 to":      {"issue", "--days=0", "b"},
	} {
		result := rig.Exec(t, rig.Command(t, "nbspctl", append([]string{"cert", "--dir", string(certs)}, args...)...))
		if result.Code == 0 || !strings.Contains(result.Stderr, remedy) {
			t.Errorf("cert %s: %+v, want a failure that mentions %q", args, result, remedy)
		}
	}
	if after := rig.Files(t, string(certs)); !maps.Equal(after, before) {
		t.Errorf("the folder changed from %v to %v", before, after)
	}
}
