package sink

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/zeebo/xxh3"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
	"example.com/nbspd/netfilter"
	"example.com/nbspd/spool"
)

// A Config is the checked configuration of all consumers.
type Config struct {
	settings *conf.Settings
	accept   *netfilter.Accept // for the filters
	actions  Actions
}

// Load reads and checks the actions and patterns that settings name. It changes nothing.
func Load(settings *conf.Settings) (*Config, error) {
	c := &Config{settings: settings}
	var err error
	if list := settings.Accept.Filters; list != nil {
		if c.accept, err = netfilter.ParseAccept(*list); err != nil {
			return nil, settings.Blame("filterqacceptpatt", err)
		}
	}
	if c.actions, err = LoadActions(settings.ActionFiles...); err != nil {
		return nil, err
	}
	return c, nil
}

// Actions returns the actions that were loaded.
func (c *Config) Actions() Actions { return c.actions }

const (
	// reviewPeriod is how often positions are saved.
	reviewPeriod = 500 * time.Millisecond
	// stopLimit bounds the wait for consumers that are stuck in a system call.
	stopLimit = grace + 400*time.Millisecond
)

// A Set is all the consumers of one spool.
type Set struct {
	log      hclog.Logger
	spool    *spool.Spool
	stateDir string
	files    *Files
	scanner  *scanner
	flusher  *flusher
	retry    atomic.Pointer[conf.Retry]
	cursors  atomic.Pointer[[]*cursor]

	// mu is held to replace the cursors or save them, and guards what follows.
	mu      sync.Mutex
	marks   *marks
	running bool
	missing map[string]bool // filters that the log has named as not installed
}

// New prepares the consumers. Call it before anything is added to the spool,
// which from then on keeps what they need. Run must follow.
func New(log hclog.Logger, sp *spool.Spool, config *Config) *Set {
	s := &Set{
		log:      log,
		spool:    sp,
		stateDir: config.settings.Node.StateDir,
		scanner:  &scanner{spool: sp, wake: wait.NewSignal()},
		flusher:  &flusher{waiting: map[uint64][]chan<- error{}},
		marks:    loadMarks(sp.State()),
	}
	s.files = newFiles(log, sp, config.settings.Files.Dir, s.folder("written", kindFiles))
	s.cursors.Store(new([]*cursor))
	// A consumer that is new starts where the last run ended. With nothing saved,
	// any of them may have lost its position, so all start at the beginning.
	s.apply(config, cmp.Or(s.marks.standing.Common, sp.Oldest()))
	return s
}

// Files returns the plain files.
func (s *Set) Files() *Files { return s.files }

// Run feeds the consumers until ctx ends.
func (s *Set) Run(ctx context.Context) error {
	s.mu.Lock()
	s.running = true
	s.startAll()
	s.mu.Unlock()

	var helpers sync.WaitGroup
	helpers.Go(func() { s.scanner.run(ctx, &health{log: s.log.With("consumer", "actions"), retry: &s.retry}) })
	helpers.Go(func() { s.files.tidy(ctx) })
	for wait.For(ctx, reviewPeriod) {
		s.review()
	}
	helpers.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = false
	cursors := *s.cursors.Load()
	s.stop(cursors)
	s.save()
	for _, c := range cursors {
		s.release(c)
	}
	return nil
}

// Reconfigure stops the consumers that are gone, restarts the filters and the
// actions that have changed, and starts new ones at the next product.
func (s *Set) Reconfigure(config *Config) {
	now := s.spool.Newest()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.apply(config, now)
	if s.running {
		s.startAll()
	}
}

// Report returns the state of each consumer.
func (s *Set) Report() []report.Sink {
	cursors, newest := *s.cursors.Load(), s.spool.Newest()
	sinks := make([]report.Sink, len(cursors))
	for i, c := range cursors {
		sinks[i] = c.report(newest)
	}
	return sinks
}

