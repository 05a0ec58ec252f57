package conf

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"example.com/nbspd/internal/inifile"
)

// ruleFiles are the places of the rules that are in Nbsp's syntax.
type ruleFiles struct {
	pre, rc, dir, post string
	overrides          []string
}

func (l *loader) findRules(d *draft) error {
	r := d.rules
	main := []string{r.rc}
	for _, dir := range r.overrides {
		main = append(main, filepath.Join(dir, filepath.Base(r.rc)))
	}
	l.sources.ruleDir = l.locate(r.dir)
	further, err := l.sources.listRules()
	if err != nil && (l.given.changed("netfilter(rcdir)") || !errors.Is(err, os.ErrNotExist)) {
		return inifile.Errorf(l.sources.ruleDir, 0, "the rules cannot be listed: %w; check netfilter(rcdir) and the folder's permissions", errors.Unwrap(err))
	}
	for _, path := range further {
		l.sources.probe(path)
	}
	pre, rc, post := l.lastOf(r.pre), l.lastOf(main...), l.lastOf(r.post)
	for _, place := range [][2]string{{"netfilter(prerc)", pre}, {"netfilter(rc)", rc}, {"netfilter(postrc)", post}} {
		if name, found := place[0], place[1]; found == "" && l.given.changed(name) {
			return d.Blame(name, errors.New("there is no such file; correct the path or remove the line"))
		}
	}
	files := slices.Concat([]string{l.rules, pre, rc}, further, []string{post})
	switch files = slices.DeleteFunc(files, func(path string) bool { return path == "" }); {
	case len(files) == 0:
	case d.Netfilter.Enabled:
		d.Netfilter.Files = files
	default:
		d.warn("feature(netfilter)", "the rules in "+files[0]+" are switched off, and every client gets everything")
	}
	return nil
}

// lastOf returns the last of the candidates that exists, or "".
func (l *loader) lastOf(candidates ...string) (found string) {
	for _, candidate := range candidates {
		if path := l.locate(candidate); l.sources.probe(path) {
			found = path
		}
	}
	return found
}

func (l *loader) locate(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.dir, path)
}

func (a *assignments) changed(name string) bool {
	text, _ := a.text(name)
	return text != a.rows[name].defaultFor(a.program)
}
