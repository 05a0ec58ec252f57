package source

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

// channelRetry is the pause before a channel that failed is tried again.
const channelRetry = 2 * time.Second

// A channel receives one address. Only its own goroutine touches the socket
// and the assembler.
type channel struct {
	log         hclog.Logger
	index       int
	address     netip.AddrPort
	settings    conf.Broadcast
	queue       *heardQueue
	maxSize     *atomic.Int64
	smallBuffer func(wanted, got int)

	socket    *frameSocket // nil while it cannot be opened
	assembler *sbn.Assembler

	// The goroutine that stores products adds to these too.
	recovered, dropped atomic.Uint64

	state report.Channel // the goroutine's working copy of published

	mu        sync.Mutex
	published report.Channel
}

func (c *channel) run(ctx context.Context) {
	defer c.publish()
	defer c.assembler.Flush()
	for {
		if c.socket != nil {
			err := c.receive(ctx)
			c.socket.close()
			c.socket = nil
			if ctx.Err() == nil {
				c.setError(err)
			}
		}
		if !wait.For(ctx, channelRetry) {
			return
		}
		c.connect()
	}
}

func (c *channel) connect() {
	wanted := cmp.Or(c.settings.ReceiveBuffer, defaultReceiveBuffer)
	socket, err := openFrameSocket(c.address, c.settings, wanted)
	if err == nil {
		c.socket, c.state.Address = socket, socket.local
		if socket.buffer < wanted {
			c.smallBuffer(wanted, socket.buffer)
		}
	}
	c.setError(err)
}

// setError logs and publishes a change between working and not.
func (c *channel) setError(err error) {
	switch {
	case err == nil && c.state.Error != "":
		c.state.Error = ""
		c.log.Info("a broadcast channel is open again")
	case err != nil && err.Error() != c.state.Error:
		c.state.Error = err.Error()
		c.log.Error("cannot receive a broadcast channel; will keep trying", "error", err)
	}
	c.publish()
}

// Product implements sbn.Handler.
func (c *channel) Product(p sbn.Product) {
	c.state.Products++
	if !c.queue.put(heard{p, c}) {
		c.dropped.Add(1)
		c.log.Error("a broadcast product was lost, because the spool is not keeping up; check its disk", "product", p.Name)
	}
}

// Lost implements sbn.Handler.
func (c *channel) Lost(loss sbn.Loss) {
	if loss.Cause == sbn.TooLarge { // no fault of the signal's
		c.dropped.Add(1)
	} else {
		c.state.Incomplete++
	}
	c.log.Warn("gave up on a broadcast product", "number", loss.Number, "product", loss.Name, "cause", loss.Cause)
}

func (c *channel) publish() {
	if lost := c.assembler.FramesLost(); lost != c.state.FramesLost {
		c.log.Warn("frames never arrived; check the signal and the link from the receiver", "count", lost-c.state.FramesLost)
		c.state.FramesLost = lost
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.published = c.state
}

func (c *channel) report() report.Channel {
	c.mu.Lock()
	r := c.published
	c.mu.Unlock()
	r.Index, r.Address = c.index, cmp.Or(r.Address, c.address.String())
	r.Recovered, r.Dropped = c.recovered.Load(), c.dropped.Load()
	return r
}
