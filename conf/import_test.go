package conf

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
)

// wrappers work as Nbsp's stock files do: they name their own folder, turn
// features into the daemon's variables, and read the site's files last.
var wrappers = []string{
	"nbspd.conf", `set init "/usr/local/libexec/nbsp/features.init"
		if {[file exists $init]} { source $init }
		foreach layer {defaults site} {
			set file /usr/local/etc/nbsp/$layer/nbspd.conf
			if {[file exists $file]} { source $file }
		}`,
	"libexec/features.init", `array set feature {nbs1server 0 dafilter 1 emwinserver 0}
		foreach file [glob -nocomplain /usr/local/etc/nbsp/site/features.conf] { source $file }
		set servertype $feature(nbs1server)
		set filterlist [expr {$feature(dafilter) ? "/usr/local/libexec/nbsp/dafilter" : ""}]`,
	"defaults/nbspd.conf", `foreach file [glob -nocomplain [file dirname [info script]]/nbspd.conf.d/*.conf] { source $file }`,
	"netfilter.rc", `foreach file $netfilter(rcfiles) { source $file }`,
	"defaults/netfilter.rc", "lappend cond {1}\nlappend action {\n set allow(0) 1;\n break;\n}",
}

func importFiles(t *testing.T, files ...string) (*Imported, error) {
	dir := folder(t, files...)
	return NbspTree{dir, filepath.Join(dir, "libexec"), need.Program(t, "tclsh")}.Import(t.Context())
}

func TestImportWritesWhatDiffers(t *testing.T) {
	imported, err := importFiles(t, append(wrappers,
		"site/features.conf", "set feature(nbs1server) 1",
		"defaults/nbspd.conf.d/udp.conf", "set udprcvsize [expr 1024 * 1024]; return; set udprcvsize 1",
		"site/hosts", "a b",
		"site/nbspd.conf", `puts noise; clock format 0
			incr servertype 2; incr feedmode 2; set serverport 2210; set umask 23; set queuemaxhard [expr $spooldb_slots/2]
			foreach host [exec cat /usr/local/etc/nbsp/site/hosts] { lappend masterservers 1,$host }
			set acceptpatt {.*,!\+grib}; set devdir /usr/local/etc/nbsp/dev; set user ""`)...)
	must(t, err)
	same(t, "files", imported.Files, map[string]string{
		featuresFile: importHeading + "set feature(nbs1server) 1\nset feature(nbs2server) 1\nset feature(dafilter) 1\n",
		mainFile: importHeading + `set statedir /var/noaaport/nbspd-data
set feedmode 3
set group noaaport
set umask 027
set pidfile /var/run/nbsp/nbspd.pid
set spooldir /var/noaaport/nbsp/spool
set udprcvsize 1048576
set infeedfifogrp noaaport
set acceptpatt {.*,!\+grib}
set masterservers {1,a 1,b}
set devdir /usr/local/etc/nbsp/dev
`})
	same(t, "first note", imported.Notes[0], "left out, since they mean nothing to nbspd: queuemaxhard")
}

func TestImportFlattensRules(t *testing.T) {
	imported, err := importFiles(t, append(wrappers,
		"netfilter.conf", "set netfilter(allowdefault) 1; set barred {a b}",
		"site/netfilter.rc", `foreach host $barred { lappend cond {$rc(cat) == 1}; lappend action "set allow($host) 0" }`,
		"rc.d/net/x.rc", "")...)
	must(t, err)
	same(t, "files", slices.Sorted(maps.Keys(imported.Files)), []string{featuresFile, mainFile, "netfilter.rc", "rc.d/net/x.rc"})
	_, rules, _ := strings.Cut(imported.Files["netfilter.rc"], "\n")
	same(t, "rules", rules, "\nlappend cond {$rc(cat) == 1}\nlappend action {set allow(a) 0}\n"+
		"\nlappend cond {$rc(cat) == 1}\nlappend action {set allow(b) 0}\n")
	if !strings.Contains(imported.Files[mainFile], "set netfilter(allowdefault) 1") {
		t.Errorf("the default verdict is lost:\n%s", imported.Files[mainFile])
	}
}

func TestImportKeepsASiteWithNoRulesClosed(t *testing.T) {
	imported, err := importFiles(t, append(wrappers, "site/netfilter.rc", "# nobody")...)
	must(t, err)
	if _, ok := imported.Files["netfilter.rc"]; !ok {
		t.Error("with no netfilter.rc, every client would get everything")
	}
}

func TestImportReadsPlainFilesInTheirLayers(t *testing.T) {
	imported, err := importFiles(t, featuresFile, "if 1 {set feature(nbs1server) 1}", mainFile, "set serverport 1", "site/nbspd.conf", "incr serverport")
	must(t, err)
	s := mustLoad(t, folder(t, featuresFile, imported.Files[featuresFile], mainFile, imported.Files[mainFile]))
	same(t, "server", []any{s.Server.NBS1, s.Server.Port}, []any{true, 2})
}

func TestImportRefusals(t *testing.T) {
	for want, files := range map[string][]string{
		`site/nbspd.conf:2: invalid command name "sett"`: append(wrappers, "site/nbspd.conf", "\nsett a 1"),
		"1 conditions but 0 actions":                     append(wrappers, "site/netfilter.rc", "lappend cond 1"),
		"name its folder with --libexec":                 wrappers[:2],
		"name Nbsp's configuration folder":               nil,
		"this is INI":                                    {mainFile, "serverport = 1"},
		"remove the exit command":                        {mainFile, "exit"},
		"spooltype: \"4\" is not valid":                  {mainFile, "set spooltype 4"},
	} {
		_, err := importFiles(t, files...)
		wantError(t, err, want)
	}
	_, err := NbspTree{Path: folder(t, mainFile, ""), Tclsh: "/absent/tclsh"}.Import(t.Context())
	wantError(t, err, "install Tcl")
}
