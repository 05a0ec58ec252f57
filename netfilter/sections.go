package netfilter

import (
	"errors"
	"strings"

	"example.com/nbspd/internal/inifile"
)

// loadSections reads a netfilter.conf. One in Nbsp's syntax holds no rules.
func loadSections(path string) ([]*section, error) {
	text, err := inifile.ReadFile(path)
	if err != nil || inifile.Detect(text) != inifile.INI {
		if err == nil {
			err = checkSettingsOnly(path, text)
		}
		return nil, err
	}
	parsed, err := inifile.Parse(path, text)
	if err != nil {
		return nil, err
	}
	var sections []*section
	for _, p := range parsed {
		s, err := newSection(path, p)
		if err != nil {
			return nil, err
		}
		sections = append(sections, s)
	}
	return sections, nil
}

// checkSettingsOnly keeps rules with a mistyped first line from passing for a
// file of settings, which would allow everything.
func checkSettingsOnly(path, text string) error {
	commands, err := parseScript(path, text)
	for _, command := range commands {
		if name, _ := command.Words[0].Literal(); name != "set" {
			return inifile.Errorf(path, command.Line, "neither rules nor Nbsp's settings; start a file of rules with a [section], or convert an Nbsp tree with nbspctl import")
		}
	}
	return err
}

func newSection(path string, parsed inifile.Section) (*section, error) {
	if parsed.Name == "" {
		return nil, inifile.Errorf(path, parsed.Line, "this line is in no section; put a [name] above it")
	}
	s := &section{name: parsed.Name, source: source{path, parsed.Line, "[" + parsed.Name + "]"}}
	for _, entry := range parsed.Entries {
		var err error
		switch entry.Key {
		case "clients":
			err = s.clients.addList(entry.Value)
		case "rule":
			err = s.addRule(source{path, entry.Line, entry.Value})
		default:
			err = errors.New("a section has only `clients = ...` and `rule = allow|deny TERMS` lines")
		}
		if err != nil {
			return nil, inifile.Errorf(path, entry.Line, "%s: %w", entry.Key, err)
		}
	}
	if s.clients.isEmpty() {
		return nil, inifile.Errorf(path, parsed.Line, "section [%s] is for nobody; add `clients = ...`, or `clients = *` for everyone", s.name)
	}
	for i := range s.rules {
		s.rules[i].skip = len(s.rules) - 1 - i // the first that matches decides
	}
	s.buildIndex()
	s.shared = s.graph(Client{})
	return s, nil
}

func (s *section) addRule(at source) error {
	verb, rest, err := cutValue(at.text)
	allow := strings.EqualFold(verb, "allow")
	if err != nil || !allow && !strings.EqualFold(verb, "deny") {
		return errors.New("start the rule with allow or deny")
	}
	terms, err := parseTermList(rest)
	if err != nil {
		return err
	}
	s.rules = append(s.rules, rule{source: at, cond: conjunction(terms), rulings: []ruling{{allow, everyone}}, terms: terms})
	return nil
}
