// Command nbspslave is the slave: it stores the products of one or more masters.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"example.com/nbspd/cmd/internal/daemon"
	"example.com/nbspd/conf"
)

func main() { os.Exit(daemon.Main(command())) }

func command() *cobra.Command {
	return daemon.Command(conf.Nbspslave, &cobra.Command{
		Use:   "nbspslave [-c PATH] [--set NAME=VALUE]... [-C] [-F] [MASTER]...",
		Short: "Store the products of one or more masters",
		Long: "nbspslave keeps one copy of each product of its masters, reconnects for ever, and\n" +
			"resumes where it stopped. With its server on, it is a relay.\n\n" +
			"A MASTER is host[:port], nbs://, nbss:// (TLS), nats://, auto[:pattern], srv:NAME,\n" +
			"or for Nbsp's protocols 1,host[,port] and 2,host[,port].\n\n" +
			"SIGHUP reloads the configuration. SIGTERM stops the daemon within five seconds.",
		Example: "  nbspslave dish1.example dish2.example\n" +
			"  nbspslave --set 'slave_match=wmoid=^sdus' nbss://master.example",
		Args: cobra.ArbitraryArgs,
	})
}
