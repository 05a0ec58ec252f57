package peers

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/inifile"
)

// Credentials are a node's certificate and the authorities that it trusts.
type Credentials struct {
	// Server is nil if the node has no certificate.
	Server *tls.Config
	// Client has no ServerName; tls.Dialer takes that from the address.
	Client *tls.Config
	// Warnings tell of a certificate that has expired, or soon will.
	Warnings []string
}

// expiryNotice is how long before its end a certificate is warned of.
const expiryNotice = 30 * 24 * time.Hour

// LoadCredentials reads the files that the settings name.
func LoadCredentials(settings conf.TLS) (Credentials, error) {
	c := Credentials{Client: &tls.Config{MinVersion: tls.VersionTLS13}}
	if settings.CA != "" {
		var err error
		if c.Client.RootCAs, err = loadAuthorities(settings.CA); err != nil {
			return Credentials{}, fmt.Errorf("tls_ca: %w", err)
		}
	}
	required := settings.ClientAuth == conf.CertRequired
	if required && (settings.CA == "" || settings.Cert == "") {
		return Credentials{}, errors.New("tls_client_auth is required, so set tls_ca, tls_cert and tls_key; 'nbspctl cert' makes them")
	}
	if settings.Cert == "" {
		return c, nil
	}
	pair, err := loadPair(KeyFiles{settings.Cert, settings.Key})
	if err != nil {
		return Credentials{}, fmt.Errorf("tls_cert %s and tls_key %s: %w; name a matching pair of PEM files, as 'nbspctl cert issue' writes",
			settings.Cert, settings.Key, err)
	}
	if end := pair.Leaf.NotAfter; time.Until(end) < expiryNotice {
		c.Warnings = []string{fmt.Sprintf("tls_cert %s is valid only until %s; replace it with 'nbspctl cert issue --renew', and reload",
			settings.Cert, end.Format(time.DateOnly))}
	}
	c.Client.Certificates = []tls.Certificate{pair}
	c.Server = &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{pair},
		ClientCAs:    c.Client.RootCAs,
		// Connections last for months, so resuming one saves nothing.
		SessionTicketsDisabled: true,
	}
	// Without tls_ca no client is asked for a certificate: the system's roots
	// would let anyone who can buy one prove a name.
	switch {
	case required:
		c.Server.ClientAuth = tls.RequireAndVerifyClientCert
	case settings.CA != "":
		c.Server.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return c, nil
}

// loadPair reads the files as text, since PEM is often pasted into an editor.
func loadPair(files KeyFiles) (tls.Certificate, error) {
	cert, err := inifile.ReadFile(files.Cert)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := inifile.ReadFile(files.Key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(cert), []byte(key))
}

func loadAuthorities(path string) (*x509.CertPool, error) {
	text, err := inifile.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name the ca.crt that 'nbspctl cert init' wrote", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no PEM certificate; name the ca.crt that 'nbspctl cert init' wrote", path)
	}
	return pool, nil
}

// ProvedName returns the name that the other end's certificate proves: its
// common name, or else its first DNS name. It is empty for a stranger.
func ProvedName(state tls.ConnectionState) string {
	if len(state.VerifiedChains) == 0 {
		return ""
	}
	leaf := state.VerifiedChains[0][0]
	if leaf.Subject.CommonName == "" && len(leaf.DNSNames) > 0 {
		return leaf.DNSNames[0]
	}
	return leaf.Subject.CommonName
}
