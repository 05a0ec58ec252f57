package source

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"
)

const (
	// rejoinInterval is how often a silent channel renews its membership, which
	// is lost without notice if its interface is removed and comes back.
	rejoinInterval = 10 * time.Second

	// Waking for a frame costs many times what reading it does. So a channel
	// that wakes busyCount times in busyPeriod is swept at intervals instead.
	busyCount      = 100
	busyPeriod     = 250 * time.Millisecond
	minSweepPeriod = time.Millisecond
	maxSweepPeriod = 10 * time.Millisecond
	// sweepBuffer is the smallest receive buffer that makes sweeping safe: it
	// holds three of the longest periods at a gigabit.
	sweepBuffer = 4 << 20
)

// receive reads frames until ctx ends or the socket fails.
func (c *channel) receive(ctx context.Context) error {
	for {
		if err := c.listen(ctx); err != nil {
			return err
		}
		if err := c.sweep(ctx); err != nil {
			return err
		}
	}
}

// listen reads each frame as it comes, until the channel is busy.
func (c *channel) listen(ctx context.Context) error {
	conn, err := c.socket.watch()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var (
		alarm   time.Time
		wakes   meter
		readErr error
	)
	gotSome := func(uintptr) bool {
		var n int
		n, readErr = c.read()
		return n > 0 || readErr != nil
	}
	for readErr == nil {
		now := time.Now()
		if wakes.add(1, now); wakes.count >= busyCount && c.socket.buffer >= sweepBuffer {
			break
		}
		// Moving a deadline costs more than waking early now and then.
		if due := cmp.Or(c.assembler.Deadline(), now.Add(rejoinInterval)); alarm.IsZero() || due.Before(alarm) {
			alarm = due
			if err := conn.SetReadDeadline(alarm); err != nil {
				return err
			}
		}
		if err := raw.Read(gotSome); errors.Is(err, os.ErrDeadlineExceeded) {
			alarm = time.Time{}
			if !gotSome(0) && time.Since(c.state.LastFrame) >= rejoinInterval {
				readErr = c.socket.join(conn)
			}
		} else if err != nil {
			return err
		}
	}
	return readErr
}

// sweep empties the socket at intervals, until the channel is quiet.
func (c *channel) sweep(ctx context.Context) error {
	var frames meter
	period, swept := minSweepPeriod, c.state.Bytes
	for ctx.Err() == nil {
		n, err := c.read()
		now := time.Now()
		if count, ended := frames.add(n, now); err != nil || ended && count < busyCount {
			return err
		}
		if n == framesPerRead {
			continue
		}
		// Most of the buffer is kept free for a stall.
		if c.state.Bytes-swept > uint64(c.socket.buffer/8) {
			period = max(period/2, minSweepPeriod)
		} else {
			period = min(period+minSweepPeriod, maxSweepPeriod)
		}
		swept = c.state.Bytes
		// By the clock, so that all channels share one wake-up.
		time.Sleep(now.Truncate(period).Add(period).Sub(now))
	}
	return ctx.Err()
}

// A meter counts events in one busyPeriod after another.
type meter struct {
	since time.Time
	count int
}

// add counts n events. If a period has ended, it returns that period's count.
func (m *meter) add(n int, now time.Time) (count int, ended bool) {
	if m.since.IsZero() {
		m.since = now
	}
	if now.Sub(m.since) >= busyPeriod {
		count, ended, *m = m.count, true, meter{since: now}
	}
	m.count += n
	return count, ended
}

// read assembles some of the frames that are waiting, and returns how many.
func (c *channel) read() (int, error) {
	now := time.Now()
	n, err := c.socket.read()
	if n > 0 {
		c.assemble(n, now)
	}
	// Until the socket is empty, the frames that seem overdue may be in it.
	if n < framesPerRead {
		c.assembler.Tick(now)
	}
	c.publish()
	return n, err
}

func (c *channel) assemble(frames int, now time.Time) {
	// The kernel counts a drop before it queues any later frame, so the gap is
	// excused before the assembler can see it.
	if n := c.socket.newDrops(); n > 0 {
		c.state.KernelDrops += n
		c.assembler.Excuse(n)
		c.log.Warn("the kernel dropped frames; raise udprcvsize, or give the node more CPU", "count", n)
	}
	c.assembler.SetMaxSize(int(c.maxSize.Load()))
	for i := range frames {
		frame := c.socket.frame(i)
		c.state.Frames++
		c.state.Bytes += uint64(len(frame))
		if err := c.assembler.Add(frame, now); err != nil {
			c.state.BadFrames++
			c.log.Warn("ignored a bad frame", "from", c.socket.sender(i), "bytes", len(frame), "cause", err)
		}
	}
	c.state.LastFrame = now
}
