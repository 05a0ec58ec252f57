package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/report"
)

type insertFlags struct {
	node                target
	key, tag            string
	force, split, quiet bool
}

func insertCommand() *cobra.Command {
	var f insertFlags
	cmd := &cobra.Command{
		Use:   "insert [FILE|DIR|-]...",
		Short: "Store products in a node",
		Long: "Store each FILE, every file under each DIR, or standard input, and say for each whether it\n" +
			"was stored or is a duplicate. A product is reported only once it is safely on disk.",
		Example: "  nbspctl insert warning.txt radar/\n" +
			"  echo 'back at 12Z' | nbspctl insert --key site/notice\n" +
			"  nbspctl insert --split --quiet < ldm-products.txt",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if cmd.Flags().Changed("key") && (f.key == "" || len(f.key) > feed.MaxText) {
				return exitError{exitUsage, fmt.Errorf("--key takes 1 to %d bytes", feed.MaxText)}
			}
			if f.tag != "" && f.key == "" {
				return exitError{exitUsage, errors.New("--tag changes the value of a key; name it with --key")}
			}
			if len(paths) == 0 {
				paths = []string{"-"}
			}
			return f.node.use(func(c *client.Client) error { return f.insert(cmd, c, paths) })
		},
	}
	f.node.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "store under this `key`, as a new sample even if its bytes were seen before")
	flags.StringVar(&f.tag, "tag", "", "store as a partial update of --key, for the updater with this `tag`, such as append")
	flags.BoolVar(&f.force, "force", false, "store even a duplicate, an empty input, or a partial update of a key with no value")
	flags.BoolVar(&f.split, "split", false, "read each input as a stream of products in LDM's wrapper")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print only what fails")
	return cmd
}

// An insertion is one run of insert.
type insertion struct {
	*insertFlags
	cmd       *cobra.Command
	publisher *client.Publisher
	out       *lines
	buf       bytes.Buffer
	value     feed.Product // what a partial update changes
	terminal  bool         // progress is shown
	failed    atomic.Int64

	// Only the publisher's callbacks use these.
	shown       time.Time
	done, bytes uint64
}

// clearLine takes the progress off the terminal.
const clearLine = "\r\x1b[K"

// errConnection marks an error that ends the run, and not only one input.
type errConnection struct{ error }

func (f *insertFlags) insert(cmd *cobra.Command, c *client.Client, paths []string) (err error) {
	in := &insertion{insertFlags: f, cmd: cmd, out: newLines(cmd.OutOrStdout()), shown: time.Now()}
	if f.tag != "" {
		if in.value, err = valueToChange(cmd.Context(), c, f.key, f.force); err != nil {
			return err
		}
	}
	if in.publisher, err = c.Publisher(cmd.Context()); err != nil {
		return err
	}
	// Where the products' own lines go to the terminal, they are the progress.
	in.terminal = term.IsTerminal(int(os.Stderr.Fd())) && (f.quiet || !term.IsTerminal(int(os.Stdout.Fd())))
	for _, path := range paths {
		if err = in.path(path); err != nil {
			break
		}
	}
	// Refusals have been reported one by one.
	if closeErr := in.publisher.Close(); err == nil && !errors.As(closeErr, new(client.Refusal)) {
		err = closeErr
	}
	in.printErr("")
	if flushErr := in.out.flush(); err != nil {
		return fmt.Errorf("%w; insert again what was not reported as stored", err)
	} else if n := in.failed.Load(); n > 0 {
		return fmt.Errorf("%d not stored", n)
	} else {
		return flushErr
	}
}

// check reports an input's own error, and returns only one that ends the run.
func (in *insertion) check(name string, err error) error {
	if lost, ok := errors.AsType[errConnection](err); ok {
		return lost.error
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		in.failed.Add(1)
		in.printErr("nbspctl: " + report.Printable(name+": "+err.Error()) + "\n")
	}
	return nil
}

// printErr writes to standard error, in place of the progress.
func (in *insertion) printErr(text string) {
	if in.terminal {
		text = clearLine + text
	}
	in.cmd.PrintErr(text)
}

