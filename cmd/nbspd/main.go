// Command nbspd is the master: it receives NOAAPort products and serves them.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"example.com/nbspd/cmd/internal/daemon"
	"example.com/nbspd/conf"
)

func main() { os.Exit(daemon.Main(command())) }

func command() *cobra.Command {
	return daemon.Command(conf.Nbspd, &cobra.Command{
		Use:   "nbspd [-c PATH] [--set NAME=VALUE]... [-C] [-F]",
		Short: "Receive NOAAPort products and serve them to slaves",
		Long: "nbspd stores the products of the NOAAPort broadcast, of its inbox and of nbspctl insert\n" +
			"in a spool, and serves them to slaves, resuming each where it stopped.\n\n" +
			"SIGHUP reloads the configuration. SIGTERM stops the daemon within five seconds.",
		Example: "  nbspd -c /etc/nbspd\n" +
			"  nbspd --set 'feature(nbs1server)=1' --set feedmode=0 --set servername=127.0.0.1",
		Args: cobra.NoArgs,
	})
}
