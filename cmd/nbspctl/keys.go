package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

// noValue explains a key that has no value, and returns other errors as they are.
func noValue(key string, err error) error {
	if !errors.Is(err, client.ErrNoValue) {
		return err
	}
	return exitError{exitNoValue, fmt.Errorf("%q has no current value; nbspctl tail --from latest lists the keys that do", key)}
}

// valueToChange returns the value that a removal or a partial update is for.
// Without one the sample would do nothing here, so it is only sent by force.
func valueToChange(ctx context.Context, c *client.Client, key string, force bool) (feed.Product, error) {
	value, err := c.Lookup(ctx, key)
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeDenied {
		return value, nil // a publisher need not be allowed to read
	}
	if force && errors.Is(err, client.ErrNoValue) {
		return value, nil
	}
	return value, noValue(key, err)
}

func getCommand() *cobra.Command {
	var node target
	cmd := &cobra.Command{
		Use:     "get KEY",
		Short:   "Write the current value of a key to standard output",
		Long:    "Write the latest product under KEY to standard output, with any appended changes applied.",
		Example: "  nbspctl get kbox_fxus61-afdbox\n  nbspctl get -m master.example klsx_sdus53-n0blsx > radar.bin",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return node.use(func(c *client.Client) error {
				value, err := c.Get(cmd.Context(), args[0])
				if err != nil {
					return noValue(args[0], err)
				}
				_, err = cmd.OutOrStdout().Write(value)
				return err
			})
		},
	}
	node.addFlags(cmd)
	return cmd
}

func removeCommand() *cobra.Command {
	var node target
	var force bool
	cmd := &cobra.Command{
		Use:   "remove KEY",
		Short: "Withdraw a key",
		Long: "Withdraw KEY, here and on every node downstream, so that it has no current value.\n" +
			"Products that have been delivered or filed stay where they are.",
		Example: "  nbspctl remove site/notice",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return node.use(func(c *client.Client) error {
				value, err := valueToChange(cmd.Context(), c, args[0], force)
				if err != nil {
					return err
				}
				result, err := c.Store(cmd.Context(), client.Following(value, client.Removal(args[0])))
				if err != nil {
					return err
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: removed as %d\n", report.Printable(args[0]), result.Seq)
				return err
			})
		},
	}
	node.addFlags(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "send the removal even if the key has no value on this node")
	return cmd
}
