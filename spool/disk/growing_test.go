package disk

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAClosedFileTakesNoMoreThanWasWritten(t *testing.T) {
	const size = 16 << 20
	path := filepath.Join(t.TempDir(), "segment")
	f, err := OS{}.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	_, err = f.WriteAt(make([]byte, size), 0)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	if taken := info.Sys().(*syscall.Stat_t).Blocks * 512; info.Size() != size || taken > size+size/64 {
		t.Errorf("%d bytes take %d", info.Size(), taken)
	}
}
