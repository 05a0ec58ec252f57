package sink

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
)

func appendAction(name, match, file string) string {
	return fmt.Sprintf("[%s]\nmatch = %s\nfile = $DIR/%s\nmode = append\n", name, match, file)
}

func TestCursorsFollowReloadsAndRestarts(t *testing.T) {
	t.Parallel()
	kept := appendAction("kept", "key=^a", "kept")
	s := newSite(t, kept+appendAction("changed", "key=^a", "blocked/old")+appendAction("gone", "key=^a", "gone"), "spool_files=0")
	s.write("blocked", "a file where a folder should be")
	s.start().lines("a1", "b1")
	s.waitText("gone", "a1\n")
	s.waitSink("changed", "fail", isFailing)

	after := kept + appendAction("changed", "key=1|2", "changed") + appendAction("new", "key=^a", "new")
	s.reload(after)
	s.lines("a2")
	s.waitText("changed", "a1\nb1\na2\n")
	s.waitText("new", "a2\n")

	s.actions = after + appendAction("gone", "key=^a", "gone")
	s.start().lines("a3")
	s.waitText("kept", "a1\na2\na3\n")
	s.waitText("new", "a2\na3\n")
	s.waitText("gone", "a1\na3\n")
}

func TestADestinationThatIsDownIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t, "[missing]\nmatch = key=^a\nexec = $DIR/later\n[busy]\nexec = $DIR/busy\n"+appendAction("other", "key=.", "other"), "spool_files=0")
	s.write("busy", "#!/bin/sh\necho >> $DIR/tries\n[ -e $DIR/later ] || exit 75\ncat >> $DIR/busy.out\n")
	s.start().lines("a1", "b", "a2")
	s.waitText("other", "a1\nb\na2\n")
	need.Eventually(t, "many tries", func() bool { return len(s.read("tries")) > maxRefusals })
	if r := s.waitSink("missing", "fail", isFailing); !strings.Contains(r.Error, "later") || r.SetAside != 0 {
		t.Errorf("got %+v", r)
	}

	s.stop()
	s.write("later", "#!/bin/sh\ncat >> $DIR/later.out\n")
	s.start()
	s.waitText("later.out", "a1\na2\n")
	s.waitText("busy.out", "a1\nb\na2\n")
}

func TestAProductThatAlwaysFailsIsSetAside(t *testing.T) {
	t.Parallel()
	s := newSite(t, `
		[exit]
		exec = sh -c 'test $1 != bad && cat >> $DIR/exit' sh {key}
		[hang]
		exec = sh -c 'test $1 != bad || sleep 100; cat >> $DIR/hang' sh {key}
		timeout = 1s
		[pipe]
		pipe = sh -c 'while read -r line; do test $line != bad || exit 1; echo $line >> $DIR/pipe; done'
		[file]
		file = $DIR/filed/{key}`, "spool_files=0")
	s.write("filed/bad/in-the-way", "")
	s.start().lines("a", "bad", "c")
	for _, name := range []string{"exit", "hang", "pipe", "file"} {
		if name == "file" {
			s.waitText("filed/c", "c\n")
		} else {
			s.waitText(name, "a\nc\n")
		}
		s.waitSink(name, "recover", func(r report.Sink) bool { return r.SetAside == 1 && r.State == report.Running })
		shelf := "set-aside/action-" + name + "/"
		if copies := s.files(shelf); len(copies) != 1 || s.read(shelf+copies[0]) != "bad\n" {
			t.Errorf("%s set aside %q", name, copies)
		}
	}
}

func TestEvictedProductsAreCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t, "[idle]\nmatch = key=^never\nexec = true\n[late]\nmatch = key=afd\nfile = $DIR/blocked/{name}\n", "spool_files=0", "spool_max_size=4MB")
	s.write("blocked", "")
	s.start()
	const count = 100
	for n := range count {
		s.add(bulletin(n, 100_000))
		s.waitSink("idle", "keep up", func(r report.Sink) bool { return r.Backlog.Products == 0 })
	}
	must(t, os.Remove(s.path("blocked")))
	late := s.waitSink("late", "account for all", func(r report.Sink) bool { return r.Done+r.Lost+r.SetAside == count })
	if idle := s.set.Report()[0]; late.Lost == 0 || idle.Lost != 0 {
		t.Errorf("got %+v and %+v", late, idle)
	}
}

