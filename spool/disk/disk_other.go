//go:build !linux

package disk

import (
	"errors"
	"os"
)

// Allocate needs Linux's fallocate.
func Allocate(string, int64) error { return errors.ErrUnsupported }

// Uncache needs Linux's fadvise.
func Uncache(*os.File) {}
