//go:build !linux

package source

import (
	"context"
	"os"
)

// A writerWatch can learn nothing of other processes' files on this system, so
// the settle time alone says when a file is complete.
type writerWatch struct{}

func newWriterWatch(func(name string)) (*writerWatch, error) { return &writerWatch{}, nil }

func (*writerWatch) add(_, _ string) error         { return nil }
func (*writerWatch) writing(*os.File, string) bool { return false }
func (*writerWatch) run(context.Context) error     { return nil }
