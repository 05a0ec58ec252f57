package rig

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Sum returns the SHA-256 of body in hexadecimal.
func Sum(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// FileNames returns the relative paths of the files under dir, sorted. Like a
// shell, it passes over names that start with a dot, which are unfinished.
func FileNames(t T, dir string) []string {
	t.Helper()
	var names []string
	walk(t, dir, func(name string, entry fs.DirEntry) error {
		if !entry.IsDir() && !strings.Contains("/"+name, "/.") {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// Files returns the Sum of each of dir's FileNames.
func Files(t T, dir string) map[string]string {
	t.Helper()
	sums := map[string]string{}
	for _, name := range FileNames(t, dir) {
		body, err := os.ReadFile(filepath.Join(dir, name))
		Must(t, err)
		sums[name] = Sum(body)
	}
	return sums
}

// ReadSums reads lines that start with a SHA-256 and end with a path into the
// form that Files returns.
func ReadSums(t T, file string) map[string]string {
	t.Helper()
	text, err := os.ReadFile(file)
	Must(t, err)
	sums := map[string]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		sums[fields[len(fields)-1]] = fields[0]
	}
	return sums
}

// Allocated returns the bytes of disk that dir and all under it take, which
// for sparse files is less than their length.
func Allocated(t T, dir string) int64 {
	t.Helper()
	var total int64
	walk(t, dir, func(_ string, entry fs.DirEntry) error {
		info, err := entry.Info()
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	})
	return total
}

// walk visits what is under dir. A running node may remove any of it meanwhile.
func walk(t T, dir string, visit func(name string, entry fs.DirEntry) error) {
	t.Helper()
	Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			err = visit(name, entry)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
}
