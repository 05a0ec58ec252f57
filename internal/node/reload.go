package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

// adopt makes c the configuration in force, and logs what is new in its notes.
func (n *node) adopt(c *config) {
	old := n.config.Swap(c)
	n.loaded.Store(&report.Config{Loaded: time.Now()})
	n.log.SetLevel(c.Node.LogLevel)
	if len(c.Ignored) > 0 && (old == nil || !slices.Equal(old.Ignored, c.Ignored)) {
		n.log.Info("these settings of Nbsp have no meaning here", "names", strings.Join(c.Ignored, " "))
	}
	for _, warning := range c.Warnings {
		if old == nil || !slices.Contains(old.Warnings, warning) {
			n.log.Warn("check this setting", "note", warning)
		}
	}
}

// loadNext reads a configuration that can replace the one in force.
func (n *node) loadNext() (*config, error) {
	c, err := loadConfig(n.load)
	if err != nil {
		return nil, err
	}
	if c.Stale() {
		return nil, errors.New("a file changed while it was being read; it is applied once it has settled")
	}
	if names := conf.NeedsRestart(n.config.Load().Settings, c.Settings); len(names) > 0 {
		return nil, fmt.Errorf("changing %s needs a restart", strings.Join(names, ", "))
	}
	return c, nil
}

// reload applies the files as they now stand: all of them, or nothing.
func (n *node) reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	c, err := n.loadNext()
	if err != nil {
		n.loaded.Store(&report.Config{Loaded: n.loaded.Load().Loaded, Error: err.Error()})
		n.log.Error("the configuration was not reloaded; the old one stays in force", "cause", err)
		return err
	}
	n.server.Reconfigure(c.server)
	n.spool.Reconfigure(c.Spool, c.Files.Enabled)
	n.sinks.Reconfigure(c.sinks)
	n.monitor.Reconfigure(c.HTTP)
	if n.broadcast != nil {
		n.broadcast.Reconfigure()
	}
	n.adopt(c)
	n.updatePeers(c)
	n.log.Info("reloaded the configuration")
	return nil
}

// watchConfig reloads when a file is saved and on SIGHUP.
func (n *node) watchConfig(ctx context.Context) error {
	reload := func() { _ = n.reload() } // it logs and reports its error
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		conf.Watch(ctx, n.log.Named("config"), func() *conf.Settings { return n.config.Load().Settings }, reload)
	})
	for {
		select {
		case <-n.hangups:
			reload()
		case <-ctx.Done():
			return nil
		}
	}
}

// command answers nbspctl.
func (n *node) command(ctx context.Context, name string) ([]byte, error) {
	switch name {
	case wire.CommandStatus:
		return json.Marshal(n.monitor.Report())
	case wire.CommandReload:
		if err := n.reload(); err != nil {
			return nil, err
		}
		return json.Marshal(n.loaded.Load())
	case wire.CommandVerify:
		verification, err := n.spool.Verify(ctx)
		if err != nil {
			return nil, err
		}
		return json.Marshal(verification)
	}
	return nil, fmt.Errorf("this node has no command %q; upgrade it", name)
}
