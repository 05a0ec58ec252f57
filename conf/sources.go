package conf

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// sources are the places where Load looked for a file, and what it saw there.
type sources struct {
	stamps  snapshot
	ruleDir string
}

type snapshot map[string]stamp

// A stamp tells one version of a file from another. A missing file has the zero one.
type stamp struct {
	size, modified int64
	mode           os.FileMode
}

// probe stamps the file at path and reports whether there is one. A dangling
// link, or a folder that cannot be searched, counts as one so that reading it fails.
func (s sources) probe(path string) bool {
	info, err := os.Stat(path)
	if err == nil {
		s.stamps[path] = stamp{info.Size(), info.ModTime().UnixNano(), info.Mode()}
		return true
	}
	s.stamps[path] = stamp{}
	_, err = os.Lstat(path)
	return err == nil || errors.Is(err, os.ErrPermission)
}

func (s sources) anyFile() bool {
	for _, seen := range s.stamps {
		if seen != (stamp{}) {
			return true
		}
	}
	return false
}

func (s sources) listRules() ([]string, error) {
	entries, err := os.ReadDir(s.ruleDir)
	var paths []string
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".rc") && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(s.ruleDir, name))
		}
	}
	return paths, err
}

// look stamps the same places again.
func (s sources) look() snapshot {
	now := sources{stamps: snapshot{}}
	rules, _ := s.listRules() // what cannot be listed has vanished
	for _, path := range slices.AppendSeq(rules, maps.Keys(s.stamps)) {
		now.probe(path)
	}
	return now.stamps
}

// lost returns a file that has been emptied or removed, or that is new and
// still empty.
func (s sources) lost(now snapshot) (string, bool) {
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if now[path].size == 0 && now[path] != s.stamps[path] {
			return path, true
		}
	}
	return "", false
}

// Stale reports whether a file has changed since it was loaded. A reload that
// finds this after reading rules and actions may have read half a file.
func (s *Settings) Stale() bool { return !maps.Equal(s.sources.stamps, s.sources.look()) }
