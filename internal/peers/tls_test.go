package peers

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/conf"
)

func newAuthority(t *testing.T) *Authority {
	t.Helper()
	authority, err := CreateAuthority(filepath.Join(t.TempDir(), "certs"), 24*time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	return authority
}

func issue(t *testing.T, a *Authority, life time.Duration, name string, hosts ...string) conf.TLS {
	t.Helper()
	files, err := a.Issue(Request{Name: name, Hosts: hosts}, life)
	if err != nil {
		t.Fatal(err)
	}
	return conf.TLS{Cert: files.Cert, Key: files.Key, CA: a.Files().Cert}
}

func credentials(t *testing.T, settings conf.TLS) Credentials {
	t.Helper()
	c, err := LoadCredentials(settings)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// handshake returns the name that the client proved to the server.
func handshake(t *testing.T, server, client *tls.Config) (string, error) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialled := make(chan error)
	var out net.Conn
	go func() {
		var err error
		out, err = (&tls.Dialer{Config: client}).DialContext(t.Context(), "tcp", listener.Addr().String())
		dialled <- err
	}()
	in, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	conn := in.(*tls.Conn)
	err = errors.Join(conn.HandshakeContext(t.Context()), <-dialled)
	if out != nil {
		out.Close()
	}
	return ProvedName(conn.ConnectionState()), err
}

func TestHandshakes(t *testing.T) {
	ours, theirs := newAuthority(t), newAuthority(t)
	optional := issue(t, ours, time.Hour, "master", "127.0.0.1")
	required, noCA := optional, optional
	required.ClientAuth, noCA.CA = conf.CertRequired, ""

	member := credentials(t, issue(t, ours, time.Hour, "radar-1")).Client
	expired := credentials(t, issue(t, ours, -time.Hour, "radar-2")).Client
	bare := credentials(t, conf.TLS{CA: optional.CA}).Client
	other := issue(t, theirs, time.Hour, "radar-1")
	distrustful := credentials(t, other).Client
	other.CA = optional.CA
	foreign := credentials(t, other).Client
	insistent := foreign.Clone()
	insistent.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &foreign.Certificates[0], nil }
	old := member.Clone()
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	tests := []struct {
		name          string
		server        conf.TLS
		client        *tls.Config
		proved, fault string
	}{
		{"member", optional, member, "radar-1", ""},
		{"member, required", required, member, "radar-1", ""},
		{"member, but no authority is trusted", noCA, member, "", ""},
		{"no certificate", optional, bare, "", ""},
		{"no certificate, required", required, bare, "", "didn't provide a certificate"},
		{"another network's certificate", optional, foreign, "", ""},
		{"another network's certificate, sent unasked", optional, insistent, "", "unknown authority"},
		{"expired", optional, expired, "", "expired"},
		{"TLS 1.2", optional, old, "", "unsupported versions"},
		{"server of another network", optional, distrustful, "", "unknown authority"},
		{"server under another's address", issue(t, ours, time.Hour, "radar-3"), member, "", "127.0.0.1"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			proved, err := handshake(t, credentials(t, tt.server).Server, tt.client)
			checkFault(t, err, tt.fault)
			if proved != tt.proved {
				t.Errorf("proved %q, want %q", proved, tt.proved)
			}
		})
	}
}

// checkFault expects an error that mentions want, or none if want is empty.
func checkFault(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func TestWarningOfExpiry(t *testing.T) {
	const day = 24 * time.Hour
	authority, err := CreateAuthority(t.TempDir(), 365*day)
	if err != nil {
		t.Fatal(err)
	}
	for name, life := range map[string]time.Duration{"expired": -time.Hour, "due": 29 * day, "fresh": 31 * day} {
		if got := credentials(t, issue(t, authority, life, name)).Warnings; (got == nil) != (name == "fresh") {
			t.Errorf("%s: warnings are %q", name, got)
		}
	}
}

func TestBadCredentials(t *testing.T) {
	authority := newAuthority(t)
	a, b := issue(t, authority, time.Hour, "a"), issue(t, authority, time.Hour, "b")
	for want, settings := range map[string]conf.TLS{
		"does not match":          {Cert: a.Cert, Key: b.Key},
		"no such file":            {CA: a.CA + ".gone"},
		"holds no PEM":            {CA: a.Key},
		"tls_client_auth is requ": {Cert: a.Cert, Key: a.Key, ClientAuth: conf.CertRequired},
	} {
		_, err := LoadCredentials(settings)
		checkFault(t, err, want)
	}
}

func TestCertificatesAsWindowsSavesThem(t *testing.T) {
	settings := issue(t, newAuthority(t), time.Hour, "a", "127.0.0.1")
	for _, path := range []string{settings.CA, settings.Cert, settings.Key} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text = append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c := credentials(t, settings)
	if proved, err := handshake(t, c.Server, c.Client); proved != "a" || err != nil {
		t.Errorf("proved %q: %v", proved, err)
	}
}

func TestAuthorityGuardsItsFiles(t *testing.T) {
	authority := newAuthority(t)
	node := issue(t, authority, time.Hour, "a")
	for _, key := range []string{authority.Files().Key, node.Key} {
		if info, err := os.Stat(key); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v; want mode 0600", key, info, err)
		}
	}
	_, err := CreateAuthority(authority.dir, time.Hour)
	checkFault(t, err, "holds an authority already")
	_, err = OpenAuthority(t.TempDir())
	checkFault(t, err, "nbspctl cert init")

	for want, request := range map[string]Request{
		"--renew":            {Name: "a"},
		"":                   {Name: "a", Renew: true},
		"authority's own":    {Name: "CA", Renew: true},
		"cannot name a node": {Name: "../a"},
		"leave out any port": {Name: "b", Hosts: []string{"b.example:2210"}},
	} {
		_, err := authority.Issue(request, time.Hour)
		checkFault(t, err, want)
	}
}
