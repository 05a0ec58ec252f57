package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

const realActions = `
[discussions]
match = awips=^afd(...)
file = $DIR/afd/{1}/{dd}.txt
mode = append
format = bare

[radar]
match = wmoid=^sdus awips=^(...)(...)$
file = $DIR/radar/{2}/{1}/{ddhhmm}_{hash}
format = bare
inflate = 1

[metars]
match = wmoid=^s[ap]
pipe = sh -c 'cat >> $DIR/metars'
format = ldm
`

// filing is what realActions should make of some products.
type filing struct {
	discussions, radar map[string][]byte
	metars             [][]byte
}

func (f *filing) add(t *testing.T, p feed.Product) {
	switch h := p.Heading; {
	case strings.HasPrefix(h.AWIPS, "AFD") && len(h.AWIPS) == 6:
		path := h.AWIPS[3:] + "/" + h.Time[:2] + ".txt"
		f.discussions[path] = append(f.discussions[path], feed.Bare(p.Body)...)
	case strings.HasPrefix(h.WMOID, "SDUS") && len(h.AWIPS) == 6:
		body, err := feed.Inflate(p.Body, 1<<30)
		rig.Must(t, err)
		f.radar[fmt.Sprintf("%s/%s/%s_%s", h.AWIPS[3:], h.AWIPS[:3], h.Time, p.ID)] = feed.Bare(body)
	case strings.HasPrefix(h.WMOID, "SA") || strings.HasPrefix(h.WMOID, "SP"):
		f.metars = append(f.metars, feed.AppendLDM(nil, p.Body, p.SBN.Number))
	}
}

func TestActionsOnRealProductsSurviveKills(t *testing.T) {
	t.Parallel()
	want := filing{discussions: map[string][]byte{}, radar: map[string][]byte{}}
	var files []string
	seen := map[feed.ID]bool{}
	for _, folder := range []string{"text-*", "metar-ldm", "nexrad3-*"} {
		found, err := filepath.Glob(filepath.Join(need.Data(t, "products"), folder, "*"))
		rig.Must(t, err)
		files = append(files, found...)
	}
	// Mixed, so that each part has some of every kind.
	bodies := map[string][]byte{}
	for _, file := range files {
		body, err := os.ReadFile(file)
		rig.Must(t, err)
		bodies[file] = body
	}
	slices.SortStableFunc(files, func(a, b string) int { return len(bodies[a])%7 - len(bodies[b])%7 })
	for _, file := range files {
		if p := feed.New(bodies[file], filepath.Base(file)); !seen[p.ID] {
			seen[p.ID] = true
			want.add(t, p)
		}
	}
	if len(want.discussions) < 10 || len(want.radar) < 10 || len(want.metars) < 10 {
		t.Fatalf("the data has only %d discussions, %d radar products and %d METARs", len(want.discussions), len(want.radar), len(want.metars))
	}

	w := newWorkshop(t)
	master := rig.NewMaster(t).WriteConfig("actions.conf", w.expand(realActions)).Start()
	for part := range slices.Chunk(files, len(files)/6+1) {
		master.Ctl("insert", part...)
		master.Kill()
		master.Start()
	}
	master.WaitStatus("all consumers to catch up", func(s report.Node) bool {
		return !slices.ContainsFunc(s.Sinks, func(c report.Sink) bool { return c.Backlog.Products > 0 })
	})
	master.Stop()

	for folder, contents := range map[string]map[string][]byte{"afd": want.discussions, "radar": want.radar} {
		got := rig.Files(t, w.path(folder))
		for path, content := range contents {
			if got[path] != rig.Sum(content) {
				t.Errorf("%s/%s is missing or wrong", folder, path)
			}
		}
		if len(got) != len(contents) {
			t.Errorf("%s has %d files, want %d", folder, len(got), len(contents))
		}
	}
	// A pipe may get some twice, but it gets all, in order.
	piped := []byte(w.read("metars"))
	for i, metar := range want.metars {
		var found bool
		if _, piped, found = bytes.Cut(piped, metar); !found {
			t.Fatalf("the decoder did not get METAR %d: %q", i, metar)
		}
	}
	if got := rig.FileNames(t, master.Path("spool")); len(got) != len(seen) {
		t.Errorf("there are %d plain files, want %d", len(got), len(seen))
	}
}

// thousandActions starts a master with one action that is stalled, and a thousand
// that each append the discussions of one office to a file.
func thousandActions(t testing.TB, w workshop) *rig.Node {
	config := "[stalled]\nmatch = wmoid=^fx\npipe = sleep 1000\n"
	for i := range 1000 {
		config += fmt.Sprintf("[a%d]\nmatch = awips=^afd(%03[1]d)\nfile = $DIR/{1}\nmode = append\nformat = bare\n", i)
	}
	return rig.NewMaster(t, "spool_files=0").WriteConfig("actions.conf", w.expand(config)).Start()
}

