// Package daemon is the command line that nbspd and nbspslave share.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/logging"
	"example.com/nbspd/internal/node"
	"example.com/nbspd/internal/version"
)

// Command completes cmd, which has a program's help, with the flags and the work.
func Command(program conf.Program, cmd *cobra.Command) *cobra.Command {
	var (
		path  string
		sets  []string
		check bool
	)
	flags := cmd.Flags()
	flags.StringVarP(&path, "config", "c", "", "a settings `file`, or a folder of them")
	flags.StringArrayVar(&sets, "set", nil, "set `NAME=VALUE`, whatever the files say")
	flags.BoolVarP(&check, "check", "C", false, "check the configuration, print each setting and where it came from, and exit")
	flags.BoolP("foreground", "F", false, "accepted for Nbsp's service files; the daemon always stays in the foreground")

	cmd.Version, cmd.SilenceErrors, cmd.SilenceUsage, cmd.DisableFlagsInUseLine = version.String(), true, true, true
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; see %s --help", err, program) })
	cmd.RunE = func(cmd *cobra.Command, masters []string) error {
		load := func() (*conf.Settings, error) { return conf.Load(program, path, sets, masters...) }
		if check {
			settings, err := node.Check(load)
			if err != nil {
				return err
			}
			return settings.Print(cmd.OutOrStdout())
		}
		log := logging.New(string(program), cmd.ErrOrStderr())
		defer log.Flush()
		return node.Run(cmd.Context(), program, load, log)
	}
	return cmd
}

// Main runs a daemon's command until a signal stops it, and returns the exit status.
func Main(cmd *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	defer stop()
	// A log reader that has gone must not take the feed with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	askForShortSlices()
	if err := cmd.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", cmd.Name(), err)
		return 1
	}
	return 0
}
