package e2e

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// A dnsZone holds the address and port of each of its masters, by host name. Any SRV question lists them all.
type dnsZone map[string]netip.AddrPort

func (z dnsZone) answer(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	question := m.Questions[0]
	for host, at := range z {
		record := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}}
		switch name := dnsmessage.MustNewName(host + "."); {
		case question.Type == dnsmessage.TypeSRV:
			record.Body = &dnsmessage.SRVResource{Port: at.Port(), Target: name}
		case question.Type == dnsmessage.TypeA && question.Name.String() == name.String():
			record.Body = &dnsmessage.AResource{A: at.Addr().As4()}
		default:
			continue
		}
		m.Answers = append(m.Answers, record)
	}
	return m.Pack()
}

// serveDNS gives a host a name server of its own, which answers from whatever zone is stored.
func serveDNS(t *testing.T, host *rig.Host, first dnsZone) *atomic.Pointer[dnsZone] {
	host.WriteEtc("resolv.conf", "nameserver 127.0.0.1\n")
	var conn net.PacketConn
	host.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", "127.0.0.1:53")
		return err
	})
	zone := new(atomic.Pointer[dnsZone])
	zone.Store(&first)
	var wg sync.WaitGroup
	wg.Go(func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if answer, err := zone.Load().answer(buf[:n]); err == nil {
				_, _ = conn.WriteTo(answer, from) // the resolver asks again
			}
		}
	})
	t.Cleanup(func() {
		conn.Close()
		wg.Wait()
	})
	return zone
}

func TestSRVFeedsFromEveryTarget(t *testing.T) {
	t.Parallel()
	network := newNetwork(t)
	there, here := network.AddHost(), network.AddHost()
	certs := issueCertificates(t, "east,east.test", "west,west.test")
	east, west := masterOn(t, there, certs.of("east")...), masterOn(t, there, certs.of("west")...)
	sums := []string{insertBulletin(east, "AFDBOX", 1), insertBulletin(west, "AFDBOX", 2)}
	serveDNS(t, here, dnsZone{"east.test": netip.MustParseAddrPort(east.Address()), "west.test": netip.MustParseAddrPort(west.Address())})
	for _, master := range []string{"srv:_nbs._tcp.test", "srvs:_nbs._tcp.test"} {
		slave := slaveOn(t, here, master, certs.trust())
		waitMasters(slave, report.Connected, report.Connected)
		checkHolds(t, slave, sums...)
	}
}

func TestMasterIsResolvedForEachAttempt(t *testing.T) {
	t.Parallel()
	network := newNetwork(t)
	before, after, here := network.AddHost(), network.AddHost(), network.AddHost()
	master := masterOn(t, before, "serverport=2210")
	zone := serveDNS(t, here, dnsZone{"dish.test": netip.MustParseAddrPort(master.Address())})
	slave := slaveOn(t, here, "dish.test", rig.Eager...)
	first := insertBulletin(master, "AFDBOX", 1)
	checkHolds(t, slave, first)

	master.Stop()
	after.Adopt(master).Start()
	waitFault(slave, before.IP)
	zone.Store(&dnsZone{"dish.test": netip.MustParseAddrPort(master.Address())})
	checkHolds(t, slave, first, insertBulletin(master, "AFDBOX", 2))
}
