package source

import (
	"context"
	"fmt"
	"os"
	"path"

	"example.com/nbspd/feed/nbs"
)

// receivePaths stores the files that an NBS2 stream names until it fails.
func (s NBS) receivePaths(ctx context.Context, in *nbs.Reader, out *intake) error {
	// A Root keeps names and links alike from leading out of the folder.
	root, err := os.OpenRoot(s.SpoolDir)
	if err != nil {
		return fmt.Errorf("%w; an NBS2 slave needs its master's spool as its spooldir", err)
	}
	defer root.Close()
	for {
		if err := out.flushUnless(ctx, in.Ready()); err != nil {
			return err
		}
		notice, err := in.ReadNotice()
		if err != nil {
			return err
		}
		// Whatever the master calls its spooldir, a product is station/name within it.
		dir, name := path.Split(notice.Path)
		notice.Path = path.Base(dir) + "/" + name
		out.addFile(notice, root.OpenFile)
	}
}
