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
	"example.com/nbspd/feed/sbn"
)

// defaultReceiveBuffer holds over a second of the full broadcast. The kernel
// takes the memory only while frames are waiting.
const defaultReceiveBuffer = 16 << 20

// framesPerRead is the most frames that one read takes.
const framesPerRead = 32

// A frameSocket receives the datagrams sent to one group or unicast address.
// Go's poller knows nothing of it but through watch, since the poller wakes a
// thread for each datagram whether or not a goroutine is waiting.
type frameSocket struct {
	file     *os.File
	address  netip.Addr
	local    string // with the port that was chosen, if the address had none
	settings conf.Broadcast
	buffer   int    // bytes granted
	drops    uint32 // the kernel's count, when last read

	reader frameReader
	// The spare byte makes a datagram that was cut to fit too long for a frame.
	frames [framesPerRead][sbn.MaxFrameSize + 1]byte
}

func openFrameSocket(address netip.AddrPort, settings conf.Broadcast, buffer int) (*frameSocket, error) {
	file, err := bindUDP(address)
	if err != nil {
		return nil, fmt.Errorf("%w; check multicastip and multicastport, and that no other program has the port", err)
	}
	s := &frameSocket{file: file, address: address.Addr(), settings: settings, buffer: setReceiveBuffer(int(file.Fd()), buffer)}
	conn, err := s.watch()
	if err == nil {
		defer conn.Close()
		s.local, err = conn.LocalAddr().String(), s.join(conn)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *frameSocket) close() { s.file.Close() }

// bindUDP binds a group to its own address. Package net would bind to the
// wildcard, and so let in other groups on the port and unicast from anyone.
func bindUDP(address netip.AddrPort) (*os.File, error) {
	ip, port := address.Addr().Unmap(), int(address.Port())
	family, name := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: ip.As16(), Port: port})
	if ip.Is4() {
		family, name = unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	} else if ip.IsMulticast() {
		return nil, errors.New("the broadcast uses IPv4 groups only")
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if ip.IsMulticast() {
		// Another receiver on this host, such as the one being replaced, may hear the group too.
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil {
		err = unix.Bind(fd, name)
	}
	if err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	return os.NewFile(uintptr(fd), address.String()), nil
}

// watch returns a second handle on the socket, with which to wait for frames.
func (s *frameSocket) watch() (*net.UDPConn, error) {
	conn, err := net.FilePacketConn(s.file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// join makes sure that the socket is a member of its group, if it has one.
func (s *frameSocket) join(conn *net.UDPConn) error {
	if !s.address.IsMulticast() {
		return nil
	}
	device, err := broadcastInterface(s.settings)
	if err == nil {
		err = ipv4.NewPacketConn(conn).JoinGroup(device, &net.UDPAddr{IP: s.address.AsSlice()})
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

// newDrops returns how many datagrams the kernel has dropped since the last call.
func (s *frameSocket) newDrops() uint64 {
	before := s.drops
	readDrops(s.file.Fd(), &s.drops)
	return uint64(s.drops - before)
}
