package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// lockStateDir keeps other daemons out of dir until the file is closed. The
// kernel frees the lock however the process ends.
func lockStateDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("%w; set statedir to a folder that this user can write", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, fmt.Errorf("%w; set statedir to a folder that this user can write", err)
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("another daemon is using %s; stop it, or give this one its own statedir", dir)
	}
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

// loadUUID returns the node's UUID, making one the first time. It returns a
// UUID even with an error, which says that it could not be kept.
func loadUUID(dir string) (string, error) {
	path := filepath.Join(dir, "uuid")
	text, _ := os.ReadFile(path) // a missing one does not parse
	if id, err := uuid.Parse(strings.TrimSpace(string(text))); err == nil {
		return id.String(), nil
	}
	id := uuid.NewString()
	return id, renameio.WriteFile(path, []byte(id+"\n"), 0o644, renameio.WithTempDir(dir))
}
