package status

import (
	"math"
	"slices"
	"time"

	"example.com/nbspd/internal/report"
)

const (
	// A rate is taken over minRateSpan at least, lest one batch pass for a flood.
	minRateSpan = 10 * time.Second
	// No forecast reaches beyond the horizon.
	horizon = 365 * 24 * time.Hour
)

// forecast sets how long an outage the spool covers, and how long each client
// has before it loses a product. lastHour is the recent rate of intake.
func forecast(n *report.Node, lastHour report.Rate) {
	// A plain file is a second copy, which counts toward the limit.
	copies := 1.0
	if slices.ContainsFunc(n.Sinks, func(s report.Sink) bool { return s.Kind == "files" }) {
		copies = 2
	}
	// The spool's contents give the long-term rate, but understate it after
	// an outage or a rise in traffic. The higher of the two is the safe one.
	var bytesPerSec float64
	if age := n.Now.Sub(n.Spool.Oldest); !n.Spool.Oldest.IsZero() && age >= minRateSpan {
		bytesPerSec = float64(n.Spool.Used) / age.Seconds()
	}
	if n.Now.Sub(n.Started) >= minRateSpan {
		bytesPerSec = max(bytesPerSec, copies*lastHour.Bits/8)
	}

	untilLoss := func(behind report.Backlog) float64 {
		secs := math.Inf(1)
		if bytesPerSec > 0 {
			secs = (float64(n.Spool.Limit) - copies*float64(behind.Bytes)) / bytesPerSec
		}
		if n.Spool.MaxAge > 0 {
			secs = min(secs, n.Spool.MaxAge-behind.Secs)
		}
		return secs
	}
	n.Spool.CoverSecs = withinHorizon(untilLoss(report.Backlog{}))
	for i := range n.Server.Clients {
		c := &n.Server.Clients[i]
		secs := untilLoss(c.Backlog)
		// Only a native client can ask for its position once its queue has gone.
		if c.State == report.Waiting && c.Protocol != "native" {
			secs = min(secs, c.Expires.Sub(n.Now).Seconds())
		}
		c.LossSecs = withinHorizon(secs)
	}
}

func withinHorizon(secs float64) *float64 {
	if math.IsInf(secs, 1) {
		return nil
	}
	return new(math.Round(min(max(secs, 0), horizon.Seconds())))
}
