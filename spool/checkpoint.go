package spool

import (
	"context"
	"errors"
	"maps"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/spool/seen"
)

const checkpointKey = "checkpoint"

// A checkpoint is the part of the spool's state that is not in its log, or
// would take long to find there. It only ever describes durable products.
type checkpoint struct {
	// Newest keeps sequence numbers from being used again when their records are gone.
	Newest feed.Position
	// InMemory says that the newest products were in memory, and Clean that none came after Newest.
	InMemory, Clean bool
	// Evicted says that the log was already without the newest product.
	Evicted   bool
	Epochs    []epochStart
	Upstreams map[string]feed.Position
}

func (s *Spool) saveLoop(ctx context.Context) {
	every(ctx, syncInterval, s.saveNow, func() {
		if err := s.save(ctx, false); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot save the node's state; after a crash some products may be repeated", "cause", err)
		}
	})
}

// save writes the checkpoint, the identities and the other parts' records.
func (s *Spool) save(ctx context.Context, closing bool) error {
	s.mu.Lock()
	c := checkpoint{
		Newest:    s.before(s.next),
		InMemory:  s.place() == inMemory || len(s.segments) > 0 && s.segments[len(s.segments)-1].inMemory,
		Clean:     closing,
		Evicted:   !s.holds(s.next-1) && s.next > 1,
		Epochs:    s.epochs,
		Upstreams: maps.Clone(s.upstreams.now),
	}
	receipt := Receipt{spool: s, through: s.next - 1, failures: s.failures}
	synced := s.durable >= receipt.through
	keep, identityMemory := s.keepsState(), s.identityMemory()
	s.mu.Unlock()

	if !synced && !closing {
		synced = receipt.Sync(ctx) == nil
	}
	s.mu.Lock()
	if synced = synced && s.failures == receipt.failures; synced {
		s.upstreams.durable = c.Upstreams
	}
	durable := s.durable
	s.mu.Unlock()
	if synced {
		s.saved.Put(checkpointKey, c)
	}

	s.seen.Lock()
	saveState := s.state.Flush
	if keep {
		s.seen.Keep()
		s.state.Keep()
	} else {
		s.seen.StayInMemory(identityMemory)
		saveState = s.state.StayInMemory
	}
	s.seen.Unlock()
	forgotten, err := s.seen.Flush(durable, s.now())
	if forgotten > 0 && keep {
		s.log.Warn("forgot identities early; repeats of those products would be stored again", "identities", forgotten, "age", seen.Age)
	} else if forgotten > 0 {
		s.log.Info("forgot the oldest identities; with feature(spooltype) 3 they are kept for a day", "identities", forgotten)
	}
	return errors.Join(err, saveState())
}

// keepsState reports whether db/ is in use. A spool of type 2 needs it only
// while it still has products on disk.
func (s *Spool) keepsState() bool {
	return s.settings.Type != conf.SpoolMemory || s.used[onDisk].bytes > 0
}

// identityMemory is the room for identities where db/ is not in use. By default
// that is 590,000 or more, an hour and a half of the full broadcast.
func (s *Spool) identityMemory() int64 { return max(s.settings.MemorySize/10, 24<<20) }

// upstreams are this node's positions in the spools of its masters, each
// under the name of the source that reads it.
type upstreams struct {
	now     map[string]feed.Position
	durable map[string]feed.Position
	source  map[feed.SpoolID]string
}

// advance notes a product from a master. A spool that no source has claimed,
// as when the checkpoint was lost, goes under its own name until one does.
func (u *upstreams) advance(p feed.Position) {
	if p.IsZero() {
		return
	}
	source, ok := u.source[p.Spool]
	if !ok {
		source = feed.Position{Spool: p.Spool}.String()
		u.source[p.Spool] = source
	}
	u.now[source] = p
}

func (u *upstreams) set(source string, p feed.Position) {
	delete(u.source, u.now[source].Spool)
	delete(u.now, u.source[p.Spool])
	if !p.IsZero() {
		u.now[source], u.source[p.Spool] = p, source
	} else {
		delete(u.now, source)
	}
}

// rewind goes back to the positions whose products are known to be on disk.
func (u *upstreams) rewind() {
	u.now, u.source = map[string]feed.Position{}, map[feed.SpoolID]string{}
	for source, p := range u.durable {
		u.set(source, p)
	}
}

// Upstream returns this node's position in the spool with that identity,
// wherever it was met before. Failing that it returns the position last set
// for source, which tells a master that its spool has changed, or else zero.
func (s *Spool) Upstream(source string, id feed.SpoolID) feed.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if known, ok := s.upstreams.source[id]; ok {
		source = known
	}
	return s.upstreams.now[source]
}

// SetUpstream records that every product up to p has been appended or was not
// wanted. A stored product's own Position is recorded with it.
func (s *Spool) SetUpstream(source string, p feed.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.upstreams.set(source, p)
}
