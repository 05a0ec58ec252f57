package e2e

import (
	"bytes"
	"flag"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/nbspd/internal/rig"
)

// These tune TCP at both ends of a long link.
var (
	linkCongestion = flag.String("link.congestion", "", "a long link's congestion control, such as cubic or bbr")
	linkSysctl     = flag.String("link.sysctl", "", "a long link's settings under net.ipv4, as NAME=VALUE,...")
)

// A longLink joins two hosts through tun devices and carries their packets
// itself, so that the kernel's own TCP meets the delay. It needs no netem.
type longLink struct {
	near, far *rig.Host
	delay     time.Duration // one way
	bitRate   float64
	// partitioned makes the link drop every packet without a word.
	partitioned atomic.Bool
}

// routerQueue is how much waits before the bottleneck. More is dropped.
const routerQueue = 100 * time.Millisecond

func newLongLink(tb testing.TB, roundTrip time.Duration, megabits float64) *longLink {
	network := newNetwork(tb)
	l := &longLink{near: network.AddHost(), far: network.AddHost(), delay: roundTrip / 2, bitRate: megabits * 1e6}
	near, far := openTun(tb, l.near, "10.78.0.1"), openTun(tb, l.far, "10.78.0.2")
	tuneTCP(l.near)
	tuneTCP(l.far)
	var wg sync.WaitGroup
	wg.Go(func() { l.carry(far, near) })
	wg.Go(func() { l.carry(near, far) })
	tb.Cleanup(func() {
		near.Close()
		far.Close()
		wg.Wait()
	})
	return l
}

func tuneTCP(host *rig.Host) {
	if *linkCongestion != "" {
		host.Run("ip", "route", "replace", "10.78.0.0/24", "dev", tunDevice, "congctl", *linkCongestion)
	}
	for setting := range strings.SplitSeq(*linkSysctl, ",") {
		if name, value, ok := strings.Cut(setting, "="); ok {
			host.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0o644) })
		}
	}
}

const tunDevice = "tun0"

// openTun gives a host a tun device, and makes its address the host's own.
func openTun(tb testing.TB, host *rig.Host, ip string) *os.File {
	var fd int
	host.Do(func() error {
		request, err := unix.NewIfreq(tunDevice)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	})
	host.Run("ip", "address", "add", ip+"/24", "dev", tunDevice)
	// A long queue keeps a busy test machine from adding losses of its own.
	host.Run("ip", "link", "set", tunDevice, "txqueuelen", "10000", "up")
	host.IP = ip
	return os.NewFile(uintptr(fd), tunDevice)
}

func (l *longLink) carry(to, from *os.File) {
	type packet struct {
		data []byte
		due  time.Time
	}
	flying := make(chan packet, 1<<16)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(flying)
	wg.Go(func() {
		for p := range flying {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // a link may lose packets
		}
	})

	var idle time.Time // when the bottleneck will have sent all that it has
	for buf := make([]byte, 2048); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		queued := max(time.Until(idle), 0)
		if l.partitioned.Load() || queued > routerQueue {
			continue
		}
		idle = time.Now().Add(queued + time.Duration(float64(8*n)/l.bitRate*float64(time.Second)))
		flying <- packet{bytes.Clone(buf[:n]), idle.Add(l.delay)}
	}
}
