package status

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/report"
)

var started = time.Date(2026, 5, 20, 12, 0, 0, 0, time.UTC)

// wellNode has run for an hour at 1 MB/s, with one of everything.
func wellNode() report.Node {
	now := started.Add(time.Hour)
	return report.Node{
		Name: "dish", Program: "nbspd", Started: started, Now: now,
		Spool: report.Spool{
			Used: 3600e6, Limit: 7200e6, Oldest: started, Newest: now,
			Stored: 36_000, StoredBytes: 3600e6, DelaySecs: 3600,
		},
		Channels: []report.Channel{
			{Index: 0, Address: "224.0.1.1:1201", Frames: 9, LastFrame: now},
			{Index: 1, Address: "224.0.1.2:1202"},
		},
		Masters: []report.Peer{{Address: "east:2210", State: report.Connected, Since: started}},
		Server:  report.Server{Clients: []report.Client{{Name: "radar", Address: "192.0.2.7", Protocol: "native", State: report.Connected}}},
		Sinks:   []report.Sink{{Name: "metars", Kind: "pipe", State: report.Running}},
	}
}

// watch returns a monitor of n that has watched it from the start.
func watch(n *report.Node) *Monitor {
	return &Monitor{
		facts:    func() report.Node { return *n },
		settings: conf.HTTP{Silence: 5 * time.Minute},
		history:  newHistory(started),
	}
}

func TestHealth(t *testing.T) {
	ago := func(d time.Duration) time.Time { return started.Add(time.Hour - d) }
	lost := report.Peer{Address: "west:2210", State: report.Waiting, Failures: 1, Since: ago(0), Error: "refused"}
	found := lost
	found.Discovered = true

	for _, test := range []struct {
		name   string
		change func(*report.Node)
		level  report.Level
		says   string
	}{
		{"well", func(*report.Node) {}, report.OK, "All is well"},
		{"duplicates and filtering are meant", func(n *report.Node) { n.Spool.Duplicates, n.Filtered = 5, 5 }, report.OK, "All is well"},
		{"new", func(n *report.Node) { n.Started, n.Spool = n.Now, report.Spool{} }, report.OK, "waiting for the first"},
		{"restarted on an old spool", func(n *report.Node) {
			n.Started, n.Spool.Newest, n.Spool.Stored = n.Now, ago(time.Hour), 0
		}, report.OK, "last product came 1h ago"},
		{"silent dish", func(n *report.Node) {
			n.Spool.Newest, n.Channels[0].LastFrame = ago(6*time.Minute), ago(6*time.Minute)
		}, report.Critical, "for 6m: Check the receiver's signal"},
		{"frames without products", func(n *report.Node) { n.Spool.Newest = ago(6 * time.Minute) }, report.Critical, "Frames arrive"},
		{"silent master", func(n *report.Node) { n.Spool.Newest, n.Channels = ago(6*time.Minute), nil }, report.Critical, "master's own status"},
		{"silent channel", func(n *report.Node) { n.Channels[0].LastFrame = ago(40 * time.Minute) }, report.Warning, "1201 has been silent for 40m"},
		{"no group", func(n *report.Node) { n.Channels[1].Error = "no such device" }, report.Warning, "1202: no such device"},
		{"failing spool", func(n *report.Node) { n.Spool.Error = "input/output error" }, report.Critical, "input/output error"},
		{"full spool", func(n *report.Node) { n.Spool.Full = true }, report.Critical, "is full"},
		{"small disk", func(n *report.Node) { n.Spool.Shrunk = true }, report.Warning, "only 7.2 GB"},
		{"lost master", func(n *report.Node) { n.Masters = append(n.Masters, lost) }, report.Critical, "west:2210: refused"},
		{"dialling", func(n *report.Node) { n.Masters[0].State, n.Masters[0].Since = report.Connecting, n.Now }, report.OK, "All is well"},
		{"dialling for long", func(n *report.Node) { n.Masters[0].State = report.Connecting }, report.Critical, "east:2210"},
		{"a discovered master left", func(n *report.Node) { n.Masters = append(n.Masters, found) }, report.OK, "All is well"},
		{"the last discovered master left", func(n *report.Node) { n.Masters[0] = found }, report.Critical, "west:2210"},
		{"lost forward", func(n *report.Node) { n.Forwards = []report.Peer{lost} }, report.Warning, "forward to west"},
		{"kernel drops", func(n *report.Node) { n.Channels[0].KernelDrops = 1200 }, report.Warning, "1,200 frames overflowed"},
		{"damage", func(n *report.Node) { n.Spool.Damaged = 1 }, report.Warning, "1 product failed a checksum"},
		{"clients away", func(n *report.Node) {
			away := report.Client{Address: "10.0.0.7", State: report.Waiting, Expires: ago(-40 * time.Second)}
			n.Server.Clients = append(n.Server.Clients, away, away, away)
		}, report.Warning, "10.0.0.7 is away; its queue is held for another 40s (and 2 more)"},
		{"client behind", func(n *report.Node) {
			n.Server.Clients[0].Backlog = report.Backlog{Products: 1, Bytes: 6600e6}
		}, report.Warning, "radar at 192.0.2.7 is so far behind that it could lose products in 10m"},
		{"failing action", func(n *report.Node) { n.Sinks[0].State, n.Sinks[0].Error = report.Failing, "exit 1" }, report.Warning, "metars (pipe) is failing: exit 1"},
		{"slow action", func(n *report.Node) { n.Sinks[0].State, n.Sinks[0].Backlog.Secs = report.Slow, 90 }, report.Warning, "1m 30s behind"},
		{"bad file", func(n *report.Node) { n.Config.Error = "nbspd.conf:3: no such setting" }, report.Warning, "nbspd.conf:3"},
		{"inbox", func(n *report.Node) { n.Inbox.Error = "permission denied" }, report.Warning, "permission denied"},
	} {
		t.Run(test.name, func(t *testing.T) {
			n := wellNode()
			test.change(&n)
			health := watch(&n).Report().Health
			text := health.Summary
			for _, p := range health.Problems {
				text += fmt.Sprintf("\n%s: %s", p.What, p.Remedy)
			}
			if health.Level != test.level || !strings.Contains(text, test.says) || len(health.Problems) > 1 {
				t.Errorf("got %s: %s\nwant %s, for the one reason %q", health.Level, text, test.level, test.says)
			}
		})
	}
}

