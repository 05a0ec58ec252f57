package source

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/ipv4"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/report"
)

const (
	framesPerRead = 32
	// channelRetry is the pause before a channel that failed is tried again.
	channelRetry = 2 * time.Second
	// rejoinInterval is how often a silent channel renews its membership, which
	// is lost without notice if its interface is removed and comes back.
	rejoinInterval = 10 * time.Second
	// overslept is how late a wake-up shows that the process was not running.
	overslept = 100 * time.Millisecond
)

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
			c.socket.Close()
			c.socket = nil
			if ctx.Err() == nil {
				c.setError(err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(channelRetry):
			c.connect()
		}
	}
}

func (c *channel) connect() {
	socket, err := openFrameSocket(c.address, c.settings)
	if err == nil {
		c.socket, c.state.Address = socket, socket.LocalAddr().String()
		wanted := cmp.Or(c.settings.ReceiveBuffer, defaultReceiveBuffer)
		if got := socket.growBuffer(wanted); got < wanted {
			c.smallBuffer(wanted, got)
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

// receive reads frames until ctx ends or the socket fails.
func (c *channel) receive(ctx context.Context) error {
	socket := c.socket
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	messages := make([]ipv4.Message, framesPerRead)
	for i := range messages {
		// The spare byte makes a datagram that was cut to fit too long for a frame.
		messages[i].Buffers = [][]byte{make([]byte, sbn.MaxFrameSize+1)}
	}
	var alarm time.Time
	for now := time.Now(); ; {
		// Moving a deadline costs more than waking early now and then.
		due := cmp.Or(c.assembler.Deadline(), now.Add(rejoinInterval))
		if alarm.IsZero() || due.Before(alarm) {
			if alarm = due; alarm.Before(now) {
				alarm = now.Add(time.Millisecond)
			}
			if err := socket.SetReadDeadline(alarm); err != nil {
				return err
			}
		}
		n, err := socket.batches.ReadBatch(messages, 0)
		now = time.Now()
		switch {
		case err == nil:
			c.assemble(messages[:n], now)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case now.Sub(alarm) > overslept: // the frames that seem overdue may be in the socket
			alarm = time.Time{}
		default:
			alarm = time.Time{}
			c.assembler.Tick(now)
			if now.Sub(c.state.LastFrame) >= rejoinInterval {
				if err := socket.join(); err != nil {
					return err
				}
			}
		}
		c.publish()
	}
}

func (c *channel) assemble(messages []ipv4.Message, now time.Time) {
	// The kernel counts a drop before it queues any later frame, so the gap is
	// excused before the assembler can see it.
	if n := c.socket.newDrops(); n > 0 {
		c.state.KernelDrops += n
		c.assembler.Excuse(n)
		c.log.Warn("the kernel dropped frames; raise udprcvsize, or give the node more CPU", "count", n)
	}
	c.assembler.SetMaxSize(int(c.maxSize.Load()))
	for i := range messages {
		m := &messages[i]
		c.state.Frames++
		c.state.Bytes += uint64(m.N)
		if err := c.assembler.Add(m.Buffers[0][:m.N], now); err != nil {
			c.state.BadFrames++
			c.log.Warn("ignored a bad frame", "from", m.Addr, "bytes", m.N, "cause", err)
		}
	}
	c.state.LastFrame = now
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