func TestExecRunsSeveralAtOnceButNoMore(t *testing.T) {
	t.Parallel()
	s := newSite(t, "[x]\nconcurrency = 3\nexec = sh -c 'echo >> $DIR/begun; until [ -e $DIR/go ]; do sleep 0.05; done'\n", "spool_files=0")
	s.start().lines("a", "b", "c", "d", "e")
	s.waitText("begun", "\n\n\n")
	s.waitSink("x", "have finished none", func(r report.Sink) bool { return r.Backlog.Products == 5 })
	if begun := s.read("begun"); begun != "\n\n\n" {
		t.Errorf("%d runs have begun, want 3", len(begun))
	}
	s.write("go", "")
	s.waitSink("x", "finish", func(r report.Sink) bool { return r.Done == 5 })
}

func TestAPipeGetsLargeProductsAndNothingTwiceOverACleanStop(t *testing.T) {
	t.Parallel()
	s := newSite(t, "[x]\npipe = sh -c 'cat >> $DIR/out'\nformat = ldm\n", "spool_files=0")
	var want []byte
	for n, size := range []int{1 << 20, 1} {
		p := bulletin(n, size)
		want = feed.AppendLDM(want, p.Body, p.SBN.Number)
		s.start().add(p)
		need.Eventually(t, "the product, once", func() bool { return s.read("out") == string(want) })
	}
}

func TestAnAppendIsFinishedNotRepeated(t *testing.T) {
	t.Parallel()
	s := newSite(t, appendAction("x", "key=.", "out"), "spool_files=0")
	s.start().lines("one", "two", "three")
	s.waitText("out", "one\ntwo\nthree\n")
	s.stop()
	must(t, os.RemoveAll(s.path("db")))
	must(t, os.Truncate(s.path("out"), int64(len("one\ntw"))))
	s.start().lines("four")
	s.waitText("out", "one\ntwo\nthree\nfour\n")
}

func TestKeepExpiresOnlyWhatTheActionWrote(t *testing.T) {
	t.Parallel()
	s := newSite(t, "[x]\nfile = $DIR/out/{key}/{yyyy}/file\nkeep = 1h\n", "spool_files=0")
	foreign := s.write("out/b/foreign", "")
	must(t, os.Chtimes(foreign, time.Time{}, time.Now().AddDate(-1, 0, 0)))
	s.start().lines("a", "b")
	s.waitSink("x", "write both", func(r report.Sink) bool { return r.Done == 2 })
	if got := s.files("out"); len(got) != 3 {
		t.Fatalf("got %q", got)
	}
	s.actions = strings.Replace(s.actions, "1h", "1s", 1)
	s.start()
	need.Eventually(t, "the files and their folders to go", func() bool {
		left, _ := os.ReadDir(s.path("out"))
		return len(left) == 1 && slices.Equal(s.files("out"), []string{"b/foreign"})
	})
}

// BenchmarkActions feeds 1,000 actions, of which one is stalled. An operation
// is a product, and one product in ten is for some action. Paced, they arrive
// at 5,000 a second, so 200,000 cpu-ns/op is a whole core.
func BenchmarkActions(b *testing.B) {
	for _, paced := range []bool{false, true} {
		b.Run(fmt.Sprint("paced=", paced), func(b *testing.B) {
			actions := "[stalled]\nmatch = wmoid=^fx\npipe = sleep 1000\n"
			for i := range 999 {
				actions += appendAction(fmt.Sprint(i), fmt.Sprintf("wmoid=^fxus awips=^(a..)%03d", i), fmt.Sprint("out/{1}", i))
			}
			s := newSite(b, actions, "spool_files=0").start()
			const burst = 5
			tick := time.NewTicker(time.Millisecond)
			defer tick.Stop()
			defer need.CPUTime(b)()
			var wanted uint64
			for first := 0; first < b.N; first += burst {
				var batch []feed.Product
				for n := first; n < first+burst; n++ {
					kind := "TAF"
					if n%10 == 0 {
						kind = "AFD"
						wanted++
					}
					batch = append(batch, feed.New(fmt.Appendf(nil, "FXUS61 KBOX 011200\r\r\n%s%03d\r\r\n%1000d", kind, n%999, n), ""))
				}
				if s.add(batch...); paced {
					<-tick.C
				}
			}
			need.Eventually(b, "the actions to catch up", func() bool {
				var done uint64
				for _, r := range s.set.Report() {
					done += r.Done
				}
				return done == wanted
			})
		})
	}
}
