package conf

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"example.com/nbspd/internal/tcl"
)

// An Imported is a configuration of Nbsp rewritten as plain files.
type Imported struct {
	Files map[string]string // text, by path in the new folder
	Notes []string          // what the operator should know or do
}

// nbspDefaults are those of Nbsp that differ from ours and that the programs
// around a site rely on.
var nbspDefaults = map[string]string{
	"user": "noaaport", "group": "noaaport", "infeedfifogrp": "noaaport", "home": "/var/noaaport",
	"spooldir": "/var/noaaport/nbsp/spool", "devdir": "/var/noaaport/nbsp/dev", "pidfile": "/var/run/nbsp/nbspd.pid",
}

// Import has tclsh evaluate the tree, which runs whatever its files say, and
// returns files that hold only what differs from nbspd's defaults.
func (t NbspTree) Import(ctx context.Context) (*Imported, error) {
	found, err := t.evaluate(ctx, presets())
	if err != nil {
		return nil, err
	}
	values := maps.Clone(nbspDefaults)
	maps.Copy(values, found.variables)
	if values["statedir"] == "" {
		values["statedir"] = filepath.Join(cmp.Or(values["home"], nbspDefaults["home"]), "nbspd-data")
	}
	delete(values, "home")

	given, err := assignVariables(values, Origin{File: t.Path})
	if err != nil {
		return nil, err
	}
	d, err := given.resolve()
	if err != nil {
		return nil, err
	}
	given.minimise(d.Settings)

	imported := &Imported{Files: given.plainFiles(d.entries), Notes: slices.Clone(d.Warnings)}
	imported.addRules(found.rules)
	if given.ignored != nil {
		imported.note("left out, since they mean nothing to nbspd: %s", strings.Join(given.ignored, ", "))
	}
	if d.Server.Enabled() && !d.isSet("servername") {
		imported.note("Nbsp listened on the address of the host's name, and nbspd listens on all; set servername to narrow that")
	}
	if d.Spool.Type.InMemory() && !d.Netfilter.Enabled {
		imported.note("the rules are off, as Nbsp has them with a spool in memory; set feature(netfilter) to 1 to use them")
	}
	return imported, nil
}

func (i *Imported) note(format string, args ...any) {
	i.Notes = append(i.Notes, fmt.Sprintf(format, args...))
}

// presets are the variables that Nbsp's files can read without setting them,
// as names and values in turn.
func presets() []string {
	values := maps.Clone(nbspDefaults)
	for name, row := range newAssignments(Nbspd).rows {
		if _, ok := tcl.ParseNumber(row.def); ok && !strings.Contains(name, "(") {
			values[name] = row.def
		}
	}
	values["spooldb_slots"] = "262144"
	var list []string
	for name, value := range values {
		list = append(list, name, value)
	}
	return list
}

// assignVariables takes the features first, since in Nbsp they only serve to
// work out the daemon's own variables.
func assignVariables(values map[string]string, origin Origin) (*assignments, error) {
	given := newAssignments(Nbspd)
	for _, features := range []bool{true, false} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			// Nbsp passes over any other name, even one that differs only in case.
			if strings.HasPrefix(name, "feature(") != features || !given.knows(name) || name != strings.ToLower(name) {
				continue
			}
			text := given.fromTcl(name, values[name])
			if n, ok := tcl.ParseNumber(text); ok && given.rows[name].kind == "mode" {
				text = fmt.Sprintf("%#o", n.Int)
			}
			if name == "feature(emwinserver)" && text == "0" {
				continue
			}
			if err := given.assign(name, text, origin); err != nil {
				return nil, err
			}
		}
	}
	return given, nil
}

// minimise removes each assignment that the settings come out the same without.
func (a *assignments) minimise(want *Settings) {
	// Features read better than the filterlist that they add up to.
	for _, name := range append([]string{"filterlist"}, slices.Sorted(maps.Keys(a.origins))...) {
		without := *a
		without.texts, without.origins = maps.Clone(a.texts), maps.Clone(a.origins)
		delete(without.texts, name)
		delete(without.origins, name)
		if d, err := without.resolve(); err == nil && reflect.DeepEqual(d.effect(), want.effect()) {
			*a = without
		}
	}
}

// effect returns the settings without the record of how they came about.
func (s *Settings) effect() Settings {
	bare := *s
	bare.Ignored, bare.Warnings, bare.entries, bare.origins, bare.sources = nil, nil, nil, nil, sources{}
	return bare
}

const importHeading = "# Written by nbspctl import: what differs from the defaults of nbspd.\n\n"

func (a *assignments) plainFiles(order []entry) map[string]string {
	files := map[string]string{featuresFile: importHeading, mainFile: importHeading}
	for _, e := range order {
		if _, given := a.origins[e.name]; given {
			files[homeOf(e.name)] += "set " + e.name + " " + tcl.Quote(a.texts[e.name]) + "\n"
		}
	}
	return files
}

// homeOf returns the file in which a setting is usually written.
func homeOf(name string) string {
	if strings.HasPrefix(name, "feature(") {
		return featuresFile
	}
	return mainFile
}

func (i *Imported) addRules(sets []ruleSet) {
	if len(sets) == 1 && sets[0].allowsAll() {
		return
	}
	for _, set := range sets {
		var b strings.Builder
		fmt.Fprintf(&b, "# Written by nbspctl import from %s.\n", strings.ReplaceAll(set.from, "\n", " "))
		for n, condition := range set.conditions {
			fmt.Fprintf(&b, "\nlappend cond %s\nlappend action %s\n", tcl.Quote(condition), tcl.Quote(set.actions[n]))
		}
		i.Files[set.place] = b.String()
	}
}

// allowsAll recognises the rules that Nbsp is shipped with.
func (r ruleSet) allowsAll() bool {
	if r.conditions == nil || strings.TrimSpace(r.conditions[0]) != "1" {
		return false
	}
	action := strings.Join(splitList(r.actions[0], ";"), " ")
	return action == "set allow(0) 1 break" || action == "set allow(0) 1" && len(r.conditions) == 1
}
