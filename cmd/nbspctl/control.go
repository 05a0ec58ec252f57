package main

import (
	"encoding/json"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

// ask runs a command on the node and returns its answer.
func ask[T any](cmd *cobra.Command, node *target, name string) (answer T, err error) {
	err = node.use(func(c *client.Client) error {
		reply, err := c.Command(cmd.Context(), name)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply, &answer)
	})
	return answer, err
}

func reloadCommand() *cobra.Command {
	var node target
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Apply the configuration files now",
		Long: "Have the node read its configuration files again. It applies all of them, or keeps\n" +
			"the old settings and says why.",
		Example: "  nbspctl reload -d /var/lib/nbspd",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := ask[report.Config](cmd, &node, wire.CommandReload); err != nil {
				return fmt.Errorf("not reloaded: %w", err)
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "reloaded")
			return err
		},
	}
	node.addFlags(cmd)
	return cmd
}

func verifyCommand() *cobra.Command {
	var node target
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Check the checksums of the whole spool",
		Long:    "Have the node read every product in its spool and check it. The node goes on serving meanwhile.",
		Example: "  nbspctl verify -d /var/lib/nbspd",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			v, err := ask[report.Verification](cmd, &node, wire.CommandVerify)
			if err != nil {
				return err
			}
			var damaged uint64
			for _, gap := range v.Damaged {
				damaged += gap.Count()
				fmt.Fprintf(cmd.OutOrStdout(), "damaged: products %d to %d\n", gap.First, gap.Last)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%d products intact (%s), %d damaged\n", v.Products, humanize.Bytes(v.Bytes), damaged)
			if damaged > 0 {
				return fmt.Errorf("%d damaged; clients are told of the gap and get the rest; check the disk", damaged)
			}
			return nil
		},
	}
	node.addFlags(cmd)
	return cmd
}
