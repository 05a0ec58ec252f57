package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func waitSpoolLimit(node *rig.Node, limit int64) {
	node.WaitStatus("the new limit", func(n report.Node) bool { return n.Spool.Limit == limit && n.Config.Error == "" })
}

// reconfigure replaces a node's settings file and applies it.
func reconfigure(node *rig.Node, lines ...string) {
	node.WriteConfig("nbspd.conf", strings.Join(lines, "\n")+"\n").Ctl("reload")
}

func TestFault19ReloadUnderLoad(t *testing.T) {
	t.Parallel()
	const allowAll = "[all]\nclients = *\nrule = allow\n"
	master := rig.NewMaster(t).WriteConfig("nbspd.conf", "spool_max_size = 10MB\n").WriteConfig("netfilter.conf", allowAll).Start()
	w, s := witnessOf(t, master.Address(), "reader", ""), newSupplier(t, master, mixedSampleSizes)
	stop := s.stream(20, 20*time.Millisecond, w)
	path := filepath.Join(master.Config, "nbspd.conf")

	master.WriteConfig("nbspd.conf", "spool_max_size = 11MB\nclient_write_timeout_ms = 9000\nclientoptions = 127.0.0.1,9000,2,7,7\n")
	waitSpoolLimit(master, 11e6)

	for _, bad := range []struct{ file, text, cause string }{
		{"nbspd.conf", "spool_max_size = 12MB\nspool_retention = soon\n", "nbspd.conf:2"},
		{"nbspd.conf", "spool_max_size = 12MB\numask = 077\n", "umask needs a restart"},
		// All or nothing: the good settings beside the bad rule must wait too.
		{"netfilter.conf", "[all]\nclients = *\nrule = deny wmoid=(\n", "netfilter.conf:3"},
	} {
		if master.WriteConfig(bad.file, bad.text); bad.file != "nbspd.conf" {
			master.WriteConfig("nbspd.conf", "spool_max_size = 12MB\n")
		}
		if r := master.TryCtl("reload"); r.Code == 0 || !strings.Contains(r.Stderr, bad.cause) {
			t.Errorf("reload should blame %q: %+v", bad.cause, r)
		}
		if status := master.Status(); status.Spool.Limit != 11e6 || status.Config.Error == "" {
			t.Errorf("after %q the limit is %d, and the error %q", bad.text, status.Spool.Limit, status.Config.Error)
		}
		master.WaitLog(bad.cause)
	}
	master.WriteConfig("netfilter.conf", allowAll)
	waitSpoolLimit(master, 12e6)

	half, err := os.Create(path)
	rig.Must(t, err)
	_, err = half.WriteString("spool_max_size = 13MB\n")
	rig.Must(t, err)
	master.WaitLog("still being written")
	waitSpoolLimit(master, 12e6)
	_, err = half.WriteString("spool_retain_mode = drop_new\n")
	rig.Must(t, err)
	rig.Must(t, half.Close())
	waitSpoolLimit(master, 13e6)

	rig.Must(t, os.WriteFile(path, nil, 0o644))
	master.WaitLog("is empty or gone")
	waitSpoolLimit(master, 13e6)
	master.Signal(syscall.SIGHUP) // which confirms it
	master.WaitStatus("the default mode", func(n report.Node) bool { return n.Spool.RetainMode == "drop_old" })

	stop()
	if s.wantAll(w); w.dials.Load() != 1 {
		t.Errorf("the client had to connect %d times", w.dials.Load())
	}
}

func TestReloadChangesMastersAndLogLevel(t *testing.T) {
	t.Parallel()
	first, second := rig.Master(t), rig.Master(t)
	slave := rig.NewSlave(t).WriteConfig("nbspd.conf", "masterservers = "+first.Address()+"\n").Start()
	w, s := witnessAt(t, slave), newSupplier(t, first, sampleSize(100))
	s.wantAll(w)
	reconfigure(slave, "masterservers = "+first.Address()+" "+second.Address())
	second.WaitClients(1)
	s.wantAll(w)
	if count := strings.Count(first.Log(), "client connected"); count != 1 {
		t.Errorf("the master that stayed was dialled %d times", count)
	}
	reconfigure(slave, "masterservers = "+second.Address(), "log_level = error")
	first.WaitClients(0)
	s.to = newSupplier(t, second, nil).to
	s.wantAll(w)
	log := slave.Log()
	if slave.Ctl("reload"); slave.Log() != log {
		t.Errorf("the log level did not change:\n%s", slave.Log())
	}
}

