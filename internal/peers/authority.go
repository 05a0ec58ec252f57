package peers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// authorityFile is the base name of the authority's files, which no node may take.
const authorityFile = "ca"

// clockSkew backdates certificates, so that a node whose clock is slow accepts a new one.
const clockSkew = 24 * time.Hour

// hostName also keeps a node's name safe as the name of a file.
var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)

// An Authority signs the certificates of a network's nodes. It lives in a folder.
type Authority struct {
	dir  string
	pair tls.Certificate
}

// KeyFiles are the paths of a certificate and its private key.
type KeyFiles struct{ Cert, Key string }

func keyFiles(dir, name string) KeyFiles {
	return KeyFiles{filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")}
}

// CreateAuthority makes an authority in dir. It never replaces one: every
// certificate that the old one signed would become worthless.
func CreateAuthority(dir string, life time.Duration) (*Authority, error) {
	files := keyFiles(dir, authorityFile)
	if files.exist() {
		return nil, fmt.Errorf("%s holds an authority already; issue certificates with it, or name another folder", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// A name of its own keeps a node from offering a certificate to the wrong network.
		Subject:               pkix.Name{CommonName: "nbspd authority " + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	cert, key, err := sign(template, life, nil)
	if err != nil {
		return nil, err
	}
	if err := writeNew(files.Key, key, 0o600); err != nil {
		return nil, err
	}
	if err := writeNew(files.Cert, cert, 0o644); err != nil {
		return nil, errors.Join(err, os.Remove(files.Key))
	}
	return OpenAuthority(dir)
}

// OpenAuthority reads the authority in dir.
func OpenAuthority(dir string) (*Authority, error) {
	files := keyFiles(dir, authorityFile)
	pair, err := loadPair(files)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; make an authority first, with 'nbspctl cert init'", err)
	} else if err != nil {
		return nil, fmt.Errorf("reading the authority in %s: %w; restore its two files from a backup", dir, err)
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s expired on %s; make a new authority in another folder", files.Cert, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	return &Authority{dir, pair}, nil
}

// Files returns where the authority is kept.
func (a *Authority) Files() KeyFiles { return keyFiles(a.dir, authorityFile) }

// A Request asks for one node's certificate.
type Request struct {
	// Name is what the certificate proves.
	Name string
	// Hosts are further names and addresses by which the node is dialled.
	Hosts []string
	// Renew allows the node's files to be replaced.
	Renew bool
}

// Check reports why Issue would refuse r.
func (a *Authority) Check(r Request) error {
	const longestCommonName = 64
	if !hostName.MatchString(r.Name) || len(r.Name) > longestCommonName {
		return fmt.Errorf("%q cannot name a node; use up to %d letters, digits, '.', '-' and '_'", r.Name, longestCommonName)
	}
	if strings.EqualFold(r.Name, authorityFile) {
		return fmt.Errorf("%q names the authority's own files; choose another name", r.Name)
	}
	for _, host := range r.Hosts {
		if !hostName.MatchString(host) && net.ParseIP(host) == nil {
			return fmt.Errorf("%q is not a host name or an address; leave out any port or brackets", host)
		}
	}
	if !r.Renew && keyFiles(a.dir, r.Name).exist() {
		return fmt.Errorf("%s has a certificate in %s already; give --renew to replace it", r.Name, a.dir)
	}
	return nil
}

// Issue writes a key and a certificate, good for both dialling and listening,
// into the authority's folder.
func (a *Authority) Issue(r Request, life time.Duration) (KeyFiles, error) {
	if err := a.Check(r); err != nil {
		return KeyFiles{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.Name},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range append([]string{r.Name}, r.Hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, key, err := sign(template, min(life, time.Until(a.pair.Leaf.NotAfter)), &a.pair)
	if err != nil {
		return KeyFiles{}, err
	}
	files := keyFiles(a.dir, r.Name)
	if err := renameio.WriteFile(files.Key, key, 0o600); err != nil {
		return KeyFiles{}, err
	}
	return files, renameio.WriteFile(files.Cert, cert, 0o644)
}

// sign makes a key and a certificate for it, both in PEM. With no issuer, the key signs for itself.
func sign(template *x509.Certificate, life time.Duration, issuer *tls.Certificate) (cert, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(life)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	if cert, err = x509.CreateCertificate(rand.Reader, template, issuer.Leaf, private.Public(), issuer.PrivateKey); err != nil {
		return nil, nil, err
	}
	if key, err = x509.MarshalPKCS8PrivateKey(private); err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), nil
}

// exist reports whether either file does.
func (f KeyFiles) exist() bool {
	_, certErr := os.Lstat(f.Cert)
	_, keyErr := os.Lstat(f.Key)
	return certErr == nil || keyErr == nil
}

// writeNew writes a file that must not exist, even if another process races for it.
func writeNew(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
