package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/peers"
)

// stateDirs are where a node is looked for without -d: the daemons' defaults, then the packages'.
var stateDirs = []string{"nbspd-data", "nbspslave-data", "/var/lib/nbspd", "/var/lib/nbspslave"}

// A target is the node that a command talks to.
type target struct {
	stateDir, master string
	tls              conf.TLS
}

func (t *target) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&t.stateDir, "statedir", "d", "", "the `folder` of a node on this host (default: the first of the usual ones that is in use)")
	flags.StringVarP(&t.master, "master", "m", "", "a node on the network: `host[:port]`, or nbss://host[:port] for TLS")
	flags.StringVar(&t.tls.CA, "tls-ca", "", "with nbss://, the `file` of the authority that signed the node's certificate")
	flags.StringVar(&t.tls.Cert, "tls-cert", "", "with nbss://, the `file` of a certificate to show")
	flags.StringVar(&t.tls.Key, "tls-key", "", "the `file` of that certificate's key")
	cmd.MarkFlagsMutuallyExclusive("statedir", "master")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	_ = cmd.MarkFlagDirname("statedir") // the flag exists
}

// use calls work with a client of the node, and explains a failure to reach it.
func (t *target) use(work func(*client.Client) error) error {
	c, err := t.client()
	if err != nil {
		return err
	}
	c.Name = "nbspctl"
	err = work(c)
	failure, ok := errors.AsType[*net.OpError](err)
	switch {
	case t.master == "" && errors.Is(err, os.ErrPermission) && ok:
		err = fmt.Errorf("no permission to use the node in %s; run as its user, or join its group", c)
	case !ok || failure.Op != "dial":
		return err
	case t.master == "":
		err = fmt.Errorf("no node is running in %s; start it, or name its statedir with -d", c)
	default:
		err = fmt.Errorf("%w; check that the node is running with feature(nbs1server) on", err)
	}
	return exitError{exitUnreachable, err}
}

func (t *target) client() (*client.Client, error) {
	if t.master == "" {
		return client.Local(t.findStateDir()), nil
	}
	c := client.New(t.master)
	if c.TLS == nil {
		if t.tls != (conf.TLS{}) {
			return nil, exitError{exitUsage, fmt.Errorf("the --tls flags need TLS; write -m nbss://%s", c)}
		}
		return c, nil
	}
	credentials, err := peers.LoadCredentials(t.tls)
	c.TLS = credentials.Client
	return c, err
}

func (t *target) findStateDir() string {
	if t.stateDir != "" {
		return t.stateDir
	}
	for _, dir := range stateDirs {
		if _, err := os.Stat(filepath.Join(dir, wire.ControlSocket)); !errors.Is(err, os.ErrNotExist) {
			return dir
		}
	}
	return stateDirs[0]
}
