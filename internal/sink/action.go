package sink

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/inifile"
	"example.com/nbspd/netfilter"
)

// kinds has, for each key that can say what an action does, the function that
// reads the rest of its section. That function has no side effects, and reports
// faults through the section.
var kinds = map[string]func(*section) destination{
	"file":    parseFile,
	"pipe":    parsePipe,
	"exec":    parseExec,
	"mongodb": parseMongo,
	"nats":    parseNATS,
}

// A destination is where an action sends its products.
type destination interface {
	// open must not wait for the destination. It is tried again after an error.
	open(env) (consumer, error)
	// describe says where a product would go. It shows no credentials.
	describe(*facts) string
}

// An Action is one section of actions.conf.
type Action struct {
	name, kind string
	text       string // all its entries
	terms      *netfilter.Terms
	// events says whether it also gets removals and partial updates.
	events bool
	to     destination
}

// Actions are in the order of their files.
type Actions []*Action

// LoadActions reads and checks actions.conf files, and runs nothing. A section
// in a later file replaces the one of that name in an earlier.
func LoadActions(paths ...string) (Actions, error) {
	var actions Actions
	index := map[string]int{}
	for _, path := range paths {
		sections, err := inifile.Load(path)
		if err != nil {
			return nil, err
		}
		for _, s := range sections {
			a, err := parseAction(path, s)
			if err != nil {
				return nil, err
			}
			if i, ok := index[foldName(a.name)]; ok {
				actions[i] = a
			} else {
				index[foldName(a.name)], actions = len(actions), append(actions, a)
			}
		}
	}
	return actions, nil
}

func foldName(name string) string { return strings.ToLower(name) }

func parseAction(file string, from inifile.Section) (*Action, error) {
	if from.Name == "" {
		line := from.Line
		if len(from.Entries) > 0 {
			line = from.Entries[0].Line
		}
		return nil, inifile.Errorf(file, line, "this belongs to no action: put a [name] above it")
	}
	a := &Action{name: from.Name}
	s := &section{Section: from, file: file, action: a}
	var text strings.Builder
	for _, e := range from.Entries {
		fmt.Fprintf(&text, "%s=%s\n", e.Key, e.Value)
		switch {
		case kinds[e.Key] == nil:
		case a.kind == "" || a.kind == e.Key:
			a.kind = e.Key
		default:
			s.fail(e.Key, fmt.Errorf("the action already has %s; give each its own section", a.kind))
		}
	}
	if a.kind == "" {
		return nil, inifile.Errorf(file, from.Line, "[%s] does nothing: give it one of %s",
			a.name, strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	}
	a.text = text.String()
	terms, _ := s.value("match")
	var err error
	a.terms, err = netfilter.ParseTerms(terms)
	s.fail("match", err)
	a.to = kinds[a.kind](s)
	return a, s.finish()
}

func (a *Action) matcher() netfilter.Matcher {
	if a.events {
		return a.terms.Matcher()
	}
	return wholeOnly(a.terms.Matcher())
}

func (a *Action) plan() plan {
	return plan{
		kind: a.kind, name: a.name, text: a.name + "\n" + a.text,
		matcher: a.matcher, terms: a.terms, open: a.to.open,
	}
}

func (a *Action) facts(p *feed.Product) *facts {
	return &facts{p, issueTime(p), a.terms.Captures(p)}
}

// A Trigger is what one action would do with a product.
type Trigger struct {
	Name, Kind string
	// Target is the file, the command or the service, with the product's facts filled in.
	Target string
}

// Explain returns the actions that a product would trigger, and runs none of
// them. A product with no Time is taken to arrive now.
func (actions Actions) Explain(p feed.Product) []Trigger {
	p.Time = cmp.Or(p.Time, time.Now())
	p.Event = cmp.Or(p.Event, feed.Add)
	var triggers []Trigger
	for _, a := range actions {
		if match := a.matcher(); match == nil || match(&p) {
			triggers = append(triggers, Trigger{a.name, a.kind, a.to.describe(a.facts(&p))})
		}
	}
	return triggers
}
