package server

import (
	"cmp"
	"net"

	"golang.org/x/sys/unix"
)

// sendQueue returns how many of the bytes written the peer has yet to acknowledge.
func sendQueue(conn *net.TCPConn) (int64, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var size uint32
	controlErr := raw.Control(func(fd uintptr) { size, err = unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ) })
	return int64(size), cmp.Or(controlErr, err)
}
