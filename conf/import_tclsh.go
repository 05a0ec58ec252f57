package conf

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/nbspd/internal/inifile"
	"example.com/nbspd/internal/tcl"
)

//go:embed import.tcl
var importScript []byte

// An NbspTree is a configuration of Nbsp and what it takes to evaluate it.
type NbspTree struct {
	Path    string // the folder, or one file of settings in it
	Libexec string // the folder of Nbsp's features.init
	Tclsh   string
}

// evaluated is what import.tcl found.
type evaluated struct {
	variables map[string]string
	rules     []ruleSet
	stock     bool // whether Nbsp's own nbspd.conf drove the evaluation
}

type ruleSet struct {
	place, from         string
	conditions, actions []string
}

// evaluateTime is far more than any configuration that ends needs.
const evaluateTime = time.Minute

func (t NbspTree) evaluate(ctx context.Context, presets []string) (*evaluated, error) {
	path, err := filepath.Abs(t.Path)
	if err != nil {
		return nil, err
	}
	dir, files := path, inLayers(path, featuresFile, mainFile)
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		dir, files = filepath.Dir(path), []string{path}
	}
	if files == nil {
		return nil, fmt.Errorf("%s has no %s or %s; name Nbsp's configuration folder, usually /usr/local/etc/nbsp", t.Path, mainFile, featuresFile)
	}
	libexec, err := filepath.Abs(t.Libexec)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir+libexec, `$[]{}"\`) {
		return nil, errors.New(`a folder's name has one of $ [ ] { } " \, which mean something to Tcl; copy it to a plainer path`)
	}
	found := &evaluated{variables: map[string]string{}}
	for _, file := range files {
		text, err := inifile.ReadFile(file)
		switch {
		case err != nil:
			return nil, err
		case inifile.Detect(text) == inifile.INI:
			return nil, inifile.Errorf(file, 0, "this is INI, which nbspd reads as it is; import only what Nbsp reads")
		case !found.stock && strings.Contains(text, `/features.init"`):
			// Nbsp's own file reads all the others.
			found.stock, files = true, []string{file}
		}
	}
	if _, err := os.Stat(filepath.Join(libexec, "features.init")); found.stock && err != nil {
		return nil, fmt.Errorf("Nbsp's features.init is not in %s; name its folder with --libexec", libexec) //nolint:staticcheck // a name
	}
	output, err := t.run(ctx, dir, libexec, tcl.List(files...), tcl.List(inLayers(dir, rulesFile)...), tcl.List(presets...))
	if err != nil {
		return nil, err
	}
	return found, found.parse(output)
}

func inLayers(dir string, names ...string) []string {
	var paths []string
	for _, layer := range layers {
		for _, name := range names {
			path := filepath.Join(dir, layer, name)
			if _, err := os.Stat(path); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (t NbspTree) run(ctx context.Context, args ...string) (string, error) {
	scratch, err := os.MkdirTemp("", "nbspctl-import")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	script, result := filepath.Join(scratch, "import.tcl"), filepath.Join(scratch, "result")
	if err := os.WriteFile(script, importScript, 0o600); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, evaluateTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, t.Tclsh, append([]string{script, result}, args...)...)
	cmd.WaitDelay = time.Second
	var complaints strings.Builder
	cmd.Stderr = &complaints
	runErr := cmd.Run()
	output, readErr := os.ReadFile(result)
	switch {
	case cmd.ProcessState == nil:
		return "", fmt.Errorf("%w; install Tcl, or name its shell with --tclsh", runErr)
	case ctx.Err() != nil:
		return "", fmt.Errorf("tclsh was stopped (%w); look for an endless loop in the files", ctx.Err())
	case runErr != nil:
		return "", fmt.Errorf("%s; Nbsp could not read this either, so correct it first", strings.TrimSpace(complaints.String()))
	case readErr != nil:
		return "", errors.New("tclsh ended before the last file; remove the exit command from the configuration")
	}
	return string(output), nil
}

func (e *evaluated) parse(output string) (err error) {
	split := func(list string) []string {
		elements, fault := tcl.SplitList(list)
		err = errors.Join(err, fault)
		return elements
	}
	parts := split(output)
	if len(parts) != 2 {
		return errors.New("tclsh gave a result that cannot be read; check --tclsh")
	}
	for pair := range slices.Chunk(split(parts[0]), 2) {
		e.variables[pair[0]] = pair[len(pair)-1]
	}
	for rest := split(parts[1]); len(rest) >= 4; rest = rest[4:] {
		set := ruleSet{rest[0], rest[1], split(rest[2]), split(rest[3])}
		if len(set.conditions) != len(set.actions) {
			return inifile.Errorf(set.from, 0, "%d conditions but %d actions; give each condition one", len(set.conditions), len(set.actions))
		}
		e.rules = append(e.rules, set)
	}
	return err
}
