package status

import (
	"slices"
	"sort"
	"time"

	"example.com/nbspd/internal/report"
)

const (
	samplePeriod = 5 * time.Second
	historySpan  = time.Hour
	// recentSpan is how long a loss goes on counting against the node's health.
	recentSpan = 10 * time.Minute
)

// A sample holds the counters whose change over time is of interest.
type sample struct {
	time      time.Time
	products  uint64
	bytes     uint64
	delaySecs float64
	lagSecs   *float64 // of the slowest connected client
	losses    []report.Loss
}

func sampleOf(n *report.Node) sample {
	var framesLost, kernelDrops, upstream uint64
	for _, c := range n.Channels {
		framesLost += c.FramesLost
		kernelDrops += c.KernelDrops
	}
	for _, m := range n.Masters {
		upstream += m.Lost
	}
	return sample{
		time:      n.Now,
		products:  n.Spool.Stored,
		bytes:     n.Spool.StoredBytes,
		delaySecs: n.Spool.DelaySecs,
		lagSecs:   worstLag(n.Server.Clients),
		losses: []report.Loss{
			{Cause: report.FrameLoss, Count: framesLost},
			{Cause: report.KernelDrop, Count: kernelDrops},
			{Cause: report.UpstreamGap, Count: upstream},
			{Cause: report.Duplicate, Count: n.Spool.Duplicates},
			{Cause: report.Filtered, Count: n.Filtered + n.Server.Filtered},
			{Cause: report.Refused, Count: refused(n)},
			{Cause: report.Evicted, Count: n.Spool.Evicted},
			{Cause: report.Damaged, Count: n.Spool.Damaged},
		},
	}
}

func worstLag(clients []report.Client) (secs *float64) {
	for _, c := range clients {
		if c.State == report.Connected && (secs == nil || c.Backlog.Secs > *secs) {
			secs = new(c.Backlog.Secs)
		}
	}
	return secs
}

// refused counts the products that were offered and not taken, whether by the
// spool or by a source on its behalf.
func refused(n *report.Node) uint64 {
	total := n.Spool.Refused + n.Inbox.SetAside
	for _, c := range n.Channels {
		total += c.Dropped
	}
	return total
}

func (s sample) rateSince(then sample) report.Rate {
	// A node that is a moment old has no rate to extrapolate.
	secs := max(s.time.Sub(then.time).Seconds(), 1)
	products := float64(s.products - then.products)
	rate := report.Rate{Products: products / secs, Bits: 8 * float64(s.bytes-then.bytes) / secs, ClientLagSecs: s.lagSecs}
	if products > 0 {
		rate.DelaySecs = new(max(s.delaySecs-then.delaySecs, 0) / products)
	}
	return rate
}

func (s sample) lossesSince(then sample) []report.Loss {
	losses := slices.Clone(s.losses)
	for i, old := range then.losses {
		// A count falls when a reload removes the master that it belonged to.
		losses[i].Recent = losses[i].Count - min(old.Count, losses[i].Count)
	}
	return losses
}

// A history is the last hour's samples, oldest first. It is never empty, and
// adding to it leaves earlier copies valid.
type history []sample

func newHistory(start time.Time) history { return history{sampleOf(&report.Node{Now: start})} }

func (h history) add(s sample) history {
	h = append(h, s)
	return h[max(len(h)-int(historySpan/samplePeriod)-1, 0):]
}

// at returns the last sample taken by t, or the oldest if none was.
func (h history) at(t time.Time) sample {
	after := sort.Search(len(h), func(i int) bool { return h[i].time.After(t) })
	return h[max(after-1, 0)]
}

// A point is the rate in the sample period that ends at Time.
type point struct {
	Time time.Time `json:"time"`
	report.Rate
}

func (h history) points() []point {
	points := make([]point, len(h)-1)
	for i, s := range h[1:] {
		points[i] = point{s.time.Truncate(time.Millisecond), s.rateSince(h[i])}
	}
	return points
}
