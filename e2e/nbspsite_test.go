package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

// wantRefusedStart requires a daemon to exit with an error that holds each text.
func wantRefusedStart(t *testing.T, node *rig.Node, texts ...string) {
	t.Helper()
	r := rig.Exec(t, node.Command())
	for _, text := range texts {
		if r.Code == 0 || !strings.Contains(r.Stderr, text) {
			t.Errorf("exit status %d, %q; want %q", r.Code, r.Stderr, text)
		}
	}
}

func TestNbspSiteUserGroupAndModes(t *testing.T) {
	t.Parallel()
	need.Root(t)
	nobody, err := user.Lookup("nobody")
	rig.Must(t, err)
	group, err := user.LookupGroup("daemon")
	rig.Must(t, err)
	further, err := user.LookupGroupId(nobody.Gid)
	rig.Must(t, err)

	master := rig.NewMaster(t, "user=nobody", "group=daemon,"+further.Name, "umask=003",
		"productmode=0646", "subdirmode=0757", "pidfilemode=0606",
		"feedmode=4", "infeedfifomode=0622", "infeedfifogrp="+further.Name)
	run := filepath.Dir(master.StateDir)
	rig.Must(t, os.Chmod(run, 0o777))
	pidfile, fifo := filepath.Join(run, "nbspd.pid"), filepath.Join(run, "infeed.fifo")
	awaitFifo(master.Set("pidfile="+pidfile, "infeedfifo="+fifo).Start())
	writeFifo(t, fifo, metarNotice(t, run, 1).AppendRecord(nil))
	master.WaitFiles(1)

	for path, want := range map[string]string{
		master.Path("spool", "kwbc", metarName(1)): "-rw-r--r-- " + nobody.Uid + ":" + group.Gid,
		master.Path("spool", "kwbc"):               "drwxr-xr-- " + nobody.Uid + ":" + group.Gid,
		fifo:                                       "prw--w--w- " + nobody.Uid + ":" + further.Gid,
	} {
		info, err := os.Stat(path)
		rig.Must(t, err)
		owner := info.Sys().(*syscall.Stat_t)
		if got := fmt.Sprintf("%v %d:%d", info.Mode(), owner.Uid, owner.Gid); got != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
	if info, err := os.Stat(pidfile); err != nil || info.Mode() != fs.FileMode(0o604) {
		t.Errorf("the pid file is %v, %v", info, err)
	}
}

func TestNbspSitePidfile(t *testing.T) {
	t.Parallel()
	pidfile := filepath.Join(rig.TempDir(t), "nbspd.pid")
	master := rig.Master(t, "pidfile="+pidfile)
	master.Kill()
	master.Start()
	wantRefusedStart(t, master, "another daemon")
	if text, err := os.ReadFile(pidfile); string(text) != strconv.Itoa(master.PID())+"\n" {
		t.Errorf("the pid file holds %q, %v; want %d", text, err, master.PID())
	}
	master.Stop()
	if _, err := os.Stat(pidfile); err == nil {
		t.Error("the pid file outlives a stop")
	}
}

func TestNbspSiteSpoolSizes(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "spooldb_slots=2")
	insertMetars(t, master, 1, 2, 3, 4)
	want := []string{rig.Sum([]byte(metarText(3))), rig.Sum([]byte(metarText(4)))}
	slices.Sort(want)
	rig.Eventually(t, "the oldest files to go", func() bool {
		return len(rig.FileNames(t, master.Path("spool"))) == 2 &&
			slices.Equal(slices.Sorted(maps.Values(rig.Files(t, master.Path("spool")))), want)
	})

	memory := rig.Master(t, "spooltype=2", "mspoolbdb_dbcache_mb=16", "mspoolbdb_ndb=2", "mspoolbdb_maxsize_per128=96")
	if limit := memory.Status().Spool.Limit; limit != 24<<20 {
		t.Errorf("the spool in memory holds %d bytes", limit)
	}
}

func TestNbspSiteServerAcceptPattern(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "serverqacceptpatt=^kwbc,!_sdus")
	c := dialNBS(t, master.Address(), "NBS1")
	master.WaitClients(1)
	for _, heading := range []string{"SAUS70 KBOX", "SDUS51 KWBC"} {
		master.Insert([]byte(heading + " 261200\r\r\n"))
	}
	insertMetars(t, master, 1)
	c.want(1)
	master.WaitFiles(3)
}

