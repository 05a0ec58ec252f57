//go:build !linux

package source

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"example.com/nbspd/conf"
)

// A frameReader holds the results of a read.
type frameReader struct {
	sizes   [framesPerRead]int
	senders [framesPerRead]unix.Sockaddr
}

// read takes the datagrams that are waiting, up to framesPerRead.
func (s *frameSocket) read() (n int, err error) {
	for r := &s.reader; n < framesPerRead; n++ {
		if r.sizes[n], r.senders[n], err = unix.Recvfrom(int(s.file.Fd()), s.frames[n][:], unix.MSG_DONTWAIT); err != nil {
			break
		}
	}
	if errors.Is(err, unix.EAGAIN) {
		return n, nil
	}
	return n, os.NewSyscallError("recvfrom", err)
}

// frame returns a datagram of the last read.
func (s *frameSocket) frame(i int) []byte { return s.frames[i][:s.reader.sizes[i]] }

// sender returns where a datagram of the last read came from.
func (s *frameSocket) sender(i int) netip.Addr {
	switch from := s.reader.senders[i].(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(from.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(from.Addr)
	}
	return netip.Addr{}
}

func setReceiveBuffer(fd, wanted int) int {
	// The BSDs refuse a size over their limit, where Linux trims it.
	for wanted > 0 && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, wanted) != nil {
		wanted /= 2
	}
	return wanted
}

func bufferRemedy(wanted int) string {
	return fmt.Sprintf("run 'sysctl kern.ipc.maxsockbuf=%d', add that setting to /etc/sysctl.conf, and restart", 2*wanted)
}

// readDrops has no count to read here, so the kernel's drops show as lost frames.
func readDrops(uintptr, *uint32) {}

// checkHost has nothing to check here: the settings that it knows are Linux's.
func checkHost(hclog.Logger, conf.Broadcast) {}