func TestReloadSwitchesBetweenDiskAndMemory(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t).WriteConfig("nbspd.conf", "feature(spooltype) = 1\n").Start()
	away, present := witnessOf(t, master.Address(), "away", ""), witnessOf(t, master.Address(), "present", "")
	s := newSupplier(t, master, mixedSampleSizes)
	for _, to := range []struct{ spoolType, retention string }{{"2", "memory"}, {"1", "size"}, {"3", "memory"}, {"1", "size"}} {
		away.leave()
		s.send(100)
		reconfigure(master, "feature(spooltype) = "+to.spoolType)
		s.send(100)
		if spool := master.Status().Spool; spool.Retention != to.retention || spool.Draining == 0 {
			t.Errorf("after the switch to type %s: %+v", to.spoolType, spool)
		}
		away.attend(t)
		s.wantAll(away, present)
		master.WaitStatus("the old buffer to be released", func(n report.Node) bool { return n.Spool.Draining == 0 })
		if to.spoolType == "2" {
			need.Eventually(t, "the disk to be given back", func() bool {
				_, err := os.Stat(master.Path("db", "state"))
				return err != nil && len(segmentsOf(t, master))+len(rig.FileNames(t, master.Path("spool"))) == 0
			})
		}
	}
	if present.dials.Load() != 1 {
		t.Errorf("a client had to connect %d times", present.dials.Load())
	}
	master.Kill()
	master.Start()
	s.wantAll(away, present)
}

func TestReloadPurgesAGrowingBacklog(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t, "spool_purge_on_overload=1").WriteConfig("nbspd.conf", "feature(spooltype) = 1\n").Start()
	w, s := witnessOf(t, master.Address(), "away", ""), newSupplier(t, master, sampleSize(100))
	w.leave()
	// A stall of the host can hide the growth for a second, so it may take another try.
	need.Eventually(t, "a purge", func() bool {
		reconfigure(master, "feature(spooltype) = 1")
		for began := time.Now(); time.Since(began) < 4*time.Second; time.Sleep(50 * time.Millisecond) {
			s.send(1)
		}
		reconfigure(master, "feature(spooltype) = 2")
		return strings.Contains(master.Log(), "purging the disk backlog")
	})
	w.attend(t)
	s.wantGap(w, feed.GapEvicted)
}

func TestReloadLowersTheLimitAndDropsOnlyWhatItMust(t *testing.T) {
	t.Parallel()
	master := rig.NewMaster(t).WriteConfig("nbspd.conf", "spool_max_size = 2GB\n").Start()
	w, s := witnessOf(t, master.Address(), "away", ""), newSupplier(t, master, sampleSize(20_000))
	w.leave()
	s.send(250)
	master.WaitFiles(250)
	reconfigure(master, "spool_max_size = 6MB")
	spool := master.Status().Spool
	if spool.Used > 6e6 || spool.Used < 5.5e6 {
		t.Errorf("of 10 MB, %d bytes are left under a limit of 6 MB", spool.Used)
	}
	need.Eventually(t, "a plain file for each product that is left, and no other", func() bool {
		return len(rig.FileNames(t, master.Path("spool"))) == int(spool.LastSeq-spool.FirstSeq+1)
	})
	master.Kill()
	master.Start()
	w.attend(t)
	s.judgeSoFar(w)
	if got := s.wantGap(w, feed.GapEvicted); got.Announced != int(spool.FirstSeq-1) {
		t.Errorf("the spool began at %d: %v", spool.FirstSeq, got)
	}
}
