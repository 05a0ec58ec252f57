package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/spool"
)

const (
	// batchBytes is how much an intake gathers for one write to the spool.
	batchBytes = 1 << 20
	// grace is how long a source that is told to stop may go on storing what it
	// has already taken from its sender.
	grace = time.Second
)

// An intake stores, in batches, the products that arrive in Nbsp's formats.
type intake struct {
	log   hclog.Logger
	spool *spool.Spool
	link  Link

	products []feed.Product
	bytes    int
}

func (in *intake) add(p feed.Product) {
	in.products = append(in.products, p)
	in.bytes += p.Size
}

// An opener is os.OpenFile, or that of an os.Root.
type opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// addFile adds the product that a notice tells of.
func (in *intake) addFile(n nbs.Notice, open opener) {
	body, err := readPlainFile(open, n.Path, in.spool.MaxProductSize())
	if err != nil {
		in.lose(n.SBN, n.Path, err)
		return
	}
	p := nbs.NewProduct(body, path.Base(n.Path), n.SBN)
	if n.FName != "" {
		p.Key = n.FName
	}
	in.add(p)
}

func readPlainFile(open opener, name string, limit int) ([]byte, error) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a fifo would wait for ever
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a plain file")
	case info.Size() > int64(limit):
		return nil, errors.New(feed.TooLarge.String())
	}
	body := make([]byte, info.Size())
	_, err = io.ReadFull(file, body)
	return body, err
}

// lose accounts for a product that was announced and cannot be stored. These
// senders have no positions, so the gap is in the broadcast's numbers.
func (in *intake) lose(n feed.SBN, name string, cause error) {
	in.log.Error("cannot take a product", "name", name, "error", cause)
	in.link.Gap(feed.Gap{Reason: feed.GapDamaged, First: uint64(n.Number), Last: uint64(n.Number)})
}

// flushUnless stores the batch, unless it has room and more can be had at once.
func (in *intake) flushUnless(ctx context.Context, more bool) error {
	if more && in.bytes < batchBytes {
		return nil
	}
	return in.flush(ctx)
}

func (in *intake) flush(ctx context.Context) error {
	if len(in.products) == 0 {
		return nil
	}
	receipt, err := in.spool.Append(ctx, spool.Wait, in.products)
	if err != nil {
		return fmt.Errorf("store %d products: %w", len(in.products), err)
	}
	for i, result := range receipt.Results {
		if p := &in.products[i]; !result.Outcome.Accepted() {
			in.lose(p.SBN, p.Name, errors.New(result.Outcome.String()))
		}
	}
	in.link.Count(len(in.products), in.bytes)
	clear(in.products)
	in.products, in.bytes = in.products[:0], 0
	return nil
}
