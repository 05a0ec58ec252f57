package rig

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"example.com/nbspd/feed/nbs"
)

// An Nbsp is the real Nbsp daemon, to test and measure against. All its files
// are in a folder of its own, and it joins no multicast group unless feedmode says so.
type Nbsp struct {
	// Process is the latest start, or nil. Its log covers the earlier ones too.
	*Process

	SpoolDir string
	Fifo     string

	t        T
	binary   string
	dir      string
	settings map[string]string
}

// NewNbsp prepares the Nbsp at the path binary as a master on a free loopback
// port, fed by its fifo, with filters and netfilter off. Each setting is
// NAME=VALUE, with a name of the daemon's own, such as servertype.
func NewNbsp(t T, binary string, settings ...string) *Nbsp {
	t.Helper()
	dir := TempDir(t)
	n := &Nbsp{
		SpoolDir: filepath.Join(dir, "spool"), Fifo: filepath.Join(dir, "infeed.fifo"),
		t: t, binary: binary, dir: dir,
	}
	group, err := user.LookupGroupId(strconv.Itoa(os.Getgid()))
	Must(t, err)
	n.settings = map[string]string{
		"user": "", "group": "", "home": dir,
		"startscript": "", "stopscript": "", "scheduler": "/usr/bin/true", "emwinfilter": "",
		"httpd_enable": "0", "netfilter_enable": "0", "filterserver_enable": "0", "filterlist": "",
		"servertype": "3", "servername": "127.0.0.1", "serverport": FreePort(t),
		"feedmode": "4", "infeedfifo": n.Fifo, "infeedfifogrp": group.Name,
		"spooldir": n.SpoolDir,
	}
	for name := range strings.FieldsSeq(`dbhome devdir spooldb_fname pidfile qstatefifo emwinfilter_fifo
		mspoolbdb_panicfile mspoolbdb_dbstats_logfile statusfile missinglogfile rtxlogfile qstatelogfile qdbstatslogfile
		serverstatefile serveractivefile serverthreadsfile filterserver_statefile slavestatsfile`) {
		n.settings[name] = filepath.Join(dir, name)
	}
	t.Cleanup(func() {
		if n.Process != nil {
			n.Kill() // a clean stop takes it five seconds
		}
		showOnFailure(t, "Nbsp in "+dir, n.logPath())
	})
	return n.Set(settings...)
}

// SlaveOf makes n a slave of one master, with no server of its own.
func (n *Nbsp) SlaveOf(protocol nbs.Protocol, address string) *Nbsp {
	return n.Set("servertype=0", "feedmode=2", "masterservers="+MasterEntry(protocol, address))
}

// MasterEntry returns host:port as an entry of masterservers.
func MasterEntry(protocol nbs.Protocol, address string) string {
	i := strings.LastIndexByte(address, ':')
	return fmt.Sprintf("%d,%s,%s", protocol, address[:i], address[i+1:])
}

// Set adds or replaces NAME=VALUE settings, for the next start.
func (n *Nbsp) Set(settings ...string) *Nbsp {
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		n.settings[name] = value
	}
	return n
}

// Address returns the host:port of its server.
func (n *Nbsp) Address() string {
	return net.JoinHostPort(n.settings["servername"], n.settings["serverport"])
}

func (n *Nbsp) logPath() string { return filepath.Join(n.dir, "log") }

// Start starts the daemon and waits until it reads its feed.
func (n *Nbsp) Start() *Nbsp {
	n.t.Helper()
	var config strings.Builder
	for _, name := range slices.Sorted(maps.Keys(n.settings)) {
		fmt.Fprintf(&config, "set %s {%s}\n", name, n.settings[name])
	}
	path := filepath.Join(n.dir, "nbspd.conf")
	Must(n.t, os.WriteFile(path, []byte(config.String()), 0o644))
	for _, name := range []string{"spooldir", "dbhome", "devdir"} {
		Must(n.t, os.MkdirAll(n.settings[name], 0o755))
	}
	Must(n.t, os.RemoveAll(n.settings["pidfile"])) // one left by a crash would stop it

	ready := "Spawned slave thread"
	if n.settings["feedmode"] == "1" {
		ready = "Spawned reader thread"
	}
	before := strings.Count(readLog(n.logPath()), ready)
	// Twice -D keeps it in the foreground and sends its log to standard error.
	n.Process = startLogged(n.t, exec.Command(n.binary, "-D", "-D", "-c", path), n.logPath())
	Eventually(n.t, "Nbsp to be ready", func() bool {
		if !n.Running() {
			n.t.Fatalf("Nbsp did not start: %v", n.cmd.ProcessState)
		}
		_, err := os.Stat(n.Fifo)
		return strings.Count(n.Log(), ready) > before && (err == nil || n.settings["feedmode"] != "4")
	})
	return n
}

// WaitClients waits until count clients have been given a queue since the
// first start. That takes seconds, and earlier products never reach them.
func (n *Nbsp) WaitClients(count int) {
	n.t.Helper()
	Eventually(n.t, fmt.Sprintf("Nbsp to serve %d clients", count), func() bool {
		return strings.Count(n.Log(), "Spawned client thread") >= count
	})
}

// Announce tells the daemon, through its fifo, of files that exist already.
func (n *Nbsp) Announce(notices ...nbs.Notice) {
	n.t.Helper()
	var records []byte
	for _, notice := range notices {
		records = notice.AppendRecord(records)
	}
	fifo, err := os.OpenFile(n.Fifo, os.O_WRONLY, 0)
	Must(n.t, err)
	defer fifo.Close()
	_, err = fifo.Write(records)
	Must(n.t, err)
}
