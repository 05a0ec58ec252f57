package peers

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"example.com/nbspd/conf"
)

// A medium carries each datagram to every node on a LAN, the sender included.
type medium interface {
	send(datagram []byte) error
	// receive fails once the medium is closed.
	receive(buf []byte) (n int, from netip.Addr, err error)
	Close() error
}

// A group is a socket that has joined a multicast group.
type group struct {
	*net.UDPConn
	address netip.AddrPort
	// destination reads from a datagram's control message where it was sent.
	destination func(control []byte) net.IP
	control     []byte
}

func joinGroup(settings conf.Discovery) (medium, error) {
	var nic *net.Interface
	if settings.Interface != "" {
		var err error
		if nic, err = net.InterfaceByName(settings.Interface); err != nil {
			return nil, fmt.Errorf("discovery_interface %s: %w", settings.Interface, err)
		}
	}
	network, prepare := "udp4", (*group).prepare4
	if settings.Group.Addr().Is6() {
		network, prepare = "udp6", (*group).prepare6
	}
	conn, err := net.ListenMulticastUDP(network, nic, net.UDPAddrFromAddrPort(settings.Group))
	if err != nil {
		return nil, err
	}
	g := &group{UDPConn: conn, address: settings.Group}
	if err := prepare(g); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return g, nil
}

// prepare4 lets nodes on one host hear each other, and asks for each datagram's destination.
func (g *group) prepare4() error {
	g.control = ipv4.NewControlMessage(ipv4.FlagDst)
	g.destination = func(control []byte) net.IP {
		var m ipv4.ControlMessage
		_ = m.Parse(control) // a bad one leaves no destination
		return m.Dst
	}
	conn := ipv4.NewPacketConn(g.UDPConn)
	return errors.Join(conn.SetMulticastLoopback(true), conn.SetControlMessage(ipv4.FlagDst, true))
}

// prepare6 is prepare4 for IPv6.
func (g *group) prepare6() error {
	g.control = ipv6.NewControlMessage(ipv6.FlagDst)
	g.destination = func(control []byte) net.IP {
		var m ipv6.ControlMessage
		_ = m.Parse(control) // a bad one leaves no destination
		return m.Dst
	}
	conn := ipv6.NewPacketConn(g.UDPConn)
	return errors.Join(conn.SetMulticastLoopback(true), conn.SetControlMessage(ipv6.FlagDst, true))
}

func (g *group) send(datagram []byte) error {
	_, err := g.WriteToUDPAddrPort(datagram, g.address)
	return err
}

// receive passes over datagrams that were not sent to the group. The socket is
// bound to every address, so it also gets other groups' and, worse, unicast
// from beyond the LAN.
func (g *group) receive(buf []byte) (int, netip.Addr, error) {
	for {
		n, controlSize, _, from, err := g.ReadMsgUDPAddrPort(buf, g.control)
		if err != nil || g.destination(g.control[:controlSize]).Equal(g.address.Addr().AsSlice()) {
			return n, from.Addr(), err
		}
	}
}
