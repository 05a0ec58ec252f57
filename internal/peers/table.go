package peers

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

const (
	// maxNeighbours bounds the table, and so the masters that "auto" dials.
	maxNeighbours = 256
	// A neighbour is forgotten after this many intervals without news. News
	// can wait up to one interval at each node that passes it on.
	lifeIntervals = 12
	// A neighbour moves to another host only after this many intervals without
	// news of the old one, or one with two addresses would flip between them.
	moveIntervals = 3
)

var errTableFull = fmt.Errorf("%d nodes are known already; split the network with discovery_group", maxNeighbours)

// A table holds the masters that have been heard of, by name.
type table struct {
	interval   time.Duration
	neighbours map[string]neighbour
}

type neighbour struct {
	host, port string
	heard      time.Time // when the node itself last spoke
	relayed    time.Time // the same, for news that came through a connection
}

func (n neighbour) endpoint() string { return net.JoinHostPort(n.host, n.port) }

// add takes in an announcement that the node at from has sent, and reports
// whether it told of a new node or a new endpoint.
func (t *table) add(a wire.Announcement, from netip.Addr, relayed bool) (bool, error) {
	host, port, err := locate(a, from)
	if err != nil {
		return false, err
	}
	heard := time.Now().Add(-max(a.Age, 0))
	n, known := t.neighbours[a.Name]
	moved := n.host != host || n.port != port
	switch {
	case t.stale(heard):
		return false, nil
	case !known && len(t.neighbours) >= maxNeighbours:
		return false, errTableFull
	case known && n.host != host && heard.Sub(n.heard) < moveIntervals*t.interval:
		return false, nil
	case moved && heard.Before(n.heard):
		return false, nil
	}
	n.host, n.port, n.heard = host, port, latest(n.heard, heard)
	if relayed {
		n.relayed = latest(n.relayed, heard)
	}
	t.neighbours[a.Name] = n
	return moved, nil
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (t *table) stale(heard time.Time) bool { return time.Since(heard) >= lifeIntervals*t.interval }

// expire forgets the neighbours that have fallen silent, and returns their names.
func (t *table) expire() []string {
	var gone []string
	for name, n := range t.neighbours {
		if t.stale(n.heard) {
			delete(t.neighbours, name)
			gone = append(gone, name)
		}
	}
	return gone
}

// list returns the neighbours in the order of their names.
func (t *table) list() []report.Neighbour {
	list := make([]report.Neighbour, 0, len(t.neighbours))
	for _, name := range slices.Sorted(maps.Keys(t.neighbours)) {
		n := t.neighbours[name]
		list = append(list, report.Neighbour{Name: name, Endpoint: n.endpoint(), Heard: n.heard, Relayed: !t.stale(n.relayed)})
	}
	return list
}

// locate checks an announcement, and returns where this node can dial its subject.
func locate(a wire.Announcement, from netip.Addr) (host, port string, err error) {
	if a.Name == "" || len(a.Name) > feed.MaxText {
		return "", "", errors.New("the node's name is empty or too long")
	}
	host, port, err = net.SplitHostPort(a.Endpoint)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 {
		return "", "", errors.New("the endpoint is not host:port")
	}
	port, from = strconv.FormatUint(number, 10), from.Unmap()
	addr, notAddr := netip.ParseAddr(host)
	addr = addr.Unmap()
	switch {
	case (host == "" || addr.IsUnspecified()) && from.IsValid():
		// Only the receiver knows under which of its addresses the sender can be reached.
		host = from.String()
	case notAddr != nil && !hostName.MatchString(host), addr.IsMulticast(), addr.IsUnspecified():
		return "", "", errors.New("the endpoint names no host")
	case (addr.IsLoopback() || addr.Zone() != "" || strings.EqualFold(host, "localhost")) && !from.IsLoopback():
		return "", "", errLocalEndpoint
	}
	// The endpoint must fit into the announcements that pass it on.
	if len(net.JoinHostPort(host, port)) > feed.MaxText {
		return "", "", errors.New("the endpoint is too long")
	}
	return host, port, nil
}

var errLocalEndpoint = errors.New("the endpoint is of use only on the sender's own host; set discovery_address on that node")
