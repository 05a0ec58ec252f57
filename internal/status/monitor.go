// Package status judges a node's health and shows it over HTTP: the status
// page, its JSON API, /metrics and /healthz. It only reads, and nothing in it
// runs when a product arrives.
package status

import (
	"cmp"
	"context"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/spool"
)

// A Monitor watches one node. Its methods are safe for concurrent use.
type Monitor struct {
	log      hclog.Logger
	facts    func() report.Node
	catalog  *catalog
	listener net.Listener // the first, or nil

	mu       sync.Mutex
	settings conf.HTTP
	history  history
	address  string // where the page is served
	pageErr  error  // or why it is not
}

// New returns a monitor of the node that facts describes. Each call of facts
// must return slices of its own. The page's port is open from now until Run
// returns, so that the first report can name it.
func New(log hclog.Logger, settings conf.HTTP, products *spool.Spool, facts func() report.Node) *Monitor {
	m := &Monitor{
		log:      log,
		facts:    facts,
		catalog:  newCatalog(products),
		settings: settings,
		history:  newHistory(time.Now()),
	}
	if settings.Enabled {
		m.listener = m.listen()
	}
	return m
}

// Reconfigure applies the limit on silence. The other settings need a restart.
func (m *Monitor) Reconfigure(settings conf.HTTP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settings.Silence = settings.Silence
}

// Run keeps the history, and serves the page if that is enabled, until ctx
// ends. It always returns nil: a feed matters more than its page.
func (m *Monitor) Run(ctx context.Context) error {
	var page sync.WaitGroup
	defer page.Wait()
	if m.settings.Enabled {
		page.Go(func() { m.keepServing(ctx) })
	}

	ticker := time.NewTicker(samplePeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			m.sample()
		}
	}
}

func (m *Monitor) sample() {
	n := m.facts()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history = m.history.add(sampleOf(&n))
}

// Report returns the node's facts with all that follows from them: its rate,
// losses, forecasts and health. Clients and sinks are listed worst first.
func (m *Monitor) Report() report.Node {
	// The history is read before the facts, so that no sample is newer than they are.
	m.mu.Lock()
	past, silence, address, pageErr := m.history, m.settings.Silence, m.address, m.pageErr
	m.mu.Unlock()

	n := m.facts()
	now := sampleOf(&n)
	n.HTTP = address
	n.Rate = now.rateSince(past.at(n.Now.Add(-time.Minute)))
	n.Losses = now.lossesSince(past.at(n.Now.Add(-recentSpan)))
	forecast(&n, now.rateSince(past[0]))
	slices.SortFunc(n.Server.Clients, worstClientFirst)
	slices.SortStableFunc(n.Sinks, func(a, b report.Sink) int { return cmp.Compare(urgency[b.State], urgency[a.State]) })
	n.Health = healthOf(&n, silence, pageErr)
	return n
}

var urgency = map[report.State]int{report.Slow: 1, report.Waiting: 1, report.Failing: 2}

func worstClientFirst(a, b report.Client) int {
	// Lag counts in steps, so that healthy clients keep their places in the list.
	lag := func(c report.Client) float64 { return math.Floor(c.Backlog.Secs / 10) }
	return cmp.Or(
		cmp.Compare(urgency[b.State], urgency[a.State]),
		cmp.Compare(lag(b), lag(a)),
		cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.Address, b.Address),
	)
}
