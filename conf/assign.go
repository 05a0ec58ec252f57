package conf

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"example.com/nbspd/internal/inifile"
)

// An entry is a setting with the value that it ended up with.
type entry struct {
	name   string
	text   string // with no secret in it
	origin Origin
	parsed any // of a setting that is not live, to compare
}

func (s *Settings) entry(name string) *entry {
	return &s.entries[slices.IndexFunc(s.entries, func(e entry) bool { return e.name == name })]
}

// assignments collects what files and flags say, whatever their syntax.
type assignments struct {
	program Program
	rows    map[string]setting // bound to a draft that only serves to check values
	texts   map[string]string
	origins map[string]Origin
	ignored []string
}

func newAssignments(program Program) *assignments {
	a := &assignments{program, map[string]setting{}, map[string]string{}, map[string]Origin{}, nil}
	scratch := &draft{Settings: &Settings{}, masterPort: DefaultPort}
	for _, topic := range scratch.table() {
		for _, row := range topic.settings {
			a.rows[row.name] = row
		}
	}
	return a
}

func canonical(name string) string {
	name = strings.ToLower(name)
	return cmp.Or(aliases[name], name)
}

func (a *assignments) knows(name string) bool {
	name = canonical(name)
	_, ok := a.rows[name]
	return ok || name == serverType || slices.Contains(ignored, name)
}

// assign gives a setting its value. A bad one is an error even if a later one
// would win.
func (a *assignments) assign(name, text string, origin Origin) error {
	if !a.knows(name) {
		return a.unknown(name, origin)
	}
	key := canonical(name)
	var err error
	if row, ok := a.rows[key]; ok {
		err = row.set(text)
		a.origins[key] = origin
	} else if key == serverType {
		err = a.assignServerType(text, origin)
	} else if !slices.Contains(a.ignored, key) {
		a.ignored = append(a.ignored, key)
	}
	if err != nil {
		return inifile.Errorf(origin.File, origin.Line, "%s: %w", name, err)
	}
	a.texts[key] = text
	return nil
}

func (a *assignments) assignServerType(text string, origin Origin) error {
	var mask int
	err := intValue(&mask, 0, 7).set(text)
	for i, name := range serverTypeBits {
		bit := mask >> i & 1
		if _, ours := a.rows[name]; err == nil && (ours || bit == 1) {
			err = a.assign(name, strconv.Itoa(bit), origin)
		}
	}
	return err
}

// text returns what a setting holds so far.
func (a *assignments) text(name string) (string, bool) {
	name = canonical(name)
	if text, ok := a.texts[name]; ok {
		return text, true
	}
	row, ok := a.rows[name]
	return os.Expand(row.defaultFor(a.program), func(other string) string {
		text, _ := a.text(other)
		return strings.TrimSpace(text)
	}), ok
}

func (a *assignments) unknown(name string, origin Origin) error {
	name = excerpt(name)
	lower := strings.ToLower(name)
	_, bare, _ := strings.Cut(strings.TrimSuffix(lower, ")"), "(")
	names := slices.Concat(slices.Sorted(maps.Keys(a.rows)), slices.Sorted(maps.Keys(aliases)), []string{serverType}, ignored)
	distance := func(known string) int {
		if known == bare || known == "feature("+lower+")" {
			return 0
		}
		return levenshtein.ComputeDistance(lower, known)
	}
	nearest := slices.MinFunc(names, func(x, y string) int { return distance(x) - distance(y) })
	advice := "nbspd -C lists the settings"
	if distance(nearest) <= len(name)/2 {
		advice = fmt.Sprintf("did you mean %s?", nearest)
	}
	return inifile.Errorf(origin.File, origin.Line, "unknown setting %q; %s", name, advice)
}

// excerpt shortens misplaced text for an error, and keeps a URL's login out of it.
func excerpt(text string) string {
	if before, _, found := strings.Cut(text, "//"); found {
		text = before + "//..."
	}
	return fmt.Sprintf("%.60s", text)
}

// resolve parses every setting and works out what follows from them.
func (a *assignments) resolve() (*draft, error) {
	d := &draft{Settings: &Settings{program: a.program, origins: a.origins, Ignored: a.ignored}}
	for _, topic := range d.table() {
		for _, row := range topic.settings {
			text, _ := a.text(row.name)
			if err := row.set(text); err != nil {
				return nil, d.Blame(row.name, err)
			}
			if row.redact != nil {
				text = row.redact(text)
			}
			e := entry{name: row.name, text: strings.TrimSpace(text), origin: d.Origin(row.name)}
			if !row.live {
				e.parsed = row.get()
			}
			d.entries = append(d.entries, e)
		}
	}
	return d, d.combine()
}
