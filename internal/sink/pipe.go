package sink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

// An encoder returns, in memory of its own, what a program is to read for a product.
type encoder func(context.Context, *feed.Product) ([]byte, error)

// A pipeAction is `pipe = COMMAND`.
type pipeAction struct {
	words   []string
	format  format
	timeout time.Duration
}

func parsePipe(s *section) destination {
	c := s.command("pipe")
	a := pipeAction{format: s.format(), timeout: s.duration("timeout", defaultTimeout)}
	if c.isConstant() {
		a.words = c.expand(nil)
	} else {
		s.fail("pipe", errors.New("one program reads all the products, so its command has no placeholders; use exec, or write {{name}} for the text itself"))
	}
	return a
}

func (a pipeAction) describe(*facts) string { return quoteWords(a.words) }

func (a pipeAction) open(e env) (consumer, error) {
	return newPipeWorker(e, a.words, a.timeout, "", func(_ context.Context, p *feed.Product) ([]byte, error) {
		return a.format.copyOf(p, e.maxProductSize)
	}), nil
}

// A pipeWorker keeps a program running and writes to its standard input.
//
// Such a program acknowledges nothing. But it is given one message at a time, so
// when it begins to read one, it has dealt with the one before. Until then that
// one is in doubt, and is sent again if the program crashes or hangs.
type pipeWorker struct {
	env      env
	words    []string
	timeout  time.Duration // for reading a message
	farewell string        // sent before the input is closed
	encode   encoder

	parcels chan *parcel
	taken   chan bool // answers each parcel: whether it was read or set aside

	// Only work uses these.
	child   *child // nil while the program is not running
	input   conduit
	hasRead bool    // this child has read something
	queue   []*turn // to be sent
	doubted *turn
	starts  tries

	mu    sync.Mutex
	first feed.Position // of what a restart of the node must send again
}

// A turn is a parcel on its way.
type turn struct {
	*parcel
	tries   tries
	counted bool
}

func newPipeWorker(e env, words []string, timeout time.Duration, farewell string, encode encoder) *pipeWorker {
	return &pipeWorker{
		env: e, words: words, timeout: timeout, farewell: farewell, encode: encode,
		parcels: make(chan *parcel), taken: make(chan bool, 1),
	}
}

func (w *pipeWorker) deliver(ctx context.Context, products []feed.Product) (int, error) {
	data, err := w.encode(ctx, &products[0])
	if err != nil {
		return 0, err
	}
	if len(data) == 0 {
		return 1, nil
	}
	select {
	case w.parcels <- newParcel(&products[0], data):
		if <-w.taken {
			return 1, nil
		}
	case <-ctx.Done():
	}
	return 0, ctx.Err()
}

func (w *pipeWorker) work(ctx context.Context) error {
	late, cancel := wait.WithGrace(ctx, grace)
	defer cancel()
	defer w.quit(late)
	settled := time.NewTimer(w.timeout)
	defer settled.Stop()
	for w.pump(ctx, late) {
		settled.Reset(w.timeout)
		select {
		case p := <-w.parcels:
			w.queue = append(w.queue, &turn{parcel: p})
			w.taken <- w.pump(ctx, late)
		case <-w.child.exited:
			w.recover(ctx, errReaderGone, nil)
		case <-settled.C:
			// The program has had its time, and the cursor must not wait for the
			// next product, which may be days away.
			w.setFirst(nil)
			w.env.health.succeeded()
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// pump has the program running and the queue read, unless ctx ends first. A
// message that has been begun may take until late ends.
func (w *pipeWorker) pump(ctx, late context.Context) bool {
	for w.child == nil || len(w.queue) > 0 {
		if ctx.Err() != nil {
			return false
		}
		if w.child == nil {
			if err := w.start(); err != nil {
				w.env.health.failed(ctx, &w.starts, nil, err)
			}
			continue
		}
		next := w.queue[0]
		read, err := w.input.send(late, next.data, w.child.exited, w.timeout)
		if read > 0 {
			w.hasRead, w.starts = true, tries{}
			if w.doubted != nil {
				w.env.health.succeeded()
			} else {
				w.env.health.resumed()
			}
			w.doubt(nil)
		}
		switch {
		case err == nil:
			w.queue = w.queue[1:]
			w.doubt(next)
		case read > 0:
			w.recover(ctx, err, next)
		default:
			w.recover(ctx, err, nil)
		}
	}
	return true
}

func (w *pipeWorker) start() (err error) {
	if w.input, err = newPipe(); err != nil {
		return err
	}
	w.hasRead = false
	if w.child, err = startChild(w.env.log, w.words, nil, w.input.r); err != nil {
		w.input.close()
	}
	return err
}

// doubt notes the message that was read last, or with nil that it is dealt with.
func (w *pipeWorker) doubt(t *turn) {
	w.doubted = t
	w.setFirst(t)
	if t != nil && !t.counted {
		t.counted = true
		w.env.health.done.Add(1)
	}
}

func (w *pipeWorker) setFirst(t *turn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.first = feed.Position{}
	if t != nil {
		w.first = t.position
	}
}

// recover clears up after a program that has exited or hung, perhaps half-way
// through the first of the queue, and decides which product is to blame.
func (w *pipeWorker) recover(ctx context.Context, cause error, begun *turn) {
	w.child.kill()
	w.input.close()
	crash := w.child.err
	w.child = nil
	if errors.Is(cause, errStalled) {
		cause = fmt.Errorf("%s read nothing for %v, and was killed", w.name(), w.timeout)
	} else if crash != nil {
		cause = fmt.Errorf("%s: %w", w.name(), crash)
	} else {
		cause = fmt.Errorf("%s exited without reading all its input", w.name())
	}

	suspect := begun
	if w.doubted != nil && crash != nil {
		suspect, w.queue = w.doubted, append([]*turn{w.doubted}, w.queue...)
		w.doubted = nil
		w.setFirst(suspect)
	} else if w.doubted != nil {
		w.env.health.succeeded()
		w.doubt(nil)
	}
	switch {
	case suspect != nil:
		if w.env.health.failed(ctx, &suspect.tries, suspect.parcel, refuse(cause)) {
			w.queue = w.queue[1:]
			w.doubt(nil)
		}
	case w.hasRead:
		w.env.log.Debug("a consumer's program has finished, and is started again")
	default:
		w.env.health.failed(ctx, &w.starts, nil, cause)
	}
}

func (w *pipeWorker) name() string {
	if w.farewell != "" {
		return "the filter"
	}
	return w.words[0]
}

// quit asks the program to finish, and kills it if it has not when ctx ends.
func (w *pipeWorker) quit(ctx context.Context) {
	if w.child == nil {
		return
	}
	// If this fails, the end of the input says the same.
	_, _ = w.input.w.WriteString(w.farewell)
	w.input.close()
	select {
	case <-w.child.exited:
	case <-ctx.Done():
	}
	if w.child.kill(); w.child.err == nil && w.doubted != nil {
		w.doubt(nil)
	}
}

func (w *pipeWorker) unfinished() feed.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.first
}

func (w *pipeWorker) judges() {}

func (w *pipeWorker) prompt() {}

func (w *pipeWorker) close() {}
