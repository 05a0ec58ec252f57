package netfilter

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A Client is what is known for certain about a peer.
type Client struct {
	// Addr is zero for a client of the control socket.
	Addr netip.Addr
	// Hosts are the names that resolve back to Addr, as Resolve gives them.
	Hosts []string
	// Name is proved by a certificate. A name that a client merely claims must
	// not be put here.
	Name string
}

// address returns Addr as rules write it: IPv4 as such, and with no zone.
func (c Client) address() netip.Addr { return c.Addr.Unmap().WithZone("") }

// Clients is a list of addresses, networks, host names and certificate names.
// It is immutable. The zero value contains nobody.
type Clients struct {
	entries  []string
	everyone bool
	networks []netip.Prefix
	hosts    []*regexp.Regexp
	names    []*regexp.Regexp
}

var hostPattern = regexp.MustCompile(`^[\w*?-]+(\.[\w*?-]+)*\.?$`)

// ParseClients reads a list separated by commas or white space, such as
// "10.1.0.0/16, ::1, *.partner.example, name:radar-*", or "*" for everyone.
func ParseClients(list string) (Clients, error) {
	var cs Clients
	if err := cs.addList(list); err != nil {
		return Clients{}, err
	}
	return cs, nil
}

func (cs *Clients) addList(list string) error {
	for _, entry := range splitList(list) {
		if err := cs.add(entry); err != nil {
			return fmt.Errorf("client %.60q: %w", entry, err)
		}
		cs.entries = append(cs.entries, entry)
	}
	return nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (cs *Clients) add(entry string) error {
	name, isName := strings.CutPrefix(strings.ToLower(entry), "name:")
	network, isNetwork := parseNetwork(entry)
	switch {
	case entry == "*":
		cs.everyone = true
	case isName && name == "":
		return errors.New("put the certificate's name after name:, with no space")
	case isName:
		cs.names = append(cs.names, glob(name))
	case isNetwork:
		cs.networks = append(cs.networks, network)
	case hostPattern.MatchString(entry) && strings.ContainsFunc(entry, unicode.IsLetter):
		// Without a letter it is a mistyped address, which whoever runs the
		// reverse zone must not be able to match with a name.
		cs.hosts = append(cs.hosts, glob(strings.TrimSuffix(entry, ".")))
	default:
		return errors.New("write an address, a network such as 10.1.0.0/16, a host name such as *.partner.example, name:NAME or *")
	}
	return nil
}

// parseNetwork reads a network, or an address as the network of itself alone.
func parseNetwork(text string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), true
	}
	network, err := netip.ParsePrefix(text)
	if addr := network.Addr(); addr.Is4In6() {
		network = netip.PrefixFrom(addr.Unmap(), network.Bits()-96)
	}
	return network, err == nil && network.IsValid()
}

// glob compiles a pattern of * and ?, without regard to case.
func glob(pattern string) *regexp.Regexp {
	expr := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")))
	return regexp.MustCompile("(?is)^" + expr + "$")
}

// Contains reports whether any entry of the list matches c.
func (cs Clients) Contains(c Client) bool {
	return cs.everyone ||
		slices.ContainsFunc(cs.networks, func(n netip.Prefix) bool { return n.Contains(c.address()) }) ||
		slices.ContainsFunc(c.Hosts, func(host string) bool { return matchesAny(cs.hosts, host) }) ||
		c.Name != "" && matchesAny(cs.names, c.Name)
}

func matchesAny(globs []*regexp.Regexp, text string) bool {
	return slices.ContainsFunc(globs, func(g *regexp.Regexp) bool { return g.MatchString(text) })
}

// isEmpty reports whether the list has no entries.
func (cs Clients) isEmpty() bool { return len(cs.entries) == 0 }

// NeedsHosts reports whether Contains looks at a client's Hosts.
func (cs Clients) NeedsHosts() bool { return len(cs.hosts) > 0 }

// String returns the list in the form that ParseClients reads.
func (cs Clients) String() string { return strings.Join(cs.entries, ", ") }
