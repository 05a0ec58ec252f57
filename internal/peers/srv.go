package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

const (
	// srvRefresh stands in for the records' own lifetime, which Go's resolver does not tell.
	srvRefresh = 30 * time.Second
	srvTimeout = 10 * time.Second
)

// SRV finds the masters that the SRV records of a DNS name point to: all of
// them, whatever their priority, since a second master costs no fail-over delay.
// While DNS is down, its last answer stands.
func SRV(resolver *net.Resolver, name string, policy Policy) Finder {
	return func(ctx context.Context, found func([]report.Neighbour, error)) {
		var masters []report.Neighbour
		for failures := 0; ; {
			answer, err := lookUp(ctx, resolver, name)
			if ctx.Err() != nil {
				return
			}
			if dns, ok := errors.AsType[*net.DNSError](err); !ok || dns.IsNotFound {
				masters = answer
			}
			for i := range masters {
				masters[i].Heard = time.Now()
			}
			found(slices.Clone(masters), err)

			pause := srvRefresh
			if failures++; err == nil {
				failures = 0
			} else {
				pause = min(pause, max(policy.Backoff(failures), leastSpacing))
			}
			if !wait.For(ctx, pause) {
				return
			}
		}
	}
}

func lookUp(ctx context.Context, resolver *net.Resolver, name string) ([]report.Neighbour, error) {
	ctx, cancel := context.WithTimeout(ctx, srvTimeout)
	defer cancel()
	// An error can come with records, if only some of them are malformed.
	_, records, err := resolver.LookupSRV(ctx, "", "", name)
	var masters []report.Neighbour
	for _, r := range records {
		if host := strings.TrimSuffix(r.Target, "."); host != "" && r.Port != 0 {
			masters = append(masters, report.Neighbour{Endpoint: net.JoinHostPort(host, strconv.Itoa(int(r.Port)))})
		}
	}
	switch {
	case len(masters) > 0:
		// The resolver shuffles them, and the choice must not change from one answer to the next.
		slices.SortFunc(masters, func(a, b report.Neighbour) int { return strings.Compare(a.Endpoint, b.Endpoint) })
		return masters[:min(len(masters), maxNeighbours)], nil
	case err != nil:
		return nil, fmt.Errorf("%w; check the name's SRV records", err)
	default:
		return nil, fmt.Errorf("the SRV records of %s name no host; add one for each master", name)
	}
}
