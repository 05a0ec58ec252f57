package e2e

import (
	"os"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// Badger writes through mapped files, where a full disk is a fatal signal. The
// rig fails any test in which a node crashes.
func TestFault10DiskFilledFromOutside(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]func(*rig.Disk){
		"blocks": func(d *rig.Disk) { d.Fill(0) },
		"inodes": (*rig.Disk).FillInodes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := newFaultDisk(t, 64<<20, 1024)
			master := disk.Adopt(rig.NewMaster(t, "spool_max_size=2MB", "spool_check_interval_secs=1")).Start()
			slave := eagerSlave(t, master.Address())
			w, s := witnessAt(t, slave), newSupplier(t, master, sampleSize(2000))
			s.send(50)
			s.wantAll(w)
			// Each eviction frees a little, which the other program takes too.
			refused := func() bool {
				s.judgeSoFar(w)
				fill(disk)
				return s.try(20) != nil
			}
			need.Eventually(t, "a refusal", refused)
			master.WaitStatus("bad health", func(n report.Node) bool { return n.Health.Level == report.Critical })
			for _, stop := range []func(){func() { master.Kill() }, func() { master.Stop() }} {
				stop()
				fill(disk)
				master.Start()
				need.Eventually(t, "a refusal after a start on the full disk", refused)
			}
			disk.Release()
			s.send(50)
			s.wantAll(w)
			master.WaitStatus("good health", func(n report.Node) bool { return n.Health.Level != report.Critical })
		})
	}
}

func TestFault10SlaveOnAFullDiskLeavesTheBacklogUpstream(t *testing.T) {
	t.Parallel()
	disk, master := newFaultDisk(t, 64<<20, 1024), rig.Master(t)
	slave := disk.Adopt(rig.NewSlave(t, rig.Eager...).Set("spool_check_interval_secs=1"))
	slave.Masters = []string{master.Address()}
	w, s := witnessAt(t, slave.Start()), newSupplier(t, master, sampleSize(2000))
	s.wantAll(w)
	disk.Fill(0)
	s.send(100)
	slave.WaitStatus("a full spool", func(n report.Node) bool { return n.Spool.Full })
	disk.Release()
	s.wantAll(w)
}

func TestFault11DiskFails(t *testing.T) {
	t.Parallel()
	disk, inbox := newFaultDisk(t, 64<<20, 1024), rig.TempDir(t)
	master := disk.Adopt(rig.NewMaster(t, "inboxdir="+inbox, "inbox_settle_ms=10")).Start()
	s := newSupplier(t, master, sampleSize(2000))
	w := witnessOf(t, master.Address(), "reader", "")
	s.send(20)
	publisher, err := s.to.Publisher(t.Context())
	rig.Must(t, err)
	s.judgeSoFar(w)
	disk.Fail()

	p := s.next(21)
	rig.Must(t, os.WriteFile(inbox+"/file", p.Body, 0o644))
	if rig.Must(t, publisher.Publish(&p, nil)); publisher.Close() == nil {
		t.Error("a product was acknowledged by a failed disk")
	}
	w.leave() // its queue changes, which has Badger write
	need.Eventually(t, "the failures to be logged", func() bool {
		log := master.Log()
		return !master.Running() || strings.Contains(log, "cannot save the node's state") && strings.Contains(log, "nbspd.inbox")
	})
	if _, err := os.Stat(inbox + "/file"); err != nil {
		t.Errorf("a file left the inbox though it was not stored: %v", err)
	}
	master.Stop()
	disk.Reboot()
	master.Start().WaitSeq(21)
	w.attend(t)
	s.wantAll(w)
}
