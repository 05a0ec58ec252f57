package conf

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

const natsPort = 4222

// NATS is a JetStream cluster, written as
//
//	nats://[user:password@]host[:port][,host[:port]]...[?option=value&...]
//
// An option that is left out is empty.
type NATS struct {
	Servers string // nats://host:port, joined by commas, as nats.Connect takes them
	Login   Secret // the URL's user:password or token, still percent-encoded

	Stream         string // stream
	Subject        string // subject: the prefix of the stream's subjects
	Group          string // group: slaves with the same one split the products
	Replicas       string // replicas, of a stream that has to be created
	Credentials    string // credentials: a file
	CredentialsEnv string // credentials_env: a variable's name
	TLS            string // tls: "1" insists on TLS
	CA, Cert, Key  string // ca, cert, key: PEM files
}

// A Secret is text that no format verb or encoder shows.
type Secret string

// Format hides the secret from package fmt.
func (Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("(hidden)")) }

// MarshalText hides the secret from encoders.
func (s Secret) MarshalText() ([]byte, error) { return fmt.Append(nil, s), nil }

func (n *NATS) options() map[string]*string {
	return map[string]*string{
		"stream": &n.Stream, "subject": &n.Subject, "group": &n.Group, "replicas": &n.Replicas,
		"credentials": &n.Credentials, "credentials_env": &n.CredentialsEnv,
		"tls": &n.TLS, "ca": &n.CA, "cert": &n.Cert, "key": &n.Key,
	}
}

// ParseNATS reads a nats:// URL. Its errors never repeat the text, which may
// hold a password.
func ParseNATS(text string) (NATS, error) {
	var n NATS
	if !strings.HasPrefix(strings.ToLower(text), "nats://") {
		return n, errors.New("write a NATS cluster as nats://HOST[:PORT][,HOST[:PORT]]")
	}
	hosts, query, _ := strings.Cut(text[len("nats://"):], "?")
	var servers []string
	for server := range strings.SplitSeq(strings.TrimSuffix(hosts, "/"), ",") {
		server, isURL := strings.CutPrefix(strings.TrimSpace(server), "nats://")
		if at := strings.LastIndexByte(server, '@'); at >= 0 && (isURL || servers == nil) {
			n.Login, server = Secret(server[:at]), server[at+1:]
		}
		address, err := hostPort(server, natsPort)
		if err != nil {
			return NATS{}, fmt.Errorf("server %d of the nats:// URL: %w", len(servers)+1, err)
		}
		servers = append(servers, "nats://"+address)
	}
	n.Servers = strings.Join(servers, ",")

	values, err := url.ParseQuery(query)
	options := n.options()
	for name := range values {
		if options[name] == nil {
			err = errors.ErrUnsupported
			break
		}
		*options[name] = values.Get(name)
	}
	if err != nil {
		return NATS{}, fmt.Errorf("the nats:// URL has a bad option; write ?NAME=VALUE&NAME=VALUE with the names %s",
			strings.Join(slices.Sorted(maps.Keys(options)), ", "))
	}
	return n, nil
}

// String returns the URL without its login.
func (n NATS) String() string {
	values := url.Values{}
	for name, value := range n.options() {
		if *value != "" {
			values.Set(name, *value)
		}
	}
	query := strings.ReplaceAll(values.Encode(), "%2F", "/")
	return strings.TrimSuffix(strings.ReplaceAll(n.Servers, ",nats://", ",")+"?"+query, "?")
}
