package source

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"example.com/nbspd/conf"
)

// defaultReceiveBuffer holds over a second of the full broadcast. The kernel
// takes the memory only while frames are waiting.
const defaultReceiveBuffer = 16 << 20

// A frameSocket receives the datagrams sent to one group or unicast address.
type frameSocket struct {
	*net.UDPConn
	batches  *ipv4.PacketConn
	raw      syscall.RawConn
	address  netip.Addr
	settings conf.Broadcast
	drops    uint32 // the kernel's count, when last read
}

func openFrameSocket(address netip.AddrPort, settings conf.Broadcast) (*frameSocket, error) {
	var conn *net.UDPConn
	var err error
	if address.Addr().IsMulticast() {
		conn, err = bindGroup(address)
	} else {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; check multicastip and multicastport, and that no other program has the port", err)
	}
	s := &frameSocket{UDPConn: conn, batches: ipv4.NewPacketConn(conn), address: address.Addr(), settings: settings}
	if s.raw, err = conn.SyscallConn(); err == nil {
		err = s.join()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

// bindGroup binds to the group's own address. Package net would bind to the
// wildcard, and so let in other groups on the port and unicast from anyone.
func bindGroup(group netip.AddrPort) (*net.UDPConn, error) {
	if !group.Addr().Is4() {
		return nil, errors.New("the broadcast uses IPv4 groups only")
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), group.String())
	defer file.Close()
	// Another receiver on this host, such as the one being replaced, may hear the group too.
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: group.Addr().As4(), Port: int(group.Port())}); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// join makes sure that the socket is a member of its group, if it has one.
func (s *frameSocket) join() error {
	if !s.address.IsMulticast() {
		return nil
	}
	device, err := broadcastInterface(s.settings)
	if err == nil {
		err = s.batches.JoinGroup(device, &net.UDPAddr{IP: s.address.AsSlice()})
	}
	if err != nil && !errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("joining the group: %w; set ifname to the interface that the receiver is on", err)
	}
	return nil
}

// broadcastInterface returns the interface to join on, or nil for the kernel's choice.
func broadcastInterface(settings conf.Broadcast) (*net.Interface, error) {
	if settings.InterfaceName != "" {
		device, err := net.InterfaceByName(settings.InterfaceName)
		if err != nil {
			return nil, fmt.Errorf("ifname %s: %w", settings.InterfaceName, err)
		}
		return device, nil
	}
	if !settings.InterfaceIP.IsValid() {
		return nil, nil
	}
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		addresses, _ := device.Addrs() // one that has just gone is not the one wanted
		for _, a := range addresses {
			if network, ok := a.(*net.IPNet); ok && network.IP.Equal(settings.InterfaceIP.AsSlice()) {
				return &device, nil
			}
		}
	}
	return nil, fmt.Errorf("no interface has the address %s that ifip gives", settings.InterfaceIP)
}

// growBuffer asks for a receive buffer, and returns the size that was granted.
func (s *frameSocket) growBuffer(wanted int) (got int) {
	_ = s.raw.Control(func(fd uintptr) { got = setReceiveBuffer(int(fd), wanted) }) // fails only once closed
	return got
}

// newDrops returns how many datagrams the kernel has dropped since the last call.
func (s *frameSocket) newDrops() uint64 {
	before := s.drops
	_ = s.raw.Control(func(fd uintptr) { readDrops(fd, &s.drops) }) // fails only once closed
	return uint64(s.drops - before)
}
