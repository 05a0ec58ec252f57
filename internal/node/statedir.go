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
// What it makes belongs to owner.
func lockStateDir(dir string, owner account) (*os.File, error) {
	var err error
	if _, missing := os.Stat(dir); missing != nil {
		if err = os.MkdirAll(dir, 0o755); err == nil {
			err = os.Lchown(dir, owner.uid, owner.gid)
		}
	}
	var lock *os.File
	if err == nil {
		lock, err = os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o640)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; set statedir to a folder that this user can write", err)
	}
	_ = lock.Chown(owner.uid, owner.gid) // only a later start without root would mind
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
