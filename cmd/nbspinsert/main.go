// Command nbspinsert tells a daemon of a file through its infeed fifo. It takes
// the arguments of Nbsp's command of the same name.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/syslog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/version"
)

const defaultFifo = "/var/run/nbsp/infeed.fifo"

type options struct {
	fifo                     string
	fromStdin, syslog, check bool
}

func main() {
	var o options
	if err := command(&o).Execute(); err != nil {
		complain(err, o.syslog)
		os.Exit(1)
	}
}

func command(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nbspinsert [-i] [-f FIFO] [-b] [-C] SEQ TYPE CAT CODE CHANNEL FNAME FPATH",
		Short: "Tell a daemon of a file through its infeed fifo",
		Long: "Tell a daemon of the file FPATH through its infeed fifo (feedmode 4).\n\n" +
			"The file must stay until the daemon has read it. The fifo carries no answer:\n" +
			"to know that a product is stored, use nbspctl insert.",
		Example: "  nbspinsert -i 2001 4 1 0 0 kwbc_saus70+metar \\\n" +
			"    /var/noaaport/nbsp/spool/kwbc/kwbc_saus70+metar.261200_2001 < metar.txt",
		Version:               version.String(),
		DisableFlagsInUseLine: true,
		SilenceErrors:         true,
		SilenceUsage:          true,
		Args:                  cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.check {
				cmd.SetOut(os.Stdout)
				cmd.Printf("opt_nbsp_infifo_fpath: %s\nopt_C: 1\nopt_background: %d\nopt_i: %d\n",
					o.fifo, digit[o.syslog], digit[o.fromStdin])
				return nil
			}
			return insert(o, args, cmd.InOrStdin())
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // a filter's line may hold negative numbers
	flags.StringVarP(&o.fifo, "fifo", "f", defaultFifo, "the daemon's infeedfifo")
	flags.BoolVarP(&o.fromStdin, "stdin", "i", false, "first save standard input as FPATH")
	flags.BoolVarP(&o.syslog, "background", "b", false, "send errors to syslog")
	flags.BoolVarP(&o.check, "check", "C", false, "print the options and exit")
	return cmd
}

var digit = map[bool]int{true: 1}

func complain(err error, toSyslog bool) {
	if toSyslog {
		if w, dialErr := syslog.New(syslog.LOG_ERR|syslog.LOG_USER, "nbspinsert"); dialErr == nil && w.Err(err.Error()) == nil {
			return
		}
	}
	fmt.Fprintln(os.Stderr, "nbspinsert:", err)
}

func insert(o *options, args []string, stdin io.Reader) (err error) {
	if last := len(args) - 1; last >= 0 && args[last] != "" {
		// The daemon has a working directory of its own.
		if args[last], err = filepath.Abs(args[last]); err != nil {
			return err
		}
	}
	notice, err := nbs.ParseFields(args)
	if err != nil {
		return err
	}
	fifo, err := openFifo(o.fifo)
	if err != nil {
		return err
	}
	defer fifo.Close()
	if o.fromStdin {
		if err := save(notice.Path, stdin); err != nil {
			return fmt.Errorf("save standard input as %s: %w", notice.Path, err)
		}
	}
	if info, err := os.Stat(notice.Path); err != nil {
		return fmt.Errorf("%w; write the file first, or give it on standard input with -i", err)
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name one product's file", notice.Path)
	}
	// Nbsp's writers take this lock, and some write a record in pieces.
	if err := syscall.Flock(int(fifo.Fd()), syscall.LOCK_EX); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("lock %s: %w", o.fifo, err)
	}
	if _, err := fifo.Write(notice.AppendRecord(nil)); err != nil {
		return fmt.Errorf("%w; try again when the daemon is running", err)
	}
	return nil
}

func openFifo(path string) (*os.File, error) {
	fifo, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.ENXIO) || errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no daemon reads %s; start one with 4 in its feedmode, or name its infeedfifo with -f", path)
	} else if err != nil {
		return nil, err
	}
	if info, err := fifo.Stat(); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		fifo.Close()
		return nil, cmp.Or(err, fmt.Errorf("%s is not a fifo; name the daemon's infeedfifo with -f", path))
	}
	// The Go runtime cannot wait for room in a fifo on every system, so the write itself does.
	return fifo, syscall.SetNonblock(int(fifo.Fd()), false)
}

func save(path string, body io.Reader) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it only removes the draft after a failure
	if _, err := io.Copy(file, body); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
