package conf

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"example.com/nbspd/internal/inifile"
)

// The files of a configuration folder.
const (
	featuresFile = "features.conf"
	mainFile     = "nbspd.conf"
	rulesFile    = "netfilter.conf"
	actionsFile  = "actions.conf"
)

// layers are the folders that are read, the one that wins last.
var layers = []string{".", "defaults", "site"}

// Default returns a program's built-in settings.
func Default(program Program) *Settings {
	settings, err := Load(program, "", nil)
	if err != nil {
		panic(err) // the table contradicts itself
	}
	return settings
}

// Load returns a program's defaults, overridden by the files at path, unless
// that is empty, then by sets, each NAME=VALUE, and then by the masters of the
// command line. Its errors are of type *inifile.Error.
//
// If path is a file, it holds the settings, and rules and actions are looked
// for beside it: rules that were passed over would open the server to all.
func Load(program Program, path string, sets []string, masters ...string) (*Settings, error) {
	given := newAssignments(program)
	l := &loader{
		given:   given,
		tcl:     &interpreter{settings: given, helpers: map[string]*helper{}},
		sources: sources{stamps: snapshot{}},
	}
	if path != "" {
		if err := l.readFiles(path); err != nil {
			return nil, err
		}
	}
	if err := given.assignFlags(sets, masters); err != nil {
		return nil, err
	}
	d, err := given.resolve()
	if err != nil {
		return nil, err
	}
	if path != "" {
		if err := l.findRules(d); err != nil {
			return nil, err
		}
		if !l.sources.anyFile() {
			d.Warnings = append(d.Warnings, path+": there is no configuration file here, so the defaults apply; check -c")
		}
	}
	d.ActionFiles, d.sources = l.actions, l.sources
	return d.Settings, nil
}

func (a *assignments) assignFlags(sets, masters []string) error {
	for _, set := range sets {
		name, text, found := strings.Cut(set, "=")
		if !found {
			return inifile.Errorf("--set", 0, "%q has no value; write --set NAME=VALUE", excerpt(set))
		}
		if err := a.assign(strings.TrimSpace(name), text, Origin{File: "--set"}); err != nil {
			return err
		}
	}
	if len(masters) == 0 {
		return nil
	}
	origin := Origin{File: "command line"}
	text, _ := a.text("feedmode")
	if mode, _ := strconv.Atoi(strings.TrimSpace(text)); !FeedMode(mode).Has(FeedMasters) {
		if err := a.assign("feedmode", strconv.Itoa(mode|int(FeedMasters)), origin); err != nil {
			return err
		}
	}
	return a.assign("masterservers", strings.Join(masters, " "), origin)
}

type loader struct {
	given   *assignments
	tcl     *interpreter
	dir     string
	rules   string // the last netfilter.conf that holds rules
	actions []string
	sources sources
}

func (l *loader) readFiles(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return inifile.Errorf(path, 0, "%w; give -c a configuration file or folder", errors.Unwrap(err))
	}
	l.dir = path
	names := []string{featuresFile, mainFile, rulesFile, actionsFile}
	if !info.IsDir() {
		l.dir, names = filepath.Dir(path), []string{rulesFile, actionsFile}
		l.sources.probe(path)
		if err := l.readFile(path, ""); err != nil {
			return err
		}
	}
	for _, layer := range layers {
		for _, name := range names {
			if file := filepath.Join(l.dir, layer, name); l.sources.probe(file) {
				if err := l.readFile(file, name); err != nil {
					return err
				}
			}
		}
	}
	return l.tcl.checkHelpers()
}

// readFile reads the file at path, which has the job of the one called name.
func (l *loader) readFile(path, name string) error {
	text, err := inifile.ReadFile(path)
	if err != nil {
		return err
	}
	switch syntax := inifile.Detect(text); {
	case syntax == inifile.Blank:
	case name == actionsFile:
		l.actions = append(l.actions, path)
	case syntax == inifile.Nbsp:
		return l.tcl.run(path, text)
	case name == rulesFile:
		l.rules = path
	default:
		return l.readINI(path, text)
	}
	return nil
}

func (l *loader) readINI(path, text string) error {
	sections, err := inifile.Parse(path, text)
	if err != nil {
		return err
	}
	for _, section := range sections {
		array := strings.ToLower(section.Name)
		if !slices.Contains([]string{"", "nbspd", "feature", "netfilter"}, array) {
			return inifile.Errorf(path, section.Line, "unknown section [%s]; settings go at the top or under [nbspd], features under [feature], and rules in %s", section.Name, rulesFile)
		}
		for _, entry := range section.Entries {
			name := entry.Key
			if array != "" && array != "nbspd" {
				name = array + "(" + entry.Key + ")"
				if !l.given.knows(name) && l.given.knows(entry.Key) {
					return inifile.Errorf(path, entry.Line, "%s does not belong under [%s]; move it above, or put [nbspd] before it", entry.Key, section.Name)
				}
			}
			if err := l.given.assign(name, entry.Value, Origin{path, entry.Line}); err != nil {
				return err
			}
		}
	}
	return nil
}
