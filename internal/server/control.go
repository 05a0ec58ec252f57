package server

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"example.com/nbspd/feed/wire"
)

// controlMode lets only the daemon's user and group connect.
const controlMode = 0o660

// spareSuffix names the empty file that takes the socket's place while the node
// is stopped. Its inode lets the node start on a disk that has no other.
const spareSuffix = ".spare"

// A controlListener removes its socket when it closes.
type controlListener struct {
	net.Listener
	path string
}

func (l controlListener) Close() error {
	err := errors.Join(os.Remove(l.path), l.Listener.Close())
	if spare, err := os.OpenFile(l.path+spareSuffix, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = spare.Close()
	}
	return err
}

func listenControl(stateDir string) (net.Listener, error) {
	l := controlListener{path: filepath.Join(stateDir, wire.ControlSocket)}
	_ = os.Remove(l.path + spareSuffix) // there is none after a crash
	// The node holds the folder's lock, so a socket that is there is left from a crash.
	if err := os.Remove(l.path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	// Linux gives the name the socket's mode, so it is never open to others, whatever the umask.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), controlMode) })
	}}
	err := wire.WithControlPath(stateDir, func(address string) (err error) {
		l.Listener, err = config.Listen(context.Background(), "unix", address)
		return err
	})
	if err != nil {
		return nil, err
	}
	l.Listener.(*net.UnixListener).SetUnlinkOnClose(false)
	if err := os.Chmod(l.path, controlMode); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// command answers a Command. From the network, a publisher may ask for the status.
func (s *Server) command(ctx context.Context, conn *wire.Conn, v *visitor, name string) error {
	if !v.local && (name != wire.CommandStatus || !s.config.Load().mayPublish(v)) {
		return conn.Refuse(wire.CodeDenied, "this node takes commands only on its own host; run nbspctl there with -d")
	}
	answer, err := s.hooks.Command(ctx, name)
	if err != nil {
		_ = conn.Refuse(wire.CodeFailed, "%v", err) // the command has logged what matters
		return nil
	}
	_ = conn.Reply(answer) // a client that has left needs no answer
	return nil
}
