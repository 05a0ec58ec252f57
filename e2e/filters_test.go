package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// A workshop is a folder for consumers' programs and what they write.
type workshop struct {
	t   testing.TB
	dir string
}

func newWorkshop(t testing.TB) workshop { return workshop{t, rig.TempDir(t)} }

func (w workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (w workshop) expand(text string) string { return strings.ReplaceAll(text, "$DIR", w.dir) }

// script saves an executable file, in which $DIR stands for the folder.
func (w workshop) script(name, text string) string {
	rig.Must(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	rig.Must(w.t, os.WriteFile(w.path(name), []byte(w.expand(text)), 0o755))
	return w.path(name)
}

func (w workshop) read(name string) string {
	text, _ := os.ReadFile(w.path(name))
	return string(text)
}

// insertWords stores a product for each word, in order, with that word as its body.
func insertWords(t *testing.T, n *rig.Node, words ...string) {
	from := newWorkshop(t)
	var files []string
	for _, word := range words {
		files = append(files, from.script(word, word+"\n"))
	}
	n.Ctl("insert", files...)
}

func TestFilterLinesAreNbsps(t *testing.T) {
	t.Parallel()
	recorded, err := os.ReadFile(need.Data(t, "nbsp", "filter-stdin.txt"))
	rig.Must(t, err)
	w, port := newWorkshop(t), rig.FreeUDPPort(t)
	// The script has no #! line, and sees whether each file is there when it is named.
	filter := w.script("filter", `tee $DIR/lines | while read -r seq a b c d name path; do
		[ -z "$seq" ] || [ -s "$path" ] || echo "$path" >> $DIR/absent; done`)
	master := rig.Master(t, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+port, "filterlist="+filter)
	rig.Output(t, rig.Command(t, "nbspctl", "broadcast", "--to", "127.0.0.1:"+port, "--rate", "10Mbit", need.Data(t, "broadcast", "2004.datagrams")))
	need.Eventually(t, "178 lines", func() bool { return strings.Count(w.read("lines"), "\n") == 178 })
	master.Stop()

	// The empty line at the end tells a filter to quit.
	want := strings.ReplaceAll(string(recorded), "/var/noaaport/nbsp/spool", master.Path("spool")) + "\n"
	if got := w.read("lines"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if absent := w.read("absent"); absent != "" {
		t.Errorf("named before they were written:\n%s", absent)
	}
}

func TestFiltersThatCrashOrStickMissNothing(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	// Like Tcl, the script reads all that the pipe has. Each fault strikes once, with the line in hand.
	filter := func(name, fault string) string {
		return w.script(name, fmt.Sprintf(`#!/bin/sh
			while line=$(dd bs=65536 count=1 2>/dev/null) && [ -n "$line" ]; do
				case $line in *_c) mkdir $DIR/%[1]s.struck 2>/dev/null && %[2]s;; esac
				echo "$line" | while read -r seq a b c d name path; do cat "$path"; done >> $DIR/%[1]s.out
			done`, name, fault))
	}
	names := []string{"sound", "crashing", "stuck"}
	list := []string{filter("sound", ":"), filter("crashing", "kill -9 $$"), filter("stuck", "sleep 100"), w.path("absent")}
	master := rig.Master(t, "filterlist="+strings.Join(list, " "), "filter_timeout_secs=2", "retry_delay_ms=10")
	insertWords(t, master, "a", "b", "c", "d", "e", "f")
	for _, name := range names {
		need.Eventually(t, "all from the "+name+" filter", func() bool { return w.read(name+".out") == "a\nb\nc\nd\ne\nf\n" })
	}

	master.Ctl("reload")
	insertWords(t, master, "g")
	for _, name := range names {
		need.Eventually(t, "the next from the "+name+" filter", func() bool { return strings.HasSuffix(w.read(name+".out"), "f\ng\n") })
	}
	log := master.Log()
	if strings.Count(log, w.path("absent")) != 1 || !strings.Contains(log, w.path("stuck")) {
		t.Errorf("the log should name the absent filter once, and the stuck one:\n%s", log)
	}
}

func TestFeaturesSwitchOnNbspsOwnFilters(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	for _, name := range []string{"dafilter", "rstfilter", "rstfilter-manager", "gribfilter"} {
		w.script("libexec/"+name, "cat >> $DIR/"+name+".lines\n")
	}
	features := "set feature(dafilter) 1\nset feature(rstfilter) 2\nset feature(metarfilter) 1\n"
	master := rig.NewMaster(t, "filterdir="+w.path("libexec")).WriteConfig("features.conf", features).Start()
	insertWords(t, master, "a")
	for _, name := range []string{"dafilter", "rstfilter-manager"} {
		need.Eventually(t, "a line from "+name, func() bool { return strings.HasSuffix(w.read(name+".lines"), "/other/1_a\n") })
	}
	if sinks := master.Status().Sinks; len(sinks) != 3 || strings.Count(master.Log(), "metarfilter") != 1 {
		t.Errorf("want the files and two filters, and the absent one named once; got %+v", sinks)
	}
}

func TestDevdirHasProgramsAndFifos(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	w.script("dev/program", "#!/bin/sh\ncat >> $DIR/lines\n")
	rig.Must(t, syscall.Mkfifo(w.path("dev/fifo"), 0o600))
	master := rig.Master(t, "devdir="+w.path("dev"), "filterqacceptpatt=.*,!^b")
	insertWords(t, master, "a", "b", "c", "d")
	need.Eventually(t, "three lines", func() bool { return strings.Count(w.read("lines"), "\n") == 3 })

	// The fifo had no reader, and now has a new one for each packet.
	for _, want := range []string{"1_a", "3_c", "4_d"} {
		fifo, err := os.Open(w.path("dev/fifo"))
		rig.Must(t, err)
		notice, err := nbs.NewReader(fifo).ReadNotice()
		rig.Must(t, errors.Join(err, fifo.Close()))
		if path := master.Path("spool", "other", want); notice.Path != path || !strings.Contains(w.read("lines"), path) {
			t.Errorf("the fifo has %s and the program %q, want %s", notice.Path, w.read("lines"), path)
		}
	}
}

func TestHungChildrenDoNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	hang := w.script("consumer", `#!/bin/sh
		[ -e $DIR/mended ] && exec cat >> $DIR/out-$1
		trap '' TERM HUP PIPE
		echo $$ >> $DIR/pids
		while :; do sleep 1; done`)
	master := rig.NewMaster(t, "filterlist="+hang).
		WriteConfig("actions.conf", fmt.Sprintf("[p]\npipe = %s pipe\n[e]\nexec = %[1]s exec\n", hang)).Start()
	insertWords(t, master, "a", "b")
	need.Eventually(t, "three children", func() bool { return len(strings.Fields(w.read("pids"))) == 3 })
	master.WaitStatus("a backlog for each", func(s report.Node) bool {
		return !slices.ContainsFunc(s.Sinks, func(c report.Sink) bool { return (c.Backlog.Products == 2) == (c.Kind == "files") })
	})

	if took := master.Stop(); took > 5*time.Second {
		t.Errorf("the stop took %v", took)
	}
	for _, word := range strings.Fields(w.read("pids")) {
		if pid, _ := strconv.Atoi(word); syscall.Kill(pid, 0) == nil {
			t.Errorf("process %d outlived the daemon", pid)
		}
	}
	w.script("mended", "")
	master.Start()
	need.Eventually(t, "what they had not taken", func() bool {
		return w.read("out-pipe") == "a\nb\n" && w.read("out-exec") == "a\nb\n" && strings.Count(w.read("out-"), "\n") == 2
	})
}
