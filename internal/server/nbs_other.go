//go:build !linux

package server

import (
	"errors"
	"net"
)

// sendQueue is not known here. What is written then counts as acknowledged,
// which maxInFlight has room for, and even a clean close goes back.
func sendQueue(*net.TCPConn) (int64, error) { return 0, errors.ErrUnsupported }
