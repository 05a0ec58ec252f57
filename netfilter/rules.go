package netfilter

import (
	"path/filepath"
	"slices"

	"example.com/nbspd/internal/inifile"
)

// Rules say what each client may have. They are immutable. Nil Rules, like
// those loaded from no files, give every client everything.
type Rules struct {
	sections []*section
}

// A section is the rules for some clients: a [heading] of netfilter.conf, or
// all the netfilter.rc files together.
type section struct {
	name    string
	source  source
	clients Clients
	rules   []rule
	// byDefault is the verdict when no rule gives one.
	byDefault bool
	// needsHosts says that the rules themselves look at the client's name.
	needsHosts bool

	index *index
	// shared is the graph, if it is the same for every client.
	shared *node
}

// A rule whose cond holds gives its rulings and then skips some rules.
type rule struct {
	source  source
	cond    cond
	rulings []ruling
	skip    int
	// terms are the parts of cond, for a rule of netfilter.conf.
	terms []term
}

// A source is where something was written.
type source struct {
	file string
	line int
	text string
}

// A ruling is a verdict for the clients that it concerns.
type ruling struct {
	allow bool
	rank  func(Client) rank
}

// A rank says how closely a ruling names a client. It replaces an earlier one
// unless that named the client more closely.
type rank int

const (
	forOthers rank = iota - 1
	forAll
	forAddress
	forHost
	ranks
)

func everyone(Client) rank { return forAll }

// A standing is the verdict so far.
type standing struct {
	allow bool
	rank  rank
}

// after returns the standing once r has applied, and whether r had a say.
func (s standing) after(r *rule, c Client) (_ standing, ruled bool) {
	for _, ruling := range r.rulings {
		if rank := ruling.rank(c); rank >= s.rank {
			s, ruled = standing{ruling.allow, rank}, true
		}
	}
	return s, ruled
}

// A Site holds the settings that netfilter.rc depends on.
type Site struct {
	SpoolDir     string // for rc(fpath)
	AllowDefault bool   // netfilter(allowdefault)
	NoBody       bool   // netfilter(dobody) is 0
}

// Load is Site.Load with Nbsp's default settings and no spool folder.
func Load(paths ...string) (*Rules, error) { return Site{}.Load(paths...) }

// Load reads rules. Files that end in .rc are Nbsp's, and are evaluated in the
// order given. Of the others, the last that has sections counts.
func (site Site) Load(paths ...string) (*Rules, error) {
	var sections []*section
	var rcPaths []string
	for _, path := range paths {
		if filepath.Ext(path) == ".rc" {
			rcPaths = append(rcPaths, path)
			continue
		}
		found, err := loadSections(path)
		if err != nil {
			return nil, err
		}
		if len(found) > 0 {
			sections = found
		}
	}
	if len(rcPaths) == 0 {
		return &Rules{sections}, nil
	}
	rc, err := site.loadRC(rcPaths)
	switch {
	case err != nil:
		return nil, err
	case len(sections) == 0:
		return &Rules{[]*section{rc}}, nil
	case len(rc.rules) == 0:
		return &Rules{sections}, nil
	}
	ours, theirs := sections[0].source, rc.rules[0].source
	return nil, inifile.Errorf(ours.file, ours.line, "there are rules both here and at %s:%d; keep them in one file and remove the others", theirs.file, theirs.line)
}

// A Grant is what the rules give one client.
type Grant struct {
	// Section names the section that applies; it is empty if none does.
	Section string
	Matcher Matcher
	// Denied says that Matcher passes nothing.
	Denied bool
	// Personal says that another client of the section may be granted other products.
	Personal bool
}

// For returns what c may have, with a Matcher of its own.
func (r *Rules) For(c Client) Grant {
	if r.isEmpty() {
		return Grant{}
	}
	s := r.sectionFor(c)
	if s == nil {
		return Grant{Matcher: new(index).matcher(denied), Denied: true}
	}
	root := s.shared
	if root == nil {
		root = s.graph(c)
	}
	return Grant{Section: s.name, Matcher: s.index.matcher(root), Denied: root == denied, Personal: s.shared == nil}
}

// NeedsHosts reports whether For looks at a client's Hosts, which cost a DNS
// look-up to find.
func (r *Rules) NeedsHosts() bool {
	return r != nil && slices.ContainsFunc(r.sections, func(s *section) bool { return s.needsHosts || s.clients.NeedsHosts() })
}

func (r *Rules) isEmpty() bool { return r == nil || len(r.sections) == 0 }

func (r *Rules) sectionFor(c Client) *section {
	for _, s := range r.sections {
		if s.clients.Contains(c) {
			return s
		}
	}
	return nil
}

func (s *section) buildIndex() {
	var patterns []*pattern
	for _, r := range s.rules {
		patterns = patternsIn(patterns, r.cond)
	}
	s.index = newIndex(patterns, unlimited)
}

// graph compiles the rules for c. It works from the last rule to the first,
// finding for each the graph that follows from every standing, so that the
// standing need not be kept while a product is judged.
func (s *section) graph(c Client) *node {
	type graphs [ranks][2]*node
	at := func(g *graphs, st standing) **node {
		if st.allow {
			return &g[st.rank][1]
		}
		return &g[st.rank][0]
	}
	var standings []standing
	from := make([]graphs, len(s.rules)+1)
	for rank := range ranks {
		for _, allow := range []bool{false, true} {
			st := standing{allow, rank}
			standings = append(standings, st)
			*at(&from[len(s.rules)], st) = verdict(allow)
		}
	}
	for i := len(s.rules) - 1; i >= 0; i-- {
		r := &s.rules[i]
		for _, st := range standings {
			ruled, _ := st.after(r, c)
			*at(&from[i], st) = s.index.branch(r.cond, c, *at(&from[i+1+r.skip], ruled), *at(&from[i+1], st))
		}
	}
	return *at(&from[0], standing{allow: s.byDefault})
}