func TestNbspSiteRules(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t).
		WriteConfig("defaults/netfilter.rc", "lappend cond 1\nlappend action {set allow(0) 1}\n").
		WriteConfig("site/netfilter.rc", `
lappend cond {[regexp -nocase {metar [12]} $rc(body)] && $serverinfo(clientip) eq "127.0.0.1"}
lappend action {set allow(0) 1; break;}
lappend cond {[regexp {METAR 1} $rc(body)]}
lappend action {set allow(0) 0}
`).
		WriteConfig("rc.d/net/late.rc", `
lappend cond {[regexp {METAR [24]} $rc(body)]}
lappend action {set allow(0) 0}
lappend cond {[regexp {METAR 4} $rc(body)] && $rc(WMOID) ne "SDUS51"}
lappend action {set allow(127.0.0.1) 1}
`).Start()
	c := dialNBS(t, master.Address(), "NBS1")
	master.WaitClients(1)
	insertMetars(t, master, 1, 2, 3, 4)
	c.want(1, 4)

	for n, want := range map[int]string{1: "allowed: .*site/netfilter.rc:2 ", 2: "denied: .*late.rc:2 ", 3: "denied: ", 4: "allowed: .*late.rc:4 "} {
		got := rig.Output(t, rig.Command(t, "nbspctl", "explain", "-c", master.Config, "127.0.0.1", metarNotice(t, rig.TempDir(t), n).Path))
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("of bulletin %d, explain says:\n%swant %q", n, got, want)
		}
	}

	master.WriteConfig("rc.d/net/late.rc", "lappend cond {[regexp {METAR 6} $rc(body)]}\nlappend action {set allow(0) 1}\n").Ctl("reload")
	insertMetars(t, master, 5, 6)
	c.want(6)

	master.Stop()
	wantRefusedStart(t, master.WriteConfig("rc.d/net/late.rc", "\nlappend cond {[file exists /x]}\nlappend action break\n"), "late.rc:2")
	master.WriteConfig("rc.d/net/late.rc", "")
	wantRefusedStart(t, master.WriteConfig("netfilter.conf", "[all]\nclients = *\nrule = allow\n"), "netfilter.conf", "netfilter.rc")
}

func TestNbspSiteThatWasClosedStaysClosed(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t).WriteConfig("hosts.allow", "nbspd: 192.0.2.7\n").WriteConfig("hosts.deny", "# the rest\nALL: ALL\n")
	master.Set("hosts_allow_file="+filepath.Join(master.Config, "hosts.allow"), "hosts_deny_file="+filepath.Join(master.Config, "hosts.deny"))
	wantRefusedStart(t, master, "hosts.deny:2", "server_allow")

	master.WriteConfig("nbspd.conf", "set server_allow 127.0.0.0/8\n").Start()
	admitted := dialNBS(t, master.Address(), "NBS1")
	master.WaitClients(1)
	insertMetars(t, master, 1)
	admitted.want(1)

	for i, lists := range []string{"set server_allow 192.0.2.7\n", "set server_allow *\nset server_deny 127.0.0.1\n"} {
		master.WriteConfig("nbspd.conf", lists).Ctl("reload")
		insertMetars(t, master, 2+i)
		for _, c := range []*nbsClient{admitted, dialNBS(t, master.Address(), "NBS1")} {
			if got, _ := io.ReadAll(c.conn); strings.Contains(string(got), "METAR") {
				t.Errorf("with %q, a client got %q", lists, got)
			}
		}
	}
	if r := master.WriteConfig("nbspd.conf", "# no lists\n").TryCtl("reload"); r.Code == 0 {
		t.Error("a reload has opened the server")
	}
}

func TestNbspSiteIsImportedAndRuns(t *testing.T) {
	t.Parallel()
	need.Program(t, "tclsh")
	home := rig.TempDir(t)
	old := rig.NewMaster(t).
		WriteConfig("nbspd.conf", fmt.Sprintf(`set home {%s}
foreach name {user group infeedfifogrp} { set $name "" }
foreach name {spooldir devdir pidfile} { set $name [file join $home $name] }
set servertype 1
`, home)).
		WriteConfig("site/netfilter.rc", `foreach n {1 3} {
  lappend cond "\[regexp {METAR $n} \$rc(body)\]"
  lappend action {set allow(0) 1}
}
`)
	wantRefusedStart(t, old, "nbspd.conf:", "nbspctl import")

	master := rig.NewMaster(t).Unset("feature(nbs1server)")
	master.Config = filepath.Join(home, "imported")
	rig.Output(t, rig.Command(t, "nbspctl", "import", old.Config, "--output", master.Config))
	c := dialNBS(t, master.Start().Address(), "NBS1")
	master.WaitClients(1)
	insertMetars(t, master, 1, 2, 3)
	c.want(1, 3)
	rig.Eventually(t, "the files in the old spooldir", func() bool { return len(rig.FileNames(t, filepath.Join(home, "spooldir"))) == 3 })
}

func TestNbspSiteMasterOptionsOverrideSlaveSettings(t *testing.T) {
	t.Parallel()
	master := replayNBS(t, nbs.NBS1, nil)
	slave := rig.Slave(t, master+",x,1", "slave_read_timeout_secs=1", "slave_read_timeout_retry=600")
	slave.WaitLog("nothing came for 2s")
}
