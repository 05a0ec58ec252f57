// Package wait has the small steps by which goroutines pause and wake each other.
package wait

import (
	"context"
	"time"
)

// For reports whether d passed before ctx ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// WithGrace returns a context that outlasts ctx by grace, in which to finish what was begun.
func WithGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		For(late, grace)
		cancel()
	})
	return late, func() {
		stop()
		cancel()
	}
}

// A Signal wakes the one goroutine that receives from it.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks. Raising a Signal twice is the same as once.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// IsClosed reports whether c, on which nothing is sent, has been closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
