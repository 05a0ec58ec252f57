package conf

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/internal/tcl"
)

var update = flag.Bool("update", false, "write the files that are generated from the table")

func TestGeneratedFiles(t *testing.T) {
	topics := (&draft{Settings: &Settings{}}).table()
	for path, want := range map[string]string{
		featuresFile:          shipped(featuresFile, featuresIntro, topics),
		mainFile:              shipped(mainFile, mainIntro, topics),
		"../docs/settings.md": reference(topics),
	} {
		if *update {
			write(t, path, want)
		}
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s is out of step with the table; run go generate ./conf", path)
		}
	}
}

func TestShippedFilesMakeAMasterWithDefaults(t *testing.T) {
	want := mustLoad(t, "", "feature(nbs1server)=1").effect()
	if got := mustLoad(t, ".").effect(); !reflect.DeepEqual(got, want) {
		t.Errorf("as shipped:\n got %+v\nwant %+v", got, want)
	}

	dir := t.TempDir()
	for _, name := range []string{featuresFile, mainFile} {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		write(t, filepath.Join(dir, name), regexp.MustCompile(`(?m)^#set `).ReplaceAllString(string(text), "set "))
	}
	s := mustLoad(t, dir)
	if got := s.effect(); !reflect.DeepEqual(got, want) {
		t.Errorf("with every line switched on:\n got %+v\nwant %+v", got, want)
	}
	for _, e := range s.entries {
		if !s.isSet(e.name) {
			t.Errorf("%s is not in the shipped files", e.name)
		}
	}
}

const featuresIntro = `# What this node does. A line that starts with #set shows a default.
#
# Put your changes in site/features.conf, which is read after this file and
# which an upgrade leaves alone. To check them: nbspd -C -c FOLDER
`

const mainIntro = `# The settings of nbspd and nbspslave. A line that starts with #set shows a default.
#
# Put your changes in site/nbspd.conf, which is read after this file and which an
# upgrade leaves alone. To check them: nbspd -C -c FOLDER
#
# Saving a file applies it at once, unless a setting needs a restart. Sizes and
# ages are written as 32GB and 24h.
`

func shipped(file, intro string, topics []topic) string {
	var b strings.Builder
	b.WriteString(intro)
	for _, topic := range topics {
		heading := "\n## " + topic.title + "\n"
		for _, s := range topic.settings {
			if homeOf(s.name) != file {
				continue
			}
			help, line := strings.ReplaceAll(s.help, "`", ""), "#set "+s.name+" "+s.def
			if !strings.HasPrefix(s.def, "$") {
				line = "#set " + s.name + " " + tcl.Quote(s.def)
			}
			if s.name == "feature(nbs1server)" {
				line = "set " + s.name + " 1"
			}
			if s.slaveDef != "" {
				help += " For nbspslave: " + s.slaveDef + "."
			}
			if !s.live {
				help += " Needs a restart."
			}
			fmt.Fprintf(&b, "%s\n%s%s\n", heading, wrap("# ", help), line)
			heading = ""
		}
	}
	return b.String()
}

func wrap(prefix, text string) string {
	return regexp.MustCompile(`(.{1,88})(?: |$)`).ReplaceAllString(text, prefix+"$1\n")
}

const referenceIntro = `# Settings

<!-- Generated from the table in conf/ by "go generate ./conf". -->

Every setting of nbspd and nbspslave. [Configuration](configuration.md) explains the files and how values are written.
A live setting is applied by a reload; the others need a restart.
`

func reference(topics []topic) string {
	var b strings.Builder
	b.WriteString(referenceIntro)
	for _, topic := range topics {
		fmt.Fprintf(&b, "\n## %s\n\n| Setting | Value | Default | Live | Meaning |\n|---|---|---|---|---|\n", topic.title)
		for _, s := range topic.settings {
			def := "empty"
			if s.def != "" {
				def = "`" + s.def + "`"
			}
			if s.slaveDef != "" {
				def += "; nbspslave `" + s.slaveDef + "`"
			}
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s | %s |\n", s.name, s.kind, def, map[bool]string{true: "yes", false: "no"}[s.live], s.help)
		}
	}
	rows := []string{fmt.Sprintf("| `%s` | the sum of 1 for `%s` and 2 for `%s` |\n", serverType, serverTypeBits[0], serverTypeBits[1])}
	for alias, name := range aliases {
		rows = append(rows, fmt.Sprintf("| `%s` | `%s` |\n", alias, name))
	}
	slices.Sort(rows)
	b.WriteString("\n## Nbsp's other names\n\n| Name | Sets |\n|---|---|\n" + strings.Join(rows, ""))
	b.WriteString("\n## Settings of Nbsp that mean nothing here\n\nThese are accepted, and named once in the log.\n\n")
	b.WriteString(wrap("", "`"+strings.Join(slices.Sorted(slices.Values(ignored)), "`, `")+"`."))
	return b.String()
}
