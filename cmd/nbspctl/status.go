package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

func statusCommand() *cobra.Command {
	var node target
	var asJSON, check bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show whether data flows",
		Long:    "Show the node's health, and the state of its spool, channels, masters, clients and actions.",
		Example: "  nbspctl status -d /var/lib/nbspd\n  nbspctl status --json\n  nbspctl status --check >/dev/null || echo 'the feed is down'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := ask[report.Node](cmd, &node, wire.CommandStatus)
			if err != nil {
				return err
			}
			if out := cmd.OutOrStdout(); asJSON {
				encoder := json.NewEncoder(out)
				encoder.SetIndent("", "  ")
				err = encoder.Encode(status)
			} else {
				err = printStatus(out, status, wantsColour(out))
			}
			if err == nil && check && status.Health.Level == report.Critical {
				worst := status.Health.Problems[0]
				return errors.New(worst.What + ". " + worst.Remedy)
			}
			return err
		},
	}
	node.addFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the facts as JSON")
	cmd.Flags().BoolVar(&check, "check", false, "exit with 1 if a problem is critical, which is when /healthz fails")
	return cmd
}

func wantsColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
