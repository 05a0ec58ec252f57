//go:build !linux

package disk

import (
	"errors"
	"os"
)

// Allocate needs Linux's fallocate.
func Allocate(string) error { return errors.ErrUnsupported }

// Uncache needs Linux's fadvise.
func Uncache(*os.File) {}

// Reserve needs Linux's fallocate.
func Reserve(int, int64, int64) {}