// stdin returns standard input as a reader that a signal interrupts. A Read
// cannot be called off, so the one in progress ends with the process.
func (in *insertion) stdin() io.Reader {
	ctx := in.cmd.Context()
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(errConnection{context.Cause(ctx)}) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{in.cmd.InOrStdin()}, make([]byte, 256<<10))
		w.CloseWithError(err)
	}()
	return r
}

func (in *insertion) path(path string) error {
	if path == "-" {
		return in.check("stdin", in.read("stdin", in.stdin(), 0))
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return in.check(path, in.file(path))
	}
	files := 0
	// The separator has a link to a folder followed.
	err := filepath.WalkDir(path+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files++
			err = in.file(path)
		}
		return in.check(path, err)
	})
	if err == nil && files == 0 {
		return in.check(path, errors.New("the folder has no files"))
	}
	return err
}

func (in *insertion) file(path string) error {
	// Without O_NONBLOCK, opening a fifo would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("not a regular file; to read a stream, give it on standard input")
	}
	return in.read(path, f, info.Size())
}

func (in *insertion) read(name string, r io.Reader, size int64) error {
	limit := in.publisher.MaxProductSize()
	if in.split {
		n := 0
		for body, err := range feed.Split(r, limit) {
			n++
			part := fmt.Sprintf("%s#%d", name, n)
			if err == nil {
				err = in.publish(part, body)
			} else if !errors.Is(err, feed.ErrTooLarge) {
				return err
			}
			if err := in.check(part, err); err != nil {
				return errConnection{err}
			}
		}
		return nil
	}
	if in.buf.Reset(); size <= int64(limit) {
		in.buf.Grow(int(size) + bytes.MinRead)
		if _, err := in.buf.ReadFrom(io.LimitReader(r, int64(limit)+1)); err != nil {
			return err
		}
	}
	if max(size, int64(in.buf.Len())) > int64(limit) {
		return fmt.Errorf("larger than the node's max_product_size of %s; raise that, or split the file", humanize.Bytes(uint64(limit)))
	}
	if in.buf.Len() == 0 && !in.force {
		return errors.New("it is empty; --force stores it all the same")
	}
	return in.publish(name, in.buf.Bytes())
}

func (in *insertion) publish(name string, body []byte) error {
	var p feed.Product
	switch {
	case in.tag != "":
		p = client.Following(in.value, client.Partial(in.key, in.tag, body))
	case in.key != "":
		p = client.Keyed(in.key, body)
	case in.force:
		p = client.Forced(feed.New(body, filepath.Base(name)))
	default:
		p = feed.New(body, filepath.Base(name))
	}
	key, size := p.Key, len(body)
	err := in.publisher.Publish(&p, func(result feed.Result) { in.report(name, key, size, result) })
	if err != nil && !errors.As(err, new(client.Refusal)) {
		return errConnection{err}
	}
	return err
}

func (in *insertion) report(name, key string, size int, result feed.Result) {
	var line string
	switch result.Outcome {
	case feed.Stored:
		line = fmt.Sprintf("%s: stored as %d (%s)", name, result.Seq, key)
	case feed.Duplicate:
		line = fmt.Sprintf("%s: duplicate of %d (--force stores it again)", name, result.Seq)
	case feed.Full:
		_ = in.check(name, fmt.Errorf("%w; try again when its clients have caught up, or raise its limit", client.Refusal(result.Outcome)))
	default:
		_ = in.check(name, client.Refusal(result.Outcome))
	}
	if line != "" && !in.quiet {
		_ = in.out.write([]byte(report.Printable(line) + "\n")) // flush returns the error
	}
	if in.done, in.bytes = in.done+1, in.bytes+uint64(size); in.terminal && time.Since(in.shown) > 250*time.Millisecond {
		in.shown = time.Now()
		in.printErr(fmt.Sprintf("%s products, %s", humanize.Comma(int64(in.done)), humanize.Bytes(in.bytes)))
	}
}
