package peers

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

// A Target is a peer to keep a session with.
type Target struct {
	// Address is shown in logs and status, and tells targets apart.
	Address string
	// Options spells out the settings that Session was made with. When it
	// changes, the running session is ended and the new one takes over.
	Options string
	Session Session
	// Delay, unless zero, replaces the policy's for this peer.
	Delay time.Duration

	// Discovered marks a peer that nobody configured. It is given up after a
	// few retries, until Heard, the time of the latest news of it, advances.
	Discovered bool
	Heard      time.Time
}

// A Set keeps a session going with each of its targets.
type Set struct {
	log     hclog.Logger
	changed wait.Signal

	mu      sync.Mutex
	policy  Policy
	targets []Target
	peers   []*peer // in the order of targets; only Run writes it
}

// NewSet returns a set with no targets.
func NewSet(log hclog.Logger, policy Policy) *Set {
	return &Set{log: log, policy: policy, changed: wait.NewSignal()}
}

// Update starts sessions with the targets that are new, forgets those that
// are gone and leaves the rest connected. Of two targets with one address the
// first counts. It does not block, and may be called before Run.
func (s *Set) Update(policy Policy, targets []Target) {
	s.mu.Lock()
	s.policy, s.targets = policy, targets
	s.mu.Unlock()
	s.changed.Raise()
}

// Run dials until ctx ends, and returns once every session has.
func (s *Set) Run(ctx context.Context) error {
	for {
		s.reconcile(ctx)
		select {
		case <-s.changed:
		case <-ctx.Done():
			for _, p := range s.peers {
				<-p.done
			}
			return nil
		}
	}
}

func (s *Set) reconcile(ctx context.Context) {
	s.mu.Lock()
	policy, targets := s.policy, s.targets
	s.mu.Unlock()

	gone := make(map[string]*peer, len(s.peers))
	for _, p := range s.peers {
		gone[p.address] = p
	}
	var peers, added []*peer
	seen := make(map[string]bool, len(targets))
	for _, t := range targets {
		if seen[t.Address] {
			continue
		}
		seen[t.Address] = true
		p := gone[t.Address]
		if p != nil && p.continues(t) {
			delete(gone, t.Address)
		} else {
			p = newPeer(s.log, t)
			added = append(added, p)
		}
		p.update(policy, t)
		peers = append(peers, p)
	}

	// The old sessions end first, so that two never share one peer's position.
	for _, p := range gone {
		p.cancel()
	}
	for _, p := range gone {
		<-p.done
		if !seen[p.address] {
			p.link.log.Info("peer is no longer wanted")
		}
	}
	for _, p := range added {
		p.start(ctx)
	}
	s.mu.Lock()
	s.peers = peers
	s.mu.Unlock()
}

// Report returns the state of each peer.
func (s *Set) Report() []report.Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	reports := make([]report.Peer, len(s.peers))
	for i, p := range s.peers {
		reports[i] = p.link.report()
	}
	return reports
}
