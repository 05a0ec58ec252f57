package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// valuesSeen returns each sample's event, and its key's value afterwards.
func valuesSeen(t *testing.T, n *rig.Node, from client.Start, values *client.Values) string {
	t.Helper()
	var seen []string
	eachSample(t, n, from, func(s *client.Sample) {
		value, _ := values.Apply(&s.Product)
		seen = append(seen, fmt.Sprintf("%s %s=%s", s.Event, s.Key, value))
	})
	return strings.Join(seen, ", ")
}

func TestEveryEventReachesALateReaderTwoHopsAway(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "node_name=origin")
	relay := rig.Slave(t, master.Address(), append([]string{"feature(nbs1server)=1"}, rig.Eager...)...)
	leaf := rig.Slave(t, relay.Address(), rig.Eager...)
	restartAll := func(stop func(*rig.Node)) {
		for _, n := range []*rig.Node{master, relay, leaf} {
			stop(n)
			n.Start()
		}
	}
	began := time.Now()
	master.Insert([]byte("A"), "--key", "k")
	master.Insert([]byte("B"), "--key", "k")
	restartAll((*rig.Node).Kill)
	master.Insert([]byte("A"), "--key", "k")
	master.Insert([]byte("+"), "--key", "k", "--tag", "append")
	master.Insert([]byte("3"), "--key", "k", "--tag", "repeat")
	leaf.WaitSeq(5)
	restartAll(func(n *rig.Node) { n.Stop() })
	if value := leaf.Ctl("get", "k"); value != "A+" {
		t.Errorf("the value is %q", value)
	}
	master.Ctl("remove", "k")
	leaf.WaitSeq(6)
	restartAll((*rig.Node).Kill)
	if r := leaf.TryCtl("get", "k"); r.Code != 4 {
		t.Errorf("after the removal: %+v", r)
	}
	master.Insert([]byte("A"), "--key", "k")
	master.Insert([]byte("!"), "--key", "k", "--tag", "append")
	leaf.WaitSeq(8)
	restartAll((*rig.Node).Kill)

	knowing := client.NewValues()
	knowing.Register("repeat", func(value, change []byte) []byte {
		times, _ := strconv.Atoi(string(change))
		return bytes.Repeat(value, times)
	})
	const history = "add k=A, update k=B, update k=A, partialupdate k=A+, partialupdate k=%s, remove k=, add k=A, partialupdate k=A!"
	for want, got := range map[string]string{
		fmt.Sprintf(history, "A+A+A+"): valuesSeen(t, leaf, client.Oldest(), knowing),
		fmt.Sprintf(history, "A+"):     valuesSeen(t, leaf, client.Oldest(), client.NewValues()),
		"add k=A, partialupdate k=A!":  valuesSeen(t, leaf, client.Latest(), client.NewValues()),
	} {
		if got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}

	var stamps []time.Time
	eachSample(t, master, client.Oldest(), func(s *client.Sample) { stamps = append(stamps, s.Time) })
	eachSample(t, leaf, client.Oldest(), func(s *client.Sample) {
		if s.Origin != "origin" || s.Time != stamps[s.Position.Seq-1] || s.Time.Before(began) || s.Time.Location() != time.UTC {
			t.Errorf("sample %d is from %q at %v", s.Position.Seq, s.Origin, s.Time)
		}
	})
	leaf.WaitStatus("the files", func(s report.Node) bool { return s.Sinks[0].Backlog.Products == 0 })
	if files := rig.FileNames(t, leaf.Path("spool")); fmt.Sprint(files) != "[other/1_k other/2_k other/3_k other/7_k]" {
		t.Errorf("only whole values make files, but there are %q", files)
	}
}

func TestAnNBS1SlaveGetsOnlyWholeValues(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	slave := rig.Slave(t, "1,"+strings.Replace(master.Address(), ":", ",", 1))
	master.WaitClients(1)
	master.Insert([]byte("first"), "--key", "k")
	master.Insert([]byte("fragment"), "--key", "k", "--tag", "append")
	master.Ctl("remove", "k")
	master.Insert([]byte("last"), "--key", "k")
	slave.WaitSeq(2)
	var got []string
	eachSample(t, slave, client.Oldest(), func(s *client.Sample) { got = append(got, string(s.Body)) })
	if fmt.Sprint(got) != "[first last]" {
		t.Errorf("got %q", got)
	}
}

