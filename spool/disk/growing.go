package disk

import (
	"errors"
	"os"
)

const (
	// LargeWrite is the size from which a write gains by Reserve.
	LargeWrite = 32 << 10
	maxAhead   = 2 << 20
)

// A growing file reserves blocks ahead of large writes. Those then take a third
// less time, as the file system need not account for each block by itself.
type growing struct {
	*os.File
	reserved int64
}

func (f *growing) WriteAt(b []byte, off int64) (int, error) {
	if end := off + int64(len(b)); len(b) >= LargeWrite && end > f.reserved {
		// A small file gets little, so that a small spool stays near its limit.
		f.reserved = end + min(end/16, maxAhead)
		Reserve(int(f.Fd()), off, f.reserved-off)
	}
	return f.File.WriteAt(b, off)
}

// Close gives back the blocks past the end, which is what truncating to the same size does.
func (f *growing) Close() error {
	info, err := f.Stat()
	if err == nil && f.reserved > info.Size() {
		err = f.Truncate(info.Size())
	}
	return errors.Join(err, f.File.Close())
}
