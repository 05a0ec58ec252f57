// Package peers decides whom a node dials, and when: it keeps a session with
// each peer going, backs off from those that fail, finds peers on the network
// and holds the certificates by which they know each other.
package peers

import (
	"time"

	"example.com/nbspd/conf"
)

// A Policy says how long to leave a failing peer alone.
type Policy = conf.Retry

// A verdict is what becomes of a peer after an attempt.
type verdict int

const (
	retry verdict = iota
	blacklist
	giveUp // until it is discovered anew
)

// A record is a peer's recent past.
type record struct {
	discovered  bool
	established bool // the last attempt got that far
	failures    int  // in a row
	// retries counts the attempts since the last one that worked or that an announcement prompted.
	retries int
}

// judge returns what to do next with a peer, and after how long.
func judge(p Policy, r record) (verdict, time.Duration) {
	switch {
	case p.FailureThreshold > 0 && r.failures >= p.FailureThreshold:
		return blacklist, p.BlacklistInterval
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
