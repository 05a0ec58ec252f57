package netfilter

import (
	"errors"
	"net/netip"
	"strings"

	"example.com/nbspd/internal/inifile"
	"example.com/nbspd/internal/tcl"
)

// An rcCompiler turns Nbsp's netfilter.rc files into one section. It knows the
// Tcl that rules are written in, and refuses the rest.
type rcCompiler struct {
	fields map[string]*rcField
	section
}

func (site Site) loadRC(paths []string) (*section, error) {
	rc := &rcCompiler{
		fields:  site.rcFields(),
		section: section{name: "netfilter.rc", clients: Clients{everyone: true}, byDefault: site.AllowDefault},
	}
	for _, path := range paths {
		text, err := inifile.ReadFile(path)
		if err != nil {
			return nil, err
		}
		commands, err := parseScript(path, text)
		if err != nil {
			return nil, err
		}
		if err := rc.addFile(path, commands); err != nil {
			return nil, inFile(path, err)
		}
	}
	rc.buildIndex()
	return &rc.section, nil
}

func parseScript(path, text string) ([]tcl.Command, error) {
	commands, err := tcl.Parse(text, 1)
	return commands, inFile(path, err)
}

func inFile(path string, err error) error {
	if at, ok := errors.AsType[*tcl.Error](err); ok {
		return &inifile.Error{File: path, Line: at.Line, Err: at.Err}
	}
	return err
}

// unsupported refuses Tcl that has no meaning here.
func unsupported(line int, what, supported string) error {
	return tcl.Errorf(line, "%s is not supported; use only %s, or write the rules in netfilter.conf (nbspctl import converts the rest of an Nbsp tree)", what, supported)
}

func (rc *rcCompiler) addFile(path string, commands []tcl.Command) error {
	conds, actions, err := collectLists(commands)
	if err != nil {
		return err
	}
	for i, word := range conds {
		expr, err := word.Expr()
		if err != nil {
			return err
		}
		r := rule{source: source{path, word.Line, oneLine(word)}}
		if r.cond, err = rc.condition(expr); err != nil {
			return err
		}
		breaks, err := rc.action(&r, actions[i])
		if err != nil {
			return err
		}
		if breaks {
			r.skip = len(conds) - 1 - i // to the next file
		}
		rc.rules = append(rc.rules, r)
	}
	return nil
}

func oneLine(word tcl.Word) string {
	text, _ := word.Literal()
	return strings.Join(strings.Fields(text), " ")
}

// collectLists returns what a file appends to cond and to action.
func collectLists(commands []tcl.Command) (conds, actions []tcl.Word, err error) {
	for _, command := range commands {
		name, list := literalAt(command, 0), literalAt(command, 1)
		switch {
		case name == "lappend" && list == "cond":
			conds = append(conds, command.Words[2:]...)
		case name == "lappend" && list == "action":
			actions = append(actions, command.Words[2:]...)
		default:
			return nil, nil, unsupported(command.Line, describe(command), "lappend cond and lappend action")
		}
	}
	switch {
	case len(conds) > len(actions):
		return nil, nil, tcl.Errorf(conds[len(actions)].Line, "a cond is left without an action; follow each lappend cond with a lappend action")
	case len(actions) > len(conds):
		return nil, nil, tcl.Errorf(actions[len(conds)].Line, "an action is left without a cond; put a lappend cond before each lappend action")
	}
	return conds, actions, nil
}

// literalAt returns a command's word i, or "" if it is missing or not literal.
func literalAt(command tcl.Command, i int) string {
	if i >= len(command.Words) {
		return ""
	}
	text, _ := command.Words[i].Literal()
	return text
}

func describe(command tcl.Command) string {
	if literalAt(command, 0) == "" {
		return "a command whose name is computed, or is followed by a no-break space,"
	}
	words := []rune(strings.Join(strings.Fields(literalAt(command, 0)+" "+literalAt(command, 1)), " "))
	return "the command `" + string(words[:min(len(words), 40)]) + "`"
}

func (rc *rcCompiler) action(r *rule, script tcl.Word) (breaks bool, err error) {
	commands, err := script.Script()
	if err != nil {
		return false, err
	}
	for _, command := range commands {
		switch name := literalAt(command, 0); {
		case name == "break" && len(command.Words) == 1:
			breaks = true
		case name == "set" && len(command.Words) == 3:
			ruling, err := rc.ruling(command)
			if err != nil {
				return false, err
			}
			if !breaks {
				r.rulings = append(r.rulings, ruling)
			}
		default:
			return false, unsupported(command.Line, describe(command)+" in an action", "set allow(...) and break")
		}
	}
	return breaks, nil
}

// ruling reads `set allow(key) value`.
func (rc *rcCompiler) ruling(set tcl.Command) (ruling, error) {
	key, ok := rc.allowKey(set.Words[1])
	if !ok {
		return ruling{}, unsupported(set.Line, describe(set), "set allow(0), allow(HOST), allow(ADDRESS) and allow($serverinfo(...))")
	}
	value, ok := tcl.ParseNumber(literalAt(set, 2))
	if !ok || value.IsFloat {
		return ruling{}, tcl.Errorf(set.Line, "allow(...) takes a whole number; write 1 to allow or 0 to deny")
	}
	return ruling{value.Int != 0, func(c Client) rank {
		switch key(c) {
		case "":
		case clientName(c):
			return forHost
		case clientIP(c):
			return forAddress
		case "0":
			return forAll
		}
		return forOthers
	}}, nil
}

// allowKey returns the index in a word `allow(index)`.
func (rc *rcCompiler) allowKey(word tcl.Word) (func(Client) string, bool) {
	if text, ok := word.Literal(); ok {
		array, key, ok := tcl.SplitName(text)
		if _, err := netip.ParseAddr(key); err != nil && key != "0" {
			rc.needsHosts = true
		}
		return func(Client) string { return key }, ok && array == "allow"
	}
	parts := word.Parts
	if len(parts) != 3 || !isText(parts[0], "allow(") || !isText(parts[2], ")") {
		return nil, false
	}
	v, err := rc.value(tcl.Word{Parts: parts[1:2]})
	return v.ofClient, err == nil && v.ofClient != nil
}

func isText(part tcl.Part, want tcl.Text) bool {
	text, ok := part.(tcl.Text)
	return ok && text == want
}

func clientName(c Client) string {
	if len(c.Hosts) == 0 {
		return ""
	}
	return c.Hosts[0]
}

func clientIP(c Client) string {
	if !c.Addr.IsValid() {
		return ""
	}
	return c.address().String()
}
