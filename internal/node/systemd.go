package node

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// tellSystemd reports readiness, and feeds the watchdog for as long as every
// part of the node answers. Without systemd it does nothing.
func (n *node) tellSystemd(ctx context.Context) error {
	tell := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			n.log.Warn("cannot reach systemd", "cause", err)
		}
	}
	tell(daemon.SdNotifyReady)
	defer tell(daemon.SdNotifyStopping)
	patience, _ := daemon.SdWatchdogEnabled(false) // zero unless it is set and valid
	for beat := time.Tick(patience / 3); ; {
		select {
		case <-beat:
			n.report()
			tell(daemon.SdNotifyWatchdog)
		case <-ctx.Done():
			return nil
		}
	}
}
