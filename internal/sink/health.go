package sink

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

// maxRefusals is how often a product is tried before it is set aside.
const maxRefusals = 3

// health is one consumer's counters and last failure, and what is done about
// failures. It is safe for concurrent use.
type health struct {
	log   hclog.Logger // names the consumer
	retry *atomic.Pointer[conf.Retry]
	shelf shelf

	done, setAside, lost atomic.Uint64

	mu     sync.Mutex
	err    error
	streak int // products set aside since the last success
}

// A parcel is a product as one consumer is given it.
type parcel struct {
	position feed.Position
	name     string
	data     []byte
}

func newParcel(p *feed.Product, data []byte) *parcel { return &parcel{p.Position, p.Name, data} }

// tries counts the failures in a row on one product.
type tries struct{ failures, refusals int }

// inherit takes over the counters of a consumer that was reconfigured.
func (h *health) inherit(earlier *health) {
	h.done.Store(earlier.done.Load())
	h.setAside.Store(earlier.setAside.Load())
	h.lost.Store(earlier.lost.Load())
}

func (h *health) succeeded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		h.log.Info("a consumer works again")
	}
	h.err, h.streak = nil, 0
}

// resumed clears the failure, though no product has succeeded yet.
func (h *health) resumed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = nil
}

func (h *health) failure() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// failed records an error. It returns true if it has set p aside for it, and
// otherwise waits before the next try. Only a refusal needs p.
func (h *health) failed(ctx context.Context, t *tries, p *parcel, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	t.failures++
	if isRefusal(err) {
		t.refusals++
	}
	aside := isRefusal(err) && t.refusals >= maxRefusals && h.putAside(p, err)
	h.mu.Lock()
	h.err = err
	// A program that refuses everything is probably broken, so each product that
	// it costs slows the next.
	delay := h.retry.Load().Backoff(t.failures + h.streak)
	if aside {
		h.streak++
	}
	h.mu.Unlock()
	if aside {
		*t = tries{}
		return true
	}
	h.log.Warn("a consumer failed, and will be tried again", "error", err, "after", delay)
	wait.For(ctx, delay)
	return false
}

func (h *health) putAside(p *parcel, cause error) bool {
	path, err := h.shelf.put(p)
	if err != nil {
		h.log.Error("cannot set a product aside; make room in statedir", "product", p.name, "error", err)
		return false
	}
	h.setAside.Add(1)
	h.log.Error("a consumer fails on one product, which is set aside", "product", p.name, "error", cause, "copy", path)
	return true
}

func (h *health) missed(gap feed.Gap) {
	h.lost.Add(gap.Count())
	h.log.Warn("a consumer has missed products", "cause", gap.Error())
}
