package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/node"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/netfilter"
)

func explainCommand() *cobra.Command {
	var path string
	var sets []string
	cmd := &cobra.Command{
		Use:   "explain [CLIENT] FILE",
		Short: "Show which rule decides on a file, and which actions it would trigger",
		Long: "Judge a file as if it had arrived. This needs no daemon, and runs no action.\n" +
			"CLIENT is an address, a host name, or name:NAME for a certificate; join several with commas.",
		Example: "  nbspctl explain -c /etc/nbspd 10.1.2.3 afd.txt\n  nbspctl explain -c /etc/nbspd afd.txt",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			judge, err := node.Check(func() (*conf.Settings, error) { return conf.Load(conf.Nbspd, path, sets) })
			if err != nil {
				return err
			}
			p, err := readProduct(args[len(args)-1], judge.Spool.MaxProductSize)
			if err != nil {
				return err
			}
			lines := []string{fmt.Sprintf("product: %s, %d bytes", p.Key, p.Size)}
			if len(args) == 2 {
				lines = append(lines, describeVerdict(judge.Explain(cmd.Context(), parseClient(cmd, args[0]), &p))...)
			}
			for _, t := range judge.Triggers(p) {
				lines = append(lines, fmt.Sprintf("action %s: %s %s", t.Name, t.Kind, t.Target))
			}
			if len(lines) == 1 {
				lines = append(lines, "no action matches")
			}
			for i := range lines {
				lines[i] = report.Printable(lines[i])
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n"))
			return err
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", "", "the daemon's settings `file`, or its folder of them")
	cmd.Flags().StringArrayVar(&sets, "set", nil, "set `NAME=VALUE`, whatever the files say")
	return cmd
}

func readProduct(path string, limit int64) (feed.Product, error) {
	f, err := os.Open(path)
	if err != nil {
		return feed.Product{}, err
	}
	defer func() { _ = f.Close() }()
	body, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(body)) > limit {
		err = fmt.Errorf("%s is larger than max_product_size, so it would be refused", path)
	}
	return feed.New(body, filepath.Base(path)), err
}

// parseClient reads a CLIENT, and looks up the address of one that is given by host name.
func parseClient(cmd *cobra.Command, text string) (c netfilter.Client) {
	for part := range strings.SplitSeq(text, ",") {
		if name, ok := strings.CutPrefix(part, "name:"); ok {
			c.Name = name
		} else if addr, err := netip.ParseAddr(part); err == nil {
			c.Addr = addr.Unmap()
		} else {
			c.Hosts = append(c.Hosts, strings.ToLower(strings.TrimSuffix(part, ".")))
		}
	}
	if !c.Addr.IsValid() && len(c.Hosts) > 0 {
		// A name that does not resolve can still be tried against the rules.
		if addrs, _ := net.DefaultResolver.LookupNetIP(cmd.Context(), "ip", c.Hosts[0]); len(addrs) > 0 {
			c.Addr = addrs[0].Unmap()
		}
	}
	return c
}

func describeVerdict(e netfilter.Explanation) (lines []string) {
	for _, step := range e.Steps {
		lines = append(lines, fmt.Sprintf("  %s:%d: %s", step.File, step.Line, step.Text), "    "+step.Outcome)
	}
	if e.Allowed {
		return append(lines, "allowed: "+e.Reason)
	}
	return append(lines, "denied: "+e.Reason)
}
