package conf

import (
	"math"
	"time"
)

// longestWait keeps an extravagant Multiplier or Count from overflowing.
const longestWait = 365 * 24 * time.Hour

// Backoff returns the wait after n failures in a row, for n of 1 or more.
func (r Retry) Backoff(n int) time.Duration {
	if r.Delay <= 0 {
		return 0
	}
	growth := math.Pow(r.Multiplier, float64(max(0, min(n-1, r.Count))))
	return time.Duration(min(float64(r.Delay)*growth, float64(longestWait)))
}

// SessionHold returns how long to wait for a peer that dialled this node to
// do so again: twice the longest back-off.
func (r Retry) SessionHold() time.Duration { return 2 * r.Backoff(math.MaxInt) }
