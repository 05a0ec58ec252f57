package source

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"example.com/nbspd/conf"
)

// A frameReader holds the arguments and results of recvmmsg.
type frameReader struct {
	messages [framesPerRead]struct {
		header unix.Msghdr
		size   uint32
	}
	buffers [framesPerRead]unix.Iovec
	senders [framesPerRead]unix.RawSockaddrInet6
}

// read takes the datagrams that are waiting, up to framesPerRead. It cannot
// block, so the scheduler is not told, which would wake another thread.
func (s *frameSocket) read() (int, error) {
	r := &s.reader
	for i := range r.messages {
		r.buffers[i].Base = &s.frames[i][0]
		r.buffers[i].SetLen(len(s.frames[i]))
		r.messages[i].header = unix.Msghdr{
			Name: (*byte)(unsafe.Pointer(&r.senders[i])), Namelen: unix.SizeofSockaddrInet6, Iov: &r.buffers[i], Iovlen: 1,
		}
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, s.file.Fd(), uintptr(unsafe.Pointer(&r.messages)), framesPerRead, unix.MSG_DONTWAIT, 0, 0)
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	default:
		return 0, os.NewSyscallError("recvmmsg", errno)
	}
}

// frame returns a datagram of the last read.
func (s *frameSocket) frame(i int) []byte { return s.frames[i][:s.reader.messages[i].size] }

// sender returns where a datagram of the last read came from.
func (s *frameSocket) sender(i int) netip.Addr {
	from := &s.reader.senders[i]
	if from.Family == unix.AF_INET {
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(from)).Addr)
	}
	return netip.AddrFrom16(from.Addr)
}

func setReceiveBuffer(fd, wanted int) int {
	// With CAP_NET_ADMIN rmem_max does not apply. Without it Linux grants less
	// and says nothing, so only reading the size back tells.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, wanted) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, wanted)
	}
	doubled, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	return doubled / 2
}

func bufferRemedy(wanted int) string { return sysctlRemedy("net.core.rmem_max", wanted) }

func sysctlRemedy(name string, value int) string {
	return fmt.Sprintf("run 'sysctl -w %s=%d', add that setting to /etc/sysctl.d/90-nbspd.conf, and restart", name, value)
}

// readDrops reads the socket's count of dropped datagrams. Unlike SO_RXQ_OVFL,
// SO_MEMINFO also tells of drops that no datagram follows.
func readDrops(fd uintptr, count *uint32) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	if errno == 0 {
		*count = info[unix.SK_MEMINFO_DROPS]
	}
}

// checkHost warns of kernel settings that make a receiver drop frames unseen.
func checkHost(log hclog.Logger, settings conf.Broadcast) {
	checkSysctls(log, settings, os.DirFS("/proc/sys/net/ipv4"))
}

func checkSysctls(log hclog.Logger, settings conf.Broadcast, sysctls fs.FS) {
	if !slices.ContainsFunc(settings.Channels, func(a netip.AddrPort) bool { return !a.Addr().IsLoopback() }) {
		return
	}
	read := func(name string) int {
		text, _ := fs.ReadFile(sysctls, name) // what cannot be read is not complained of
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return n
	}
	if n := read("ipfrag_max_dist"); n != 0 {
		log.Warn("the kernel may discard frames, which arrive in IP fragments",
			"ipfrag_max_dist", n, "remedy", sysctlRemedy("net.ipv4.ipfrag_max_dist", 0))
	}

	const strict, loose = 1, 2
	devices := "*"
	if device, err := broadcastInterface(settings); err == nil && device != nil {
		devices = device.Name
	}
	files, _ := fs.Glob(sysctls, "conf/"+devices+"/rp_filter")
	for _, file := range files {
		name := path.Base(path.Dir(file))
		if name == "all" || name == "default" || name == "lo" || max(read(file), read("conf/all/rp_filter")) != strict {
			continue
		}
		log.Warn("strict reverse-path filtering discards the broadcast, unless this interface has the route to its sender",
			"interface", name, "remedy", sysctlRemedy("net.ipv4.conf."+strings.ReplaceAll(name, ".", "/")+".rp_filter", loose))
	}
}
