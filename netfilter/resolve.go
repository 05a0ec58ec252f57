package netfilter

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The owner of an address controls its reverse zone, so the work is bounded.
const (
	resolveTimeout = 5 * time.Second
	maxHosts       = 8
)

// A resolver is the part of net.Resolver that Resolve needs.
type resolver interface {
	LookupAddr(ctx context.Context, addr string) ([]string, error)
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Resolve returns the host names of addr that resolve back to it, in lower case
// and without a final dot. It returns within five seconds.
func Resolve(ctx context.Context, addr netip.Addr) []string {
	return resolve(ctx, net.DefaultResolver, addr)
}

func resolve(ctx context.Context, r resolver, addr netip.Addr) []string {
	if !addr.IsValid() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addr = Client{Addr: addr}.address()
	isAddr := func(a netip.Addr) bool { return Client{Addr: a}.address() == addr }

	// A failed look-up proves no name, which is all that a caller can act on.
	claimed, _ := r.LookupAddr(ctx, addr.String())
	var hosts []string
	for _, host := range claimed[:min(len(claimed), maxHosts)] {
		if addrs, _ := r.LookupNetIP(ctx, "ip", host); slices.ContainsFunc(addrs, isAddr) {
			hosts = append(hosts, strings.ToLower(strings.TrimSuffix(host, ".")))
		}
	}
	return hosts
}
