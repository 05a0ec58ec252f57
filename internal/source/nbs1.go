package source

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
)

// receiveFiles stores the products of an NBS1 stream until it fails.
func (s NBS) receiveFiles(ctx context.Context, in *nbs.Reader, out *intake) error {
	files := assembler{accept: s.Accept, limit: s.Spool.MaxProductSize(), out: out}
	defer func() {
		if files.open() {
			out.log.Warn("the connection ended within a product; a master that resumes sends it again", "name", files.last.Name)
		}
	}()
	for {
		if err := out.flushUnless(ctx, in.Ready()); err != nil {
			return err
		}
		block, err := in.ReadBlock()
		if err != nil {
			return err
		}
		files.add(block)
	}
}

// An assembler joins blocks into products, which are never interleaved.
type assembler struct {
	accept func(fname string) bool
	limit  int
	out    *intake

	last nbs.Block // the latest of the open product; zero if there is none
	body []byte
}

func (a *assembler) open() bool { return a.last.Index != 0 }

func (a *assembler) add(b nbs.Block) {
	switch {
	case b.Index == 1:
		if a.open() {
			a.abandon(errors.New("the next product began before its last block"))
		}
		if fname, _, _ := strings.Cut(b.Name, "."); !a.accept(fname) {
			return
		}
		// The count is only the master's word, so it reserves no more than a moderate size.
		a.body = make([]byte, 0, min(int(b.Count)*len(b.Data), a.limit, 8*batchBytes))
	case !a.open() || b.IsKeepAlive() || b.SBN.Number != a.last.SBN.Number:
		return // no part of a product that is wanted
	case b.Index != a.last.Index+1 || b.Count != a.last.Count:
		a.abandon(fmt.Errorf("block %d of %d followed block %d of %d", b.Index, b.Count, a.last.Index, a.last.Count))
		return
	}
	a.last = b
	if len(a.body)+len(b.Data) > a.limit {
		a.abandon(errors.New(feed.TooLarge.String()))
		return
	}
	a.body = append(a.body, b.Data...)
	if b.Index == b.Count {
		a.out.add(nbs.NewProduct(a.body, b.Name, b.SBN))
		a.last, a.body = nbs.Block{}, nil
	}
}

func (a *assembler) abandon(cause error) {
	a.out.lose(a.last.SBN, a.last.Name, cause)
	a.last, a.body = nbs.Block{}, nil
}