// forecasts returns a stream of 1 kB products for thousandActions, of which one
// in ten is a discussion, and what each office's file should then hold.
func forecasts(count int) (stream []byte, filed map[string]string) {
	filed = map[string]string{}
	for n := range count {
		kind, office := "TAF", fmt.Sprintf("%03d", n%999)
		if n%10 == 0 {
			kind = "AFD"
		}
		body := fmt.Sprintf("FXUS61 KBOX 011200\r\r\n%s%s\r\r\nnumber %963d", kind, office, n)
		if stream = feed.AppendLDM(stream, []byte(body), 0); kind == "AFD" {
			filed[office] += body
		}
	}
	return stream, filed
}

func feedThousandActions(t testing.TB, master *rig.Node, stream []byte) {
	master.Insert(stream, "--split")
	master.WaitStatus("all but the stalled action to catch up", func(s report.Node) bool {
		return !slices.ContainsFunc(s.Sinks, func(c report.Sink) bool { return (c.Backlog.Products > 0) != (c.Name == "stalled") })
	})
}

func (w workshop) expectFiles(want map[string]string) {
	for name, text := range want {
		if got := w.read(name); got != text {
			w.t.Errorf("%s has %q, want %q", name, got, text)
		}
	}
}

func TestAThousandActionsEachGetTheirOwn(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	stream, filed := forecasts(10_000)
	feedThousandActions(t, thousandActions(t, w), stream)
	w.expectFiles(filed)
}

// BenchmarkThousandActions times products from nbspctl insert until they are
// filed. The processor time is the master's, start-up included. Give it a
// count, as in -benchtime 200000x.
func BenchmarkThousandActions(b *testing.B) {
	w := newWorkshop(b)
	stream, filed := forecasts(b.N)
	master := thousandActions(b, w)
	b.ResetTimer()
	feedThousandActions(b, master, stream)
	b.StopTimer()
	w.expectFiles(filed)
	master.Stop()
	used := master.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "products/s")
	b.ReportMetric(float64(used.UserTime()+used.SystemTime())/float64(b.N), "cpu-ns/op")
}

func TestExecKeepsTextAsTextAndSetsAFailureAside(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	decoder := w.script("decoder", `#!/bin/sh
		body=$(cat)
		[ "$body" = bad ] && { echo cannot decode; exit 1; }
		printf '%s\n' "$# $1 $body" >> $DIR/runs`)
	master := rig.NewMaster(t, "retry_delay_ms=10").
		WriteConfig("actions.conf", w.expand("[decode]\nexec = "+decoder+" {key}\n[keep]\nfile = $DIR/out/{key}/body\n")).Start()
	insertWords(t, master, "bad")
	master.Ctl("insert", "--key", "../a b;$(c)", w.script("input", "good"))
	master.WaitStatus("both to finish, and one product to be set aside", func(s report.Node) bool {
		return s.Sinks[1].Done == 1 && s.Sinks[1].SetAside == 1 && s.Sinks[2].Done == 2
	})
	w.expectFiles(map[string]string{"runs": "1 _._a_b___c_ good\n", "out/_._a_b___c_/body": "good", "out/bad/body": "bad\n"})
	if copies := slices.Collect(maps.Values(rig.Files(t, master.Path("set-aside")))); !slices.Equal(copies, []string{rig.Sum([]byte("bad\n"))}) {
		t.Errorf("the copies that were set aside have the sums %v", copies)
	}
	master.WaitLog("cannot decode")
}

func TestABadActionLeavesTheOldOnesInForce(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	master := rig.NewMaster(t).WriteConfig("actions.conf", w.expand("[a]\nfile = $DIR/old\n")).Start()
	master.WriteConfig("actions.conf", w.expand("[a]\nfile = $DIR/new\n[b]\nfile = $DIR/{colour}\n"))
	if r := master.TryCtl("reload"); r.Code == 0 || !strings.Contains(r.Stderr, "actions.conf:4") {
		t.Errorf("reload gave %+v", r)
	}
	insertWords(t, master, "first")
	need.Eventually(t, "the old action", func() bool { return w.read("old") == "first\n" })

	master.WriteConfig("actions.conf", w.expand("[a]\nfile = $DIR/new\n")).Ctl("reload")
	insertWords(t, master, "second")
	need.Eventually(t, "the new action", func() bool { return w.read("new") == "second\n" })
}
