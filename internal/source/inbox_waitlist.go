package source

import (
	"container/heap"
	"context"
	"sync"
	"time"

	"example.com/nbspd/internal/wait"
)

// A waiter is a file that has been noticed and not yet dealt with.
type waiter struct {
	path string // within the inbox

	// Guarded by the waitlist.
	due   time.Time
	index int  // in the heap, or -1 while the file is being worked on
	again bool // noticed again meanwhile, so the path may hold a new file
	moved bool // it came by a rename, which says that it is complete

	// These belong to whoever has taken the waiter from the list.
	complete bool // moved, when it was taken
	size     int64
	modified time.Time
	steady   time.Time // since when size and modified have been as they are
}

// A waitlist holds each noticed path once, and hands paths out when they are due.
type waitlist struct {
	wake wait.Signal

	mu    sync.Mutex
	paths map[string]*waiter
	queue waiterHeap
}

func newWaitlist() *waitlist {
	return &waitlist{wake: wait.NewSignal(), paths: map[string]*waiter{}}
}

// notice lists a path. One that is listed already keeps its turn, unless it
// has been moved into place.
func (l *waitlist) notice(path string, due time.Time, moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.paths[path]
	switch {
	case w == nil:
		w = &waiter{path: path}
		l.paths[path] = w
		l.schedule(w, due)
	case w.index < 0:
		w.again = true
	case moved && w.due.After(due):
		heap.Remove(&l.queue, w.index)
		l.schedule(w, due)
	}
	w.moved = w.moved || moved
}

func (l *waitlist) schedule(w *waiter, due time.Time) {
	w.due, w.again = due, false
	heap.Push(&l.queue, w)
	if w.index == 0 {
		l.wake.Raise()
	}
}

// next takes the waiter that has been due longest, or returns nil. The taker
// must hand it to postpone or finish.
func (l *waitlist) next(now time.Time) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 || l.queue[0].due.After(now) {
		return nil
	}
	w := heap.Pop(&l.queue).(*waiter)
	w.complete, w.moved = w.moved, false
	return w
}

// wait returns when a waiter may be due, or ctx has ended.
func (l *waitlist) wait(ctx context.Context) {
	var due <-chan time.Time
	l.mu.Lock()
	if len(l.queue) > 0 {
		due = time.After(time.Until(l.queue[0].due))
	}
	l.mu.Unlock()
	select {
	case <-due:
	case <-l.wake:
	case <-ctx.Done():
	}
}

// postpone puts a waiter back for later.
func (l *waitlist) postpone(w *waiter, due time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.moved {
		due = time.Now()
	}
	l.schedule(w, due)
}

// finish says that the file has left its path.
func (l *waitlist) finish(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.again {
		l.schedule(w, time.Now())
		return
	}
	delete(l.paths, w.path)
	if len(l.paths) == 0 && cap(l.queue) > inboxBatchFiles {
		l.paths, l.queue = map[string]*waiter{}, nil // give back a burst's memory
	}
}

func (l *waitlist) has(path string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.paths[path]
	return w != nil && w.index >= 0
}

func (l *waitlist) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.paths)
}

func (l *waitlist) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paths, l.queue = map[string]*waiter{}, nil
}

// waiterHeap implements heap.Interface, earliest first and then by path.
type waiterHeap []*waiter

func (h waiterHeap) Len() int { return len(h) }

func (h waiterHeap) Less(i, j int) bool {
	order := h[i].due.Compare(h[j].due)
	return order < 0 || order == 0 && h[i].path < h[j].path
}

func (h waiterHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *waiterHeap) Push(x any) {
	w := x.(*waiter)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *waiterHeap) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	(*h)[last], w.index = nil, -1
	*h = (*h)[:last]
	return w
}
