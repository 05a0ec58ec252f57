package peers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

// A Finder looks for masters until ctx ends, and calls found whenever it has
// looked: with all that it knows of, and with the reason if that is none.
type Finder func(ctx context.Context, found func([]report.Neighbour, error))

// A Search is a master such as "auto" or "srv:NAME", which stands for whichever are found.
type Search struct {
	// Name is shown in logs and status, and tells searches apart.
	Name string
	Find Finder
	// Target returns the target for a master that was found.
	Target func(report.Neighbour) Target
	// KeepConnected holds on to a master that is no longer found for as long
	// as its session works. Announcements get lost, or wait behind a large product.
	KeepConnected bool
}

// A Roster is a Set whose targets are both configured and searched for.
type Roster struct {
	log     hclog.Logger
	set     *Set
	changed wait.Signal

	mu         sync.Mutex
	policy     Policy
	configured []Target
	wanted     []Search
	running    []*search // only Run writes it
}

// A search is a Search that is under way. The roster's lock guards its results.
type search struct {
	Search
	cancel context.CancelFunc

	found []report.Neighbour
	fault string
	since time.Time
}

// NewRoster returns a roster with no targets.
func NewRoster(log hclog.Logger, policy Policy) *Roster {
	return &Roster{log: log, set: NewSet(log, policy), policy: policy, changed: wait.NewSignal()}
}

// Update is Set.Update, with searches. One that has the name of a running
// search carries on with its finder and what that has found.
func (r *Roster) Update(policy Policy, configured []Target, searches []Search) {
	r.mu.Lock()
	r.policy, r.configured, r.wanted = policy, configured, searches
	r.mu.Unlock()
	r.changed.Raise()
}

// Run searches and dials until ctx ends.
func (r *Roster) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for {
			r.reconcile(ctx, &wg)
			select {
			case <-r.changed:
			case <-ctx.Done():
				return
			}
		}
	})
	return r.set.Run(ctx)
}

func (r *Roster) reconcile(ctx context.Context, wg *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.running
	r.running = nil
	targets := slices.Clone(r.configured)
	for _, wanted := range r.wanted {
		var s *search
		if i := slices.IndexFunc(old, func(s *search) bool { return s.Name == wanted.Name }); i >= 0 {
			s = old[i]
			old = slices.Delete(old, i, i+1)
		} else {
			searching, cancel := context.WithCancel(ctx)
			s = &search{cancel: cancel, since: time.Now()}
			wg.Go(func() {
				wanted.Find(searching, func(found []report.Neighbour, err error) { r.record(s, found, err) })
			})
		}
		s.Search = wanted
		r.running = append(r.running, s)
		for _, master := range s.found {
			target := s.Target(master)
			target.Discovered, target.Heard = true, master.Heard
			targets = append(targets, target)
		}
	}
	for _, s := range old {
		s.cancel()
	}
	r.set.Update(r.policy, targets)
}

func (r *Roster) record(s *search, found []report.Neighbour, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.KeepConnected {
		found = append(found, r.stillConnected(s, found)...)
	}
	fault := ""
	if err != nil {
		fault = err.Error()
	}
	if fault != "" && s.fault == "" {
		s.since = time.Now()
		r.log.Info("looking for masters", "search", s.Name, "error", err)
	}
	s.found, s.fault = found, fault
	r.changed.Raise()
}

// stillConnected returns the masters that s had found, that are not among found, and that work.
func (r *Roster) stillConnected(s *search, found []report.Neighbour) []report.Neighbour {
	known := make(map[string]bool, len(found))
	for _, master := range found {
		known[master.Name] = true
	}
	connected := map[string]bool{}
	for _, peer := range r.set.Report() {
		connected[peer.Address] = peer.State == report.Connected
	}
	return slices.DeleteFunc(slices.Clone(s.found), func(master report.Neighbour) bool {
		return known[master.Name] || !connected[s.Target(master).Address]
	})
}

// Report returns the state of each peer, and an entry for each search that has
// found none: a node that has no master must not look well.
func (r *Roster) Report() []report.Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	peers := r.set.Report()
	for _, s := range r.running {
		if len(s.found) == 0 {
			peers = append(peers, report.Peer{Address: s.Name, State: report.Waiting, Since: s.since, Error: s.fault})
		}
	}
	return peers
}
