package rig

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/nbspd/internal/need"
)

// The fault tests prove nothing unless the disk really does these harms.
func TestDiskDoesRealHarm(t *testing.T) {
	need.Root(t)
	need.Program(t, "mkfs.ext4")
	d := NewDisk(t, 32<<20, 256)
	path := filepath.Join(d.Dir, "file")
	for _, fill := range []func(){func() { d.Fill(0) }, d.FillInodes} {
		fill()
		if err := os.WriteFile(path, make([]byte, 8192), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("write to a full disk: %v", err)
		}
		d.Release()
		os.Remove(path)
	}

	f, err := os.Create(path)
	Must(t, err)
	_, err = f.WriteString("synced")
	Must(t, errors.Join(err, f.Sync()))
	_, err = f.WriteAt([]byte("not synced"), 1<<20)
	Must(t, err)
	d.Fail()
	if f.Sync() == nil {
		t.Error("fsync succeeded on a failed disk")
	}
	f.Close()
	d.Reboot()
	if got, err := os.ReadFile(path); string(got) != "synced" {
		t.Errorf("after the reboot the file has %d bytes: %v", len(got), err)
	}
}
