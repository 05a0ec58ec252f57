package wire

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// ControlSocket is the name of a node's control socket in its statedir.
const ControlSocket = "control.sock"

// maxSocketPath is what fits in a socket address on every system.
const maxSocketPath = 103

// WithControlPath calls use with an address for the control socket in
// stateDir. On Linux that works however long the folder's path is.
func WithControlPath(stateDir string, use func(address string) error) error {
	path := filepath.Join(stateDir, ControlSocket)
	if len(path) <= maxSocketPath || runtime.GOOS != "linux" {
		return use(path)
	}
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), ControlSocket))
}
