package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// fifoMaster starts a master with an infeed fifo in a folder that tests may fill.
func fifoMaster(t *testing.T) (master *rig.Node, fifo string) {
	fifo = filepath.Join(rig.TempDir(t), "infeed.fifo")
	master = rig.Master(t, "feedmode=4", "infeedfifo="+fifo)
	awaitFifo(master)
	return master, fifo
}

func awaitFifo(node *rig.Node) {
	node.WaitStatus("the fifo to open", func(s report.Node) bool {
		return len(s.Masters) == 1 && s.Masters[0].State == report.Connected
	})
}

func metarName(n int) string { return fmt.Sprintf("kwbc_saus70+metar.261200_%d", n) }

// metarNotice writes a numbered bulletin into dir, and returns its notice.
func metarNotice(t *testing.T, dir string, n int) nbs.Notice {
	path := filepath.Join(dir, metarName(n))
	rig.Must(t, os.WriteFile(path, []byte(metarText(n)), 0o644))
	return nbs.Notice{SBN: feed.SBN{Number: uint32(n), Type: 4}, FName: "kwbc_saus70+metar", Path: path}
}

func nbspinsert(t *testing.T, fifo, path string, n int) *exec.Cmd {
	cmd := rig.Command(t, "nbspinsert", "-i", "-f", fifo, strconv.Itoa(n), "4", "1", "0", "0", "kwbc_saus70+metar", path)
	return rig.WithInput(cmd, strings.NewReader(metarText(n)))
}

func writeFifo(t *testing.T, fifo string, data []byte) {
	w, err := os.OpenFile(fifo, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	rig.Must(t, err)
	defer w.Close()
	_, err = w.Write(data)
	rig.Must(t, err)
}

func TestFifoTakesSixteenWriters(t *testing.T) {
	t.Parallel()
	const writers, each = 16, 8
	master, fifo := fifoMaster(t)
	want := map[string]string{}
	var wg sync.WaitGroup
	for w := range writers {
		var commands []*exec.Cmd
		for n := w * each; n < (w+1)*each; n++ {
			want["kwbc/"+metarName(n)] = rig.Sum([]byte(metarText(n)))
			commands = append(commands, nbspinsert(t, fifo, filepath.Join(filepath.Dir(fifo), "kwbc", metarName(n)), n))
		}
		wg.Go(func() {
			for _, cmd := range commands {
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	wg.Wait()
	if !maps.Equal(master.WaitFiles(len(want)), want) {
		t.Error("the files differ")
	}
}

func TestFifoBadRecordCostsOnlyItself(t *testing.T) {
	t.Parallel()
	master, fifo := fifoMaster(t)
	dir := filepath.Dir(fifo)
	recordOf := func(path string) []byte { return nbs.Notice{FName: "kwbc_saus70", Path: path}.AppendRecord(nil) }
	bad := [][]byte{
		[]byte("1 4 1 0 0 kwbc_saus70 /without/a/length\n"),
		recordOf("/a/writer/that/died")[:20],
		recordOf(filepath.Join(dir, "absent")),
		recordOf(dir),
		recordOf(fifo),
	}
	for n, record := range bad {
		writeFifo(t, fifo, record)
		writeFifo(t, fifo, metarNotice(t, dir, n).AppendRecord(nil))
	}
	if s := master.WaitSeq(uint64(len(bad))); s.Masters[0].Lost != uint64(len(bad)) {
		t.Errorf("counted %d bad records, want %d", s.Masters[0].Lost, len(bad))
	}
}

func TestFifoIsEmptiedAtAStopAndSurvivesACrash(t *testing.T) {
	t.Parallel()
	const count = 300
	dir := rig.TempDir(t)
	fifo := filepath.Join(dir, "further.fifo")
	slave := rig.Slave(t, "3,"+fifo)
	awaitFifo(slave)
	slave.Kill()
	awaitFifo(slave.Start())

	idle, err := os.OpenFile(fifo, os.O_WRONLY, 0)
	rig.Must(t, err)
	defer idle.Close()
	var records []byte
	for n := range count {
		records = metarNotice(t, dir, n).AppendRecord(records)
	}
	slave.Pause()
	writeFifo(t, fifo, records)
	slave.Restart()
	slave.WaitSeq(count)
}

func TestNbspinsertSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	master, fifo := fifoMaster(t)
	dir := filepath.Dir(fifo)
	file, unread := metarNotice(t, dir, 1).Path, filepath.Join(dir, "unread.fifo")
	rig.Must(t, syscall.Mkfifo(unread, 0o600))
	for args, want := range map[string]string{
		fifo + " 1 4 1 0 0 a_b":                  "need 7",
		fifo + " x 4 1 0 0 a_b " + file:          "seq is",
		fifo + " 1 4 256 0 0 a_b " + file:        "cat is",
		fifo + " 1 4 1 0 0 a_b " + file + ".not": "write the file first",
		fifo + " 1 4 1 0 0 a_b " + dir:           "not a plain file",
		file + " 1 4 1 0 0 a_b " + file:          "not a fifo",
		unread + " 1 4 1 0 0 a_b " + file:        "no daemon reads",
	} {
		r := rig.Exec(t, rig.Command(t, "nbspinsert", strings.Fields("-f "+args)...))
		if r.Code != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("-f %s: exit status %d, %q; want %q", args, r.Code, r.Stderr, want)
		}
	}

	// Nbsp's own leaves the tail of a longer file in place.
	rig.Must(t, os.WriteFile(file, make([]byte, 1000), 0o644))
	rig.Output(t, nbspinsert(t, fifo, file, 1))
	master.WaitSeq(1)
	if got := master.Ctl("get", "kwbc_saus70+metar"); got != metarText(1) {
		t.Errorf("stored %q", got)
	}
}
