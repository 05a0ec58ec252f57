// Package peers decides whom a node dials, and when: it keeps a session with
// each peer going, backs off from those that fail, finds peers on the network
// and holds the certificates by which they know each other.
package peers

import (
	"math"
	"time"
)

// A Policy says how long to leave a failing peer alone.
type Policy struct {
	Delay      time.Duration // the first wait
	Multiplier float64       // how much each wait is longer than the last
	Count      int           // how many times the wait grows, and how often a discovered peer is retried

	Threshold     int           // failures in a row that blacklist a peer; 0 for never
	ProbeInterval time.Duration // how long a blacklisted peer is skipped
}

// longestWait keeps an extravagant Multiplier or Count from overflowing.
const longestWait = 365 * 24 * time.Hour

// Backoff returns the wait after n failures in a row, for n of 1 or more.
func (p Policy) Backoff(n int) time.Duration {
	growth := math.Pow(p.Multiplier, float64(max(0, min(n-1, p.Count))))
	if p.Delay <= 0 {
		return 0
	}
	return time.Duration(min(float64(p.Delay)*growth, float64(longestWait)))
}

// SessionHold returns how long to wait for a peer that dialled us to do so
// again: twice its longest back-off.
func (p Policy) SessionHold() time.Duration { return 2 * p.Backoff(math.MaxInt) }

// A verdict is what becomes of a peer after an attempt.
type verdict int

const (
	retry verdict = iota
	blacklist
	giveUp // until it is discovered anew
)

// A record is a peer's recent past.
type record struct {
	discovered bool
	failures   int // in a row
	// retries counts the attempts since the last one that worked or that an announcement prompted.
	retries int
}

// judge returns what to do next with a peer, and after how long.
func (p Policy) judge(r record) (verdict, time.Duration) {
	switch {
	case p.Threshold > 0 && r.failures >= p.Threshold:
		return blacklist, p.ProbeInterval
	case r.discovered && r.retries >= p.Count:
		return giveUp, 0
	case r.discovered && r.retries > 0:
		return retry, p.Backoff(r.retries)
	case r.discovered || r.failures == 0:
		return retry, 0
	default:
		return retry, p.Backoff(r.failures)
	}
}
