package netfilter

import (
	"fmt"

	"example.com/nbspd/feed"
)

// An Explanation tells how the rules judge one product for one client.
type Explanation struct {
	Allowed bool
	// Reason names what decided, as a phrase.
	Reason string
	// Steps are the sections and rules that were tried, in order.
	Steps []Step
}

// A Step is one section or rule, and what came of it.
type Step struct {
	File    string
	Line    int
	Text    string
	Outcome string
}

// Explain gives the verdict that For(c).Matcher would, with the reasons.
func (r *Rules) Explain(c Client, p *feed.Product) Explanation {
	if r.isEmpty() {
		return Explanation{Allowed: true, Reason: "there are no rules, so every client gets everything"}
	}
	var e Explanation
	for _, s := range r.sections {
		if s.clients.Contains(c) {
			s.explain(&e, c, p)
			return e
		}
		e.add(s.source, "not for this client (clients = "+s.clients.String()+")")
	}
	e.Reason = "no section is for this client"
	return e
}

func (e *Explanation) add(at source, outcome string) {
	e.Steps = append(e.Steps, Step{at.file, at.line, at.text, outcome})
}

func (s *section) explain(e *Explanation, c Client, p *feed.Product) {
	if s.source.file != "" {
		e.add(s.source, "applies (clients = "+s.clients.String()+")")
	}
	e.Reason = "no rule gives a verdict"
	st := standing{allow: s.byDefault}
	for i := 0; i < len(s.rules); i++ {
		r := &s.rules[i]
		if !r.cond.holds(c, p) {
			e.add(r.source, r.whyNot(p))
			continue
		}
		var ruled bool
		switch st, ruled = st.after(r, c); {
		case !ruled:
			e.add(r.source, "matches, but does not decide for this client")
		case st.allow:
			e.add(r.source, "matches: allow")
		default:
			e.add(r.source, "matches: deny")
		}
		if ruled {
			e.Reason = fmt.Sprintf("the rule at %s:%d decides", r.source.file, r.source.line)
		}
		i += r.skip
	}
	e.Allowed = st.allow
}

func (r *rule) whyNot(p *feed.Product) string {
	for _, t := range r.terms {
		switch {
		case t.cond.holds(Client{}, p):
		case t.field == nil:
			return fmt.Sprintf("no match: %s fails, the size is %d", t.text, p.Size)
		case t.field == bodyField:
			return fmt.Sprintf("no match: %s fails on the first %d bytes", t.text, feed.HeadSize)
		default:
			return fmt.Sprintf("no match: %s fails on %q", t.text, t.field.text(p, new(buffer)))
		}
	}
	return "no match"
}
