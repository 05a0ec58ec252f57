package sink

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"example.com/nbspd/feed"
)

// A shelf is the folder of the products that one consumer has set aside.
type shelf string

// A shelf keeps its newest copies, up to these limits.
const (
	maxShelved      = 1000
	maxShelvedBytes = 100 << 20
)

func (s shelf) put(p *parcel) (string, error) {
	if err := os.MkdirAll(string(s), 0o750); err != nil {
		return "", err
	}
	if err := s.makeRoom(int64(len(p.data))); err != nil {
		return "", err
	}
	name := fmt.Sprintf("%s_%d_%s", time.Now().UTC().Format("20060102T150405"), p.position.Seq, feed.SafeName(p.name))
	path := filepath.Join(string(s), name)
	return path, renameio.WriteFile(path, p.data, 0o640, renameio.WithTempDir(string(s)))
}

func (s shelf) makeRoom(size int64) error {
	copies, err := os.ReadDir(string(s))
	if err != nil {
		return err
	}
	for i, file := range slices.Backward(copies) {
		if info, err := file.Info(); err == nil {
			size += info.Size()
		}
		if file.Type().IsRegular() && (size > maxShelvedBytes || len(copies)-i >= maxShelved) {
			if err := removeFile(filepath.Join(string(s), file.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}
