package conf

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DefaultPort is the port of every protocol that a master serves.
const DefaultPort = 2210

// A MasterKind is a way of being fed.
type MasterKind int

// The kinds of Master, with the forms that give them.
const (
	Native     MasterKind = iota // host[:port], nbs://, nbss://
	NBS1                         // 1,host
	NBS2                         // 2,host
	InfeedFifo                   // 3,path
	JetStream                    // nats://
	Auto                         // auto[:pattern], autos[:pattern]
	SRV                          // srv:NAME, srvs:NAME
)

// A Master is one source of a slave. Masters can be compared with ==.
type Master struct {
	Kind MasterKind
	// Address is host:port; for InfeedFifo the path; for SRV the DNS name; and
	// for Auto a pattern of node names, as path.Match reads it.
	Address string
	TLS     bool // Native, Auto and SRV
	NATS    NATS // JetStream
	Link
}

// String returns the master in a form that ParseMaster reads, without its
// Link and without credentials.
func (m Master) String() string {
	secure := ""
	if m.TLS {
		secure = "s"
	}
	switch m.Kind {
	case NBS1, NBS2:
		host, port, _ := net.SplitHostPort(m.Address)
		return fmt.Sprintf("%d,%s,%s", m.Kind, bracket(host), port)
	case InfeedFifo:
		return "3," + m.Address
	case JetStream:
		return m.NATS.String()
	case Auto:
		return strings.TrimSuffix("auto"+secure+":"+m.Address, ":*")
	case SRV:
		return "srv" + secure + ":" + m.Address
	default:
		return "nbs" + secure + "://" + m.Address
	}
}

func bracket(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

// ParseMaster reads a MASTER as the command line and masterservers give it.
// The port and the link apply where the text names none.
func ParseMaster(text string, port int, link Link) (Master, error) {
	m := Master{Link: link}
	prefix, rest, _ := strings.Cut(text, ":")
	prefix = strings.ToLower(prefix)
	var err error
	switch {
	case prefix == "nats" && strings.HasPrefix(rest, "//"):
		m.Kind = JetStream
		m.NATS, err = ParseNATS(text)
		return m, err
	case strings.Contains(text, "@"):
		return m, errors.New("only a nats:// master can have credentials; give a node a certificate with nbspctl cert")
	case (prefix == "nbs" || prefix == "nbss") && strings.HasPrefix(rest, "//"):
		m.TLS = prefix == "nbss"
		m.Address, err = hostPort(strings.TrimSuffix(rest[2:], "/"), port)
	case strings.HasPrefix(rest, "//"):
		err = errors.New("unknown scheme; use nbs://, nbss:// or nats://")
	case prefix == "auto" || prefix == "autos":
		m.Kind, m.TLS, m.Address = Auto, prefix == "autos", rest
		if rest == "" {
			m.Address = "*"
		}
		_, err = path.Match(rest, "")
	case prefix == "srv" || prefix == "srvs":
		m.Kind, m.TLS, m.Address = SRV, prefix == "srvs", rest
		if !hostName.MatchString(rest) {
			err = errors.New("write a DNS name, as in srv:_nbs._tcp.example.org")
		}
	case nbspEntry.MatchString(text):
		err = m.parseNbsp(text, port)
	default:
		m.Address, err = hostPort(text, port)
	}
	if err != nil {
		return m, fmt.Errorf("master %q: %w", text, err)
	}
	return m, nil
}

var (
	hostName  = regexp.MustCompile(`^[\w][\w.-]*$`)
	nbspEntry = regexp.MustCompile(`^\d(,|:[^:]|:$)`)
	// nbspHost also takes an IPv6 address in brackets, which Nbsp does not.
	nbspHost = regexp.MustCompile(`^(\[[^\]]*\]|[^,:]*)(?:[,:](.*))?$`)
)

// parseNbsp reads protocol,host[,port[,options]] and 3,path[,options].
func (m *Master) parseNbsp(text string, port int) error {
	m.Kind = MasterKind(text[0] - '0')
	parts := nbspHost.FindStringSubmatch(text[2:])
	if m.Kind < NBS1 || m.Kind > InfeedFifo || parts == nil || parts[1] == "" {
		return errors.New("write 1,HOST for NBS1, 2,HOST for NBS2 or 3,PATH for a fifo")
	}
	m.Address = parts[1]
	options := nbspFields(parts[2])
	if m.Kind != InfeedFifo {
		if options[0] != "" {
			m.Address += ":" + options[0]
		}
		options = options[1:]
		var err error
		if m.Address, err = hostPort(m.Address, port); err != nil {
			return err
		}
	}
	if len(options) > 5 {
		return errors.New("too many fields; at most five options can follow")
	}
	// Nbsp's convention for leaving an option out is anything but a number.
	// The fifth, a statistics period, has no meaning here.
	if n, ok := nbspOption(options, 0); ok && n > 0 {
		m.ReadTimeout = time.Duration(n) * time.Second
	}
	if n, ok := nbspOption(options, 1); ok {
		m.ReadRetry = min(max(n, 0), maxRetries)
	}
	if n, ok := nbspOption(options, 2); ok && n > 0 {
		m.RetryDelay = time.Duration(n) * time.Second
	}
	if n, ok := nbspOption(options, 3); ok {
		m.ReceiveBuffer = max(n, 0)
	}
	return nil
}

// maxRetries keeps timeout x retries well inside a Duration.
const maxRetries = 100_000

func nbspFields(text string) []string {
	return strings.Split(strings.ReplaceAll(text, ":", ","), ",")
}

func nbspOption(fields []string, i int) (int, bool) {
	if i >= len(fields) {
		return 0, false
	}
	n, err := strconv.ParseInt(fields[i], 10, 32)
	return int(n), err == nil
}

// hostPort checks host[:port], where host may be an IPv6 address with or
// without brackets, and returns it with the port.
func hostPort(text string, port int) (string, error) {
	host := text
	if h, p, err := net.SplitHostPort(text); err == nil {
		host = h
		if port, err = parsePort(p); err != nil || port == 0 {
			return "", errors.New("the port must be a number from 1 to 65535")
		}
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	}
	if addr, err := netip.ParseAddr(host); !hostName.MatchString(host) && (err != nil || !zoneName.MatchString(addr.Zone())) {
		return "", errors.New("write a host name or an address, as in master.example:2210 or [::1]:2210")
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

var zoneName = regexp.MustCompile(`^[\w.-]*$`)

func parsePort(text string) (int, error) {
	// Nbsp's sample configuration has this name added to /etc/services.
	if text == "noaaport" {
		return DefaultPort, nil
	}
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a port; use a number up to 65535", text)
	}
	return int(n), nil
}
