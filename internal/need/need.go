// Package need lets a test name what it needs beyond Go. What is missing skips
// the test and says why; under CI=true it fails the test, so that no check is
// lost unnoticed.
package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Data returns the folder of recorded data, joined with any path elements.
func Data(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("NBSP_TESTDATA")
	if dir == "" {
		Missing(t, "recorded data: set NBSP_TESTDATA to the absolute path of its folder")
	}
	path := filepath.Join(append([]string{dir}, elem...)...)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("NBSP_TESTDATA is set, but: %v", err)
	}
	return path
}

// Root requires the superuser, for namespaces and mounts.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}

// Missing ends a test that cannot run without what.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s", what)
}