func TestASlaveStartsWithTheLatestValuesAndGoesOn(t *testing.T) {
	t.Parallel()
	master := rig.Master(t)
	for _, pair := range []string{"a=1", "b=1", "gone=1", "a=2"} {
		key, value, _ := strings.Cut(pair, "=")
		master.Insert([]byte(value), "--key", key)
	}
	master.Insert([]byte("+"), "--key", "b", "--tag", "append")
	master.Ctl("remove", "gone")
	slave := rig.Slave(t, master.Address(), "slave_start=latest")
	slave.WaitSeq(3)
	slave.Stop()
	master.Insert([]byte("3"), "--key", "a")
	master.Insert([]byte("4"), "--key", "a")
	slave.Start().WaitSeq(5)
	const want = "add b=1, update a=2, partialupdate b=1+, update a=3, update a=4"
	if got := valuesSeen(t, slave, client.Oldest(), client.NewValues()); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestChangesPassTheRuleThatTheirValuePassed(t *testing.T) {
	t.Parallel()
	const key, warning = "klix_wfus54-torlix", "WFUS54 KLIX 061501\nTORLIX\n"
	master := rig.NewMaster(t).WriteConfig("netfilter.conf", "[all]\nclients = *\nrule = allow awips=^TOR\n").Start()
	slave := rig.Slave(t, master.Address())
	master.Insert([]byte(warning))
	master.Insert([]byte("more"), "--key", key, "--tag", "append")
	if slave.WaitSeq(2); slave.Ctl("get", key) != warning+"more" {
		t.Error("the change was not applied")
	}
	master.Ctl("remove", key)
	if slave.WaitSeq(3); slave.TryCtl("get", key).Code != 4 {
		t.Error("the key was not withdrawn")
	}
}

func TestTheTornadoExamplePrintsEachWarning(t *testing.T) {
	t.Parallel()
	program := rig.TempDir(t) + "/tornado"
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, "../feed/client/examples/tornado")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	master := rig.Master(t)
	link := rig.NewProxy(t, master.Address())
	tornado := rig.Start(t, exec.Command(program, link.Address()))
	rig.Eventually(t, "the subscription", func() bool { return link.Passed(rig.Down) > 300 }) // past its first heartbeat
	const first, second = "WFUS54 KLIX 061501\nTORLIX\nfirst", "WFUS53 KTOP 061502\nTORTOP\nsecond"
	master.Insert([]byte("\x01\r\r\n123 \r\r\n" + first + "\r\r\n\x03"))
	master.Insert([]byte("WUUS55 KBOU 062202\nSVRBOU\n"))
	master.Restart()
	master.Insert([]byte(second))
	if tornado.WaitLog("second\n"); tornado.Log() != first+"\n"+second+"\n" {
		t.Errorf("it printed %q", tornado.Log())
	}
}

// splitInto has insert split a stream, and returns the products that it made.
func splitInto(t *testing.T, n *rig.Node, stream []byte) (bodies [][]byte) {
	t.Helper()
	var end feed.Position
	eachSample(t, n, client.Oldest(), func(s *client.Sample) { end = s.Position })
	n.Insert(stream, "--split", "--force")
	eachSample(t, n, client.After(end), func(s *client.Sample) {
		if bodies = append(bodies, bytes.Clone(s.Body)); s.Heading.IsZero() || s.Body[0] != '\x01' {
			t.Errorf("a product starts with %.40q", s.Body)
		}
	})
	if !bytes.Equal(slices.Concat(bodies...), stream) {
		t.Error("the products do not add up to the stream")
	}
	return bodies
}

func TestInsertSplitsRealLDMStreams(t *testing.T) {
	t.Parallel()
	read := func(name string) []byte {
		body, err := os.ReadFile(need.Data(t, name))
		rig.Must(t, err)
		return body
	}
	table, master := string(read("products.tsv")), rig.Master(t, "spool_files=0")
	var binaries [][]byte
	files, products := 0, 0
	for line := range strings.Lines(table) {
		row := strings.Split(strings.TrimSpace(line), "\t")
		name, wrapper, closed, count := row[0], row[3], row[8], row[9]
		switch multi := strings.HasPrefix(name, "products/multi/"); {
		case multi && wrapper == "soh+seq":
			got := len(splitInto(t, master, read(name)))
			if files, products = files+1, products+got; strconv.Itoa(got) != count {
				t.Errorf("%s made %d products, want %s", name, got, count)
			}
		case multi:
			if r := master.TryCtl("insert", "--split", need.Data(t, name)); r.Code != 1 || !strings.Contains(r.Stderr, "not a stream of LDM-wrapped") {
				t.Errorf("%s: %+v", name, r)
			}
		case wrapper == "soh+seq" && closed == "yes" && bytes.Count(read(name), []byte{'\x03'}) > 10:
			binaries = append(binaries, read(name))
		}
	}
	if got := splitInto(t, master, slices.Concat(binaries...)); len(got) == 0 || files == 0 || !slices.EqualFunc(got, binaries, bytes.Equal) {
		t.Errorf("%d binary products came apart as %d", len(binaries), len(got))
	}
	t.Logf("%d files made %d products; %d binary products with ETX inside came apart whole", files, products, len(binaries))
}
