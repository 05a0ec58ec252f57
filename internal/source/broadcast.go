package source

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// broadcastGrace is how long products that were heard may take to be stored at shutdown.
const broadcastGrace = 1500 * time.Millisecond

// hugeProduct is the size from which a product's memory is given back at once.
// A node makes so little other garbage that it would be kept for minutes.
const hugeProduct = 16 << 20

// An Intake says which broadcast products are stored, and in what form. The
// zero value stores all of them as they came.
type Intake struct {
	Accept         *netfilter.Accept // acceptpatt
	KeepCompressed *netfilter.Accept // savezacceptpatt
	StripCCB       bool              // spoolsavefmt 1
}

// A Broadcast receives SBN frames and stores the products in them. Each
// channel has a goroutine that never waits for anything but its socket; one
// more moves their products from a queue to the spool.
type Broadcast struct {
	log      hclog.Logger
	spool    *spool.Spool
	channels []*channel
	queue    *heardQueue
	intake   Intake
	filtered atomic.Uint64
	// maxSize is the spool's limit, where the channels can read it without a lock.
	maxSize atomic.Int64
}

// NewBroadcast starts to listen, so that no frame sent after it returns is
// missed; Run, which must follow, closes the sockets. A channel that cannot
// be opened is reported, and tried again by Run.
func NewBroadcast(log hclog.Logger, settings conf.Broadcast, intake Intake, sp *spool.Spool) *Broadcast {
	b := &Broadcast{log: log, spool: sp, queue: newHeardQueue(), intake: intake}
	b.Reconfigure()
	var warnOnce sync.Once
	smallBuffer := func(wanted, got int) {
		warnOnce.Do(func() {
			log.Warn("the receive buffer is small, so a burst of frames may be dropped",
				"bytes", got, "wanted", wanted, "remedy", bufferRemedy(wanted))
		})
	}
	for i, address := range settings.Channels {
		c := &channel{
			log:         log.With("channel", address.String()),
			index:       i,
			address:     address,
			settings:    settings,
			queue:       b.queue,
			maxSize:     &b.maxSize,
			smallBuffer: smallBuffer,
		}
		c.assembler = sbn.NewAssembler(uint8(i), sp.MaxProductSize(), c)
		c.connect()
		b.channels = append(b.channels, c)
	}
	checkHost(log, settings)
	return b
}

// Reconfigure must follow a change of the spool's max_product_size.
func (b *Broadcast) Reconfigure() { b.maxSize.Store(int64(b.spool.MaxProductSize())) }

// Run receives until ctx ends, then stores what it has heard.
func (b *Broadcast) Run(ctx context.Context) error {
	storing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	var readers, writer sync.WaitGroup
	writer.Go(func() {
		var batch []heard
		for range b.queue.ready {
			batch = b.queue.take(batch)
			b.store(storing, batch)
			huge := slices.ContainsFunc(batch, func(h heard) bool { return h.Size >= hugeProduct })
			if clear(batch); huge {
				debug.FreeOSMemory()
			}
		}
	})
	for _, c := range b.channels {
		readers.Go(func() { c.run(ctx) })
	}
	<-ctx.Done()
	defer time.AfterFunc(broadcastGrace, giveUp).Stop()
	readers.Wait()
	close(b.queue.ready)
	writer.Wait()
	return nil
}

func (b *Broadcast) store(ctx context.Context, batch []heard) {
	defer func() {
		for _, h := range batch {
			sbn.Release(h.Body)
		}
	}()
	products, kept := make([]feed.Product, 0, len(batch)), make([]heard, 0, len(batch))
	for _, h := range batch {
		if !b.intake.Accept.Accepts(h.Key) {
			b.filtered.Add(1)
			b.log.Debug("acceptpatt turned a product away", "product", h.Name)
			continue
		}
		products, kept = append(products, b.reshape(h.Product)), append(kept, h)
	}
	if len(products) == 0 {
		return
	}
	receipt, err := b.spool.Append(ctx, spool.Never, products)
	if err != nil {
		for _, h := range kept {
			h.channel.dropped.Add(1)
		}
		b.log.Error("broadcast products were lost, because the spool could not be written",
			"count", len(products), "first", products[0].Name, "error", err)
		return
	}
	for i, result := range receipt.Results {
		switch h := &kept[i]; {
		case !result.Outcome.Accepted():
			b.log.Warn("the spool refused a broadcast product", "product", h.Name, "cause", result.Outcome)
		case h.Retransmission && result.Outcome == feed.Stored: // so the original never was
			h.channel.recovered.Add(1)
		}
	}
}

// reshape gives a product the body that is to be stored. Its identity stays
// that of the bytes broadcast, so nodes with other settings agree on it.
func (b *Broadcast) reshape(heard sbn.Product) feed.Product {
	p := heard.Product
	if heard.Compressed && !b.intake.KeepCompressed.Accepts(p.Key) {
		if body, err := feed.Inflate(p.Body, b.spool.MaxProductSize()); err != nil {
			b.log.Warn("a product cannot be inflated, so it is stored as it came", "product", p.Name, "error", err)
		} else {
			p.Body = body
		}
	}
	if b.intake.StripCCB {
		p.Body = feed.Bare(p.Body)
	}
	p.Size = len(p.Body)
	return p
}

// Report returns the state of each channel.
func (b *Broadcast) Report() []report.Channel {
	channels := make([]report.Channel, len(b.channels))
	for i, c := range b.channels {
		channels[i] = c.report()
	}
	return channels
}

// Filtered returns how many products acceptpatt has turned away.
func (b *Broadcast) Filtered() uint64 { return b.filtered.Load() }
