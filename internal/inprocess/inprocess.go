// Package inprocess runs a whole node inside a test's own process, where the
// race detector and a check for leaked goroutines can see it.
package inprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/node"
	"example.com/nbspd/internal/report"
)

// A Node is a master on a loopback port, with a temporary statedir.
type Node struct {
	Address, StateDir string

	stop    context.CancelFunc
	stopped chan struct{}
	err     error
}

// Master starts a node that stops when the test ends. Each setting is NAME=VALUE.
func Master(t testing.TB, settings ...string) *Node {
	t.Helper()
	n, err := Start(hclog.New(&hclog.LoggerOptions{Output: t.Output()}), settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Stop(); err != nil {
			t.Error(err)
		}
	})
	return n
}

// Start is Master for where there is no test. Stop must follow.
func Start(log hclog.Logger, settings ...string) (*Node, error) {
	dir, err := os.MkdirTemp("", "node")
	if err != nil {
		return nil, err
	}
	settings = append([]string{
		"statedir=" + dir, "feedmode=0", "feature(nbs1server)=1", "servername=127.0.0.1", "serverport=0",
		"feature(httpdserver)=0", "spool_files=0", "spool_min_free=16MB",
	}, settings...)
	ctx, stop := context.WithCancel(context.Background())
	n := &Node{StateDir: dir, stop: stop, stopped: make(chan struct{})}
	go func() {
		defer close(n.stopped)
		defer stop()
		n.err = node.Run(ctx, conf.Nbspd, func() (*conf.Settings, error) { return conf.Load(conf.Nbspd, "", settings) }, log)
	}()
	var status report.Node
	need.Within(need.Patience, func() bool {
		status, err = n.Status()
		return err == nil || ctx.Err() != nil
	})
	if err != nil {
		return nil, fmt.Errorf("the node did not start: %w", errors.Join(n.Stop(), err))
	}
	n.Address = status.Server.Address
	return n, nil
}

// Local returns a client of the node's control socket.
func (n *Node) Local() *client.Client { return client.Local(n.StateDir) }

// Status asks the node for its state.
func (n *Node) Status() (status report.Node, err error) {
	reply, err := n.Local().Command(context.Background(), wire.CommandStatus)
	if err == nil {
		err = json.Unmarshal(reply, &status)
	}
	return status, err
}

// Stop ends the node and removes its statedir. It may be called again.
func (n *Node) Stop() error {
	n.stop()
	<-n.stopped
	return errors.Join(n.err, os.RemoveAll(n.StateDir))
}
