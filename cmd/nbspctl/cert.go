package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/nbspd/internal/peers"
)

// The lifetimes of certificates, in days.
const (
	authorityDays = 20 * 365
	nodeDays      = 5 * 365
	maxDays       = 100 * 365
)

func certCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cert",
		Short: "Make a certificate authority and the nodes' certificates",
		Example: "  nbspctl cert init\n" +
			"  nbspctl cert issue master,master.example.org radar-1 radar-2",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dir := cmd.PersistentFlags().String("dir", "certs", "the `folder` of the authority and its certificates")
	cmd.AddCommand(certInitCommand(dir), certIssueCommand(dir))
	return cmd
}

// lifeFlag adds --days, and returns the function that checks and converts it.
func lifeFlag(cmd *cobra.Command, usual int) func() (time.Duration, error) {
	days := cmd.Flags().Int("days", usual, "how long it is valid")
	return func() (time.Duration, error) {
		if *days < 1 || *days > maxDays {
			return 0, exitError{exitUsage, fmt.Errorf("--days must be from 1 to %d", maxDays)}
		}
		return time.Duration(*days) * 24 * time.Hour, nil
	}
}

func certInitCommand(dir *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Make the authority",
		Example: "  nbspctl cert init --dir certs",
		Args:    cobra.NoArgs,
	}
	flag := lifeFlag(cmd, authorityDays)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		life, err := flag()
		if err != nil {
			return err
		}
		authority, err := peers.CreateAuthority(*dir, life)
		if err != nil {
			return err
		}
		files := authority.Files()
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is tls_ca on every node. Keep %s off the nodes.\n", files.Cert, files.Key)
		return err
	}
	return cmd
}

func certIssueCommand(dir *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "issue NAME[,HOST]...",
		Short: "Make a certificate and a key for each node",
		Long: "Make a certificate and a key for each node. NAME is what name: rules match.\n" +
			"For a node that listens, add each host name or address by which it is dialled.",
		Example: "  nbspctl cert issue master,master.example.org,192.0.2.7 radar-1",
		Args:    cobra.MinimumNArgs(1),
	}
	flag := lifeFlag(cmd, nodeDays)
	renew := cmd.Flags().Bool("renew", false, "replace the files of a node that has some")
	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		life, err := flag()
		if err != nil {
			return err
		}
		authority, err := peers.OpenAuthority(*dir)
		if err != nil {
			return err
		}
		// All are checked first, so that a refusal leaves nothing half done.
		requests := make([]peers.Request, len(nodes))
		for i, node := range nodes {
			names := strings.Split(node, ",")
			requests[i] = peers.Request{Name: names[0], Hosts: names[1:], Renew: *renew}
			if err := authority.Check(requests[i]); err != nil {
				return err
			}
		}
		for _, request := range requests {
			files, err := authority.Issue(request, life)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: tls_cert is %s, and tls_key is %s\n", request.Name, files.Cert, files.Key); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