func (s *Set) plans(config *Config) []plan {
	var plans []plan
	if files := config.settings.Files; files.Enabled {
		plans = append(plans, s.files.plan(files))
	}
	plans = append(plans, s.filterPlans(config)...)
	for _, a := range config.actions {
		plans = append(plans, a.plan())
	}
	return plans
}

// apply replaces the cursors. Those with no past start after from.
func (s *Set) apply(config *Config, from feed.Position) {
	s.retry.Store(&config.settings.Retry)
	s.files.configure(config.settings)
	plans := s.plans(config)
	texts := map[string]string{}
	for _, p := range plans {
		texts[p.id()] = p.text
	}
	earlier, kept := map[string]*cursor{}, map[string]*cursor{}
	var gone []*cursor
	for _, c := range *s.cursors.Load() {
		if c.text != "" && c.text == texts[c.id()] {
			kept[c.id()] = c
		} else {
			earlier[c.id()], gone = c, append(gone, c)
		}
	}
	s.stop(gone)

	cursors := make([]*cursor, len(plans))
	for i, p := range plans {
		if cursors[i] = kept[p.id()]; cursors[i] == nil {
			cursors[i] = s.newCursor(p, earlier[p.id()], from)
		}
	}
	s.cursors.Store(&cursors)
	for _, c := range gone {
		s.release(c)
	}
	s.save()
}

// newCursor prepares a cursor, which carries on from earlier if that is not nil.
func (s *Set) newCursor(p plan, earlier *cursor, from feed.Position) *cursor {
	c := &cursor{plan: p, spool: s.spool, at: from}
	log := s.log.With("consumer", p.name, "kind", p.kind)
	h := &health{log: log, retry: &s.retry, shelf: shelf(s.folder("set-aside", p.id()))}
	if earlier != nil {
		c.at = earlier.safe()
		h.inherit(earlier.env.health)
	} else if saved, ok := s.marks.position(p.id()); ok {
		c.at = saved
	} else if p.kind == kindFiles {
		c.at = s.spool.Oldest()
	}
	c.env = env{
		log: log, health: h, flusher: s.flusher,
		maxProductSize: s.spool.MaxProductSize(), ledgerDir: s.folder("written", p.id()),
	}
	kind := spool.Consumer
	if p.kind == kindFiles {
		kind = spool.Files
	}
	c.hold = s.spool.Hold(c.at, kind)
	if p.terms != nil {
		c.watch = s.scanner.add(p.terms, c.at, from)
	}
	return c
}

// folder returns a consumer's own folder in a part of the statedir.
func (s *Set) folder(part, id string) string {
	name := feed.SafeName(id)
	if name != id {
		name = fmt.Sprintf("%s-%08x", name, uint32(xxh3.HashString(id)))
	}
	return filepath.Join(s.stateDir, part, name)
}

func (s *Set) startAll() {
	for _, c := range *s.cursors.Load() {
		if c.stop == nil {
			c.start()
		}
	}
}

func (s *Set) stop(cursors []*cursor) {
	var started []*cursor
	for _, c := range cursors {
		if c.stop != nil {
			c.stop()
			started = append(started, c)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopLimit)
	defer cancel()
	for _, c := range started {
		select {
		case <-c.stopped:
		case <-ctx.Done():
		}
		if !wait.IsClosed(c.stopped) {
			c.env.log.Warn("a consumer did not stop in time; its last products will be delivered again")
		}
	}
}

func (s *Set) release(c *cursor) {
	c.hold.Release()
	if c.watch != nil {
		s.scanner.remove(c.watch)
	}
}

func (s *Set) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	newest := s.spool.Newest()
	for _, c := range *s.cursors.Load() {
		c.review(newest)
	}
	s.save()
}

func (s *Set) save() {
	common := s.spool.Newest()
	positions := map[string]feed.Position{}
	scanned := s.scanner.position()
	for _, c := range *s.cursors.Load() {
		positions[c.id()] = c.safe()
		if c.watch != nil {
			common = scanned
		}
	}
	s.marks.save(common, positions)
}
