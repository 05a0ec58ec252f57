package server

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
)

const (
	// linkFolder is hidden, and as short as a station's.
	linkFolder = ".nbs"
	// minSweepEvery is the fewest links that are made between two sweeps.
	minSweepEvery = 1024
)

// shortLinks stands symbolic links in for paths that are too long for NBS2. An
// Nbsp slave would hang up on such a path each time that it was sent again.
type shortLinks struct {
	untilSweep int
}

// fit returns a path to a product's file that an Nbsp slave accepts.
func (s *shortLinks) fit(spoolDir, path string, p *feed.Product) (string, error) {
	if len(path) <= len(spoolDir)+len("/")+nbs.MaxRelativePath {
		return path, nil
	}
	dir := filepath.Join(spoolDir, linkFolder)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	if s.untilSweep--; s.untilSweep < 0 {
		// Waiting for as many new links as are left keeps the cost of each constant.
		s.untilSweep = max(sweepLinks(dir), minSweepEvery)
	}
	// A relative link holds wherever a slave mounts the spool.
	target, err := filepath.Rel(dir, path)
	if err != nil {
		return "", err
	}
	link := filepath.Join(dir, nbs.Name(p))
	if present, _ := os.Readlink(link); present == target {
		return link, nil
	}
	return link, renameio.Symlink(target, link)
}

// sweepLinks removes the links whose files are gone, and returns how many are left.
func sweepLinks(dir string) (left int) {
	entries, _ := os.ReadDir(dir) // what is missed waits for the next sweep
	for _, entry := range entries {
		link := filepath.Join(dir, entry.Name())
		if _, err := os.Stat(link); !errors.Is(err, fs.ErrNotExist) || os.Remove(link) != nil {
			left++
		}
	}
	return left
}
