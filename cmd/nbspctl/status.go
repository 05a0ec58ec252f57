package main

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

func statusCommand() *cobra.Command {
	var node target
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show whether data flows",
		Long:    "Show the node's health, and the state of its spool, channels, masters, clients and actions.",
		Example: "  nbspctl status -d /var/lib/nbspd\n  nbspctl status --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := ask[report.Node](cmd, &node, wire.CommandStatus)
			if err != nil {
				return err
			}
			if !asJSON {
				return printStatus(cmd.OutOrStdout(), status, term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "")
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(status)
		},
	}
	node.addFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the facts as JSON")
	return cmd
}
