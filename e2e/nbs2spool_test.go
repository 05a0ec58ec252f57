package e2e

import (
	"os"
	"testing"

	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

func TestNBS2SlaveLeavesItsMastersFilesAlone(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, bothProtocols)
	slave := rig.Slave(t, rig.MasterEntry(nbs.NBS2, master.Address()), "spooldir="+master.Path("spool"), "spooldb_slots=1")
	master.WaitClients(1)
	slave.Pause()
	insertMetars(t, master, 1, 2, 3)
	before := map[string]os.FileInfo{}
	for name := range master.WaitFiles(3) {
		info, err := os.Stat(master.Path("spool", name))
		rig.Must(t, err)
		before[name] = info
	}
	slave.Resume()
	slave.WaitStatus("the slave to be done with them", func(s report.Node) bool { return s.Sinks[0].Done == 3 && s.Spool.FirstSeq == 3 })
	slave.Stop()
	for name, old := range before {
		if now, err := os.Stat(master.Path("spool", name)); err != nil || !os.SameFile(now, old) {
			t.Errorf("%s was replaced or removed: %v", name, err)
		}
	}
}
