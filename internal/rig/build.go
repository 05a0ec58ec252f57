package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

var (
	builtDir string
	build    = sync.OnceValue(buildPrograms)
)

// Program returns the path of nbspd, nbspslave, nbspctl or nbspinsert. The
// first call builds them all, unless NBSP_BIN names a folder that has them.
// Call RemovePrograms before the process ends.
func Program(t T, name string) string {
	t.Helper()
	if dir := os.Getenv("NBSP_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	Must(t, build())
	return filepath.Join(builtDir, name)
}

// RemovePrograms deletes what Program built.
func RemovePrograms() { os.RemoveAll(builtDir) }

// Checkout returns the folder that holds go.mod.
func Checkout(t T) string {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	return root
}

func moduleRoot() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the source; run this inside the checkout, with go on PATH: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

func buildPrograms() error {
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	if err := dependOn(root); err != nil {
		return err
	}
	if builtDir, err = os.MkdirTemp("", "rig-bin"); err != nil {
		return err
	}
	// Leaving out the debugger's tables halves the time to link.
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", builtDir, "./cmd/...")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return nil
}

// dependOn lists every source folder. go test notes what a test reads, and
// would otherwise repeat a cached pass after a change to the programs.
func dependOn(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
}
