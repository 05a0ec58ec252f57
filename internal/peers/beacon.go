package peers

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"example.com/nbspd/feed/wire"
)

// A beacon is one multicast datagram. Numbers are big-endian.
//
//	"NBSD" | version, 1 byte | flags, 1 byte | entry...
//	entry: age in ms, 4 bytes | length, 1 byte | name | length, 1 byte | host:port
//
// An empty host stands for the datagram's source address.
type beacon struct {
	// asks is set by a node that has just started, to be answered at once.
	asks    bool
	masters []wire.Announcement
}

const (
	beaconMagic   = "NBSD"
	beaconVersion = 1
	beaconHeader  = len(beaconMagic) + 2
	flagAsks      = 1
	// maxBeacon keeps a datagram from being fragmented, even over IPv6 in a tunnel.
	maxBeacon = 1200
)

var (
	errNotBeacon   = errors.New("not an announcement; if another program uses this group, change discovery_group")
	errShortBeacon = errors.New("the announcement is cut short")
)

// datagrams encodes b in as many datagrams as it takes, and at least one.
func (b beacon) datagrams() [][]byte {
	header := append([]byte(beaconMagic), beaconVersion, 0)
	all := [][]byte{bytes.Clone(header)}
	if b.asks {
		all[0][beaconHeader-1] = flagAsks
	}
	for _, a := range b.masters {
		entry := binary.BigEndian.AppendUint32(nil, uint32(min(a.Age.Milliseconds(), math.MaxUint32)))
		entry = append(append(entry, byte(len(a.Name))), a.Name...)
		entry = append(append(entry, byte(len(a.Endpoint))), a.Endpoint...)
		if len(all[len(all)-1])+len(entry) > maxBeacon {
			all = append(all, bytes.Clone(header))
		}
		all[len(all)-1] = append(all[len(all)-1], entry...)
	}
	return all
}

func parseBeacon(data []byte) (beacon, error) {
	if len(data) < beaconHeader || len(data) > maxBeacon || !bytes.HasPrefix(data, []byte(beaconMagic)) {
		return beacon{}, errNotBeacon
	}
	if version := data[len(beaconMagic)]; version != beaconVersion {
		return beacon{}, fmt.Errorf("the announcement is of version %d, not %d; upgrade the older node", version, beaconVersion)
	}
	b := beacon{asks: data[beaconHeader-1]&flagAsks != 0}
	for data = data[beaconHeader:]; len(data) > 0; {
		if len(data) < 4 {
			return beacon{}, errShortBeacon
		}
		a := wire.Announcement{Master: true, Age: time.Duration(binary.BigEndian.Uint32(data)) * time.Millisecond}
		data = data[4:]
		for _, text := range []*string{&a.Name, &a.Endpoint} {
			if len(data) == 0 || len(data) <= int(data[0]) {
				return beacon{}, errShortBeacon
			}
			end := 1 + int(data[0])
			*text, data = string(data[1:end]), data[end:]
		}
		b.masters = append(b.masters, a)
	}
	return b, nil
}