func TestWorstProblemComesFirst(t *testing.T) {
	n := wellNode()
	n.Spool.Shrunk, n.Masters[0].State = true, report.Blacklisted
	if health := watch(&n).Report().Health; health.Level != report.Critical || health.Problems[1].Level != report.Warning {
		t.Errorf("got %+v", health)
	}
}

func TestHistoryForgets(t *testing.T) {
	n := wellNode()
	n.Now, n.Spool = started, report.Spool{Evicted: 3}
	m := watch(&n)
	run := func(d time.Duration, perSecond uint64) report.Node {
		for range d / samplePeriod {
			n.Now = n.Now.Add(samplePeriod)
			n.Spool.Newest = n.Now
			n.Spool.Stored += 5 * perSecond
			n.Spool.StoredBytes += 5 * perSecond * 1000
			n.Spool.DelaySecs += 5 * float64(perSecond) * 0.25
			m.sample()
		}
		return m.Report()
	}

	if got := run(9*time.Minute, 10); got.Health.Level != report.Warning {
		t.Errorf("9 minutes after a loss: %+v", got.Health)
	}
	got := run(2*time.Minute, 40)
	if got.Health.Level != report.OK {
		t.Errorf("11 minutes after a loss: %+v", got.Health)
	}
	if got.Rate.Products != 40 || got.Rate.Bits != 320_000 || *got.Rate.DelaySecs != 0.25 {
		t.Errorf("the rate is %+v, want that of the last minute", got.Rate)
	}

	run(2*time.Hour, 0)
	points := m.history.points()
	if len(points) != 720 || points[0].Products != 0 || points[0].DelaySecs != nil {
		t.Errorf("%d points from %+v, want one idle hour", len(points), points[0])
	}
}

func TestForecast(t *testing.T) {
	const unknown = -1
	for _, test := range []struct {
		name        string
		change      func(*report.Node)
		cover, loss float64
	}{
		{"steady", func(*report.Node) {}, 7200, 6600},
		{"plain files take half", func(n *report.Node) { n.Sinks[0].Kind, n.Spool.Used = "files", 7200e6 }, 3600, 3000},
		{"an outage does not flatter the rate", func(n *report.Node) { n.Spool.Oldest = started.Add(-48 * time.Hour) }, 7200, 6600},
		{"nor does a lull", func(n *report.Node) { n.Spool.StoredBytes = 0 }, 7200, 6600},
		{"age comes first", func(n *report.Node) { n.Spool.MaxAge = 1000 }, 1000, 400},
		{"a native client outlasts its queue", func(n *report.Node) { n.Server.Clients[0].State = report.Waiting }, 7200, 6600},
		{"an NBS client does not", func(n *report.Node) {
			n.Server.Clients[0].State, n.Server.Clients[0].Protocol = report.Waiting, "nbs1"
		}, 7200, 30},
		{"overdue", func(n *report.Node) { n.Spool.Limit = 100e6 }, 100, 0},
		{"no traffic", func(n *report.Node) { n.Spool = report.Spool{Limit: 1e9} }, unknown, unknown},
	} {
		t.Run(test.name, func(t *testing.T) {
			n := wellNode()
			n.Server.Clients[0].Backlog = report.Backlog{Products: 6000, Bytes: 600e6, Secs: 600}
			n.Server.Clients[0].Expires = n.Now.Add(30 * time.Second)
			test.change(&n)
			got := watch(&n).Report()
			value := func(secs *float64) float64 {
				if secs == nil {
					return unknown
				}
				return *secs
			}
			if cover, loss := value(got.Spool.CoverSecs), value(got.Server.Clients[0].LossSecs); cover != test.cover || loss != test.loss {
				t.Errorf("cover %v and loss in %v, want %v and %v", cover, loss, test.cover, test.loss)
			}
		})
	}
}
