// Command nbspctl inserts and reads products, and controls a running node.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/version"
)

// The exit statuses, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitNoValue     = 4
)

// An exitError is an error with an exit status of its own.
type exitError struct {
	status int
	error
}

func (e exitError) Unwrap() error { return e.error }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// A second signal ends a command that is stuck reading its input.
	context.AfterFunc(ctx, stop)

	root, started := command(), false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Cobra checks these only after this hook.
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintln(os.Stderr, "nbspctl:", report.Printable(line))
		}
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	if !started {
		fmt.Fprintf(os.Stderr, "See %s --help.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func command() *cobra.Command {
	root := &cobra.Command{
		Use:   "nbspctl",
		Short: "Insert and read products, and control a running node",
		Long: "nbspctl talks to a running nbspd or nbspslave: on this host through the control socket\n" +
			"in its statedir (-d), or over the network (-m).\n\n" +
			"The exit status is 0 for success, 1 for a failure, 2 for a wrong command line,\n" +
			"3 if the node cannot be reached, and 4 if a key has no value.",
		Example: "  nbspctl status -d /var/lib/nbspd\n" +
			"  nbspctl tail -m master.example --match 'awips=^TOR'",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		insertCommand(),
		tailCommand(),
		getCommand(),
		removeCommand(),
		statusCommand(),
		reloadCommand(),
		verifyCommand(),
		explainCommand(),
		broadcastCommand(),
		importCommand(),
		certCommand(),
	)
	return root
}
