//go:build !linux

package sink

import (
	"os"
	"time"
)

const ioctlUnread = 0x4004667f // FIONREAD on the BSDs and macOS

// These systems cannot say when a pipe becomes empty, so a conduit keeps looking.

func narrowPipe(*os.File) error { return nil }

func awaitEmpty(_ *os.File, limit time.Duration) { time.Sleep(limit) }
