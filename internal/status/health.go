package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"example.com/nbspd/internal/report"
)

const (
	// dialGrace is how long a peer that has not yet failed may take to connect.
	dialGrace = 10 * time.Second
	// Some channels carry nothing for minutes, so one alone is missed only after this long.
	channelSilence = 30 * time.Minute
	// A client is in danger once it has less than this share of the spool's cover left.
	dangerShare = 0.25
)

// A judge finds the problems in a report whose rate, losses and forecast are set.
type judge struct {
	*report.Node
	problems []report.Problem
}

// healthOf is the one place that decides whether all is well. silence is how
// long the feed may be quiet, and pageErr why the page is not served.
func healthOf(n *report.Node, silence time.Duration, pageErr error) report.Health {
	j := judge{Node: n, problems: []report.Problem{}}
	j.spool()
	j.feed(silence)
	j.masters()
	j.losses()
	j.clients()
	j.sinks()
	j.housekeeping(pageErr)

	// "critical" sorts before "warning".
	slices.SortStableFunc(j.problems, func(a, b report.Problem) int { return cmp.Compare(a.Level, b.Level) })
	health := report.Health{Level: report.OK, Problems: j.problems}
	switch count := len(j.problems); {
	case count > 0:
		health.Level = j.problems[0].Level
		health.Summary = english.Plural(count, "problem needs", "problems need") + " attention"
	case n.Rate.Products > 0:
		health.Summary = "All is well: products are flowing"
	case n.Spool.Newest.IsZero():
		health.Summary = "Ready, and waiting for the first product"
	default:
		health.Summary = "No fault found: the last product came " + j.since(n.Spool.Newest) + " ago"
	}
	return health
}

func (j *judge) add(level report.Level, what, remedy string) {
	j.problems = append(j.problems, report.Problem{Level: level, What: what, Remedy: remedy})
}

// addFirst adds one problem for the items that have a fault in common. It
// describes the first, so that a thousand clients make one line.
func addFirst[T any](j *judge, level report.Level, items []T, faulty func(T) bool, describe func(T) string, remedy string) {
	first := slices.IndexFunc(items, faulty)
	if first < 0 {
		return
	}
	what := describe(items[first])
	if others := count(items[first+1:], faulty); others > 0 {
		what += fmt.Sprintf(" (and %d more)", others)
	}
	j.add(level, what, remedy)
}

func count[T any](items []T, test func(T) bool) (n int) {
	for _, item := range items {
		if test(item) {
			n++
		}
	}
	return n
}

func (j *judge) since(t time.Time) string { return report.Span(j.Now.Sub(t)) }

func because(what, cause string) string {
	if cause == "" {
		return what
	}
	return what + ": " + cause
}

func (j *judge) spool() {
	s := j.Spool
	if s.Error != "" {
		j.add(report.Critical, because("The spool cannot store products", s.Error),
			"Check the disk that holds statedir for free space, free inodes and errors in the kernel's log.")
	}
	if s.Full {
		j.add(report.Critical, "The spool is full, and new products are refused or held up",
			"Bring back the client or action that is furthest behind, raise the spool's limit, or set spool_retain_mode to drop_old.")
	}
	if s.Shrunk {
		j.add(report.Warning, "The disk leaves room for only "+humanize.Bytes(uint64(max(s.Limit, 0)))+" of spool",
			"Free some space on the disk that holds statedir, or lower spool_max_size to what it can give.")
	}
}

func (j *judge) feed(silence time.Duration) {
	addFirst(j, report.Warning, j.Channels,
		func(c report.Channel) bool { return c.Error != "" },
		func(c report.Channel) string { return because("Cannot receive channel "+c.Address, c.Error) },
		"Set ifname to the interface that faces the receiver, and check that it is up. The node keeps trying.")
	if silence == 0 {
		return
	}

	last := slices.MaxFunc([]time.Time{j.Started, j.Spool.Newest}, time.Time.Compare)
	if j.Now.Sub(last) > silence {
		j.add(report.Critical, "No new product has come for "+j.since(last), j.silenceRemedy(silence))
		return
	}
	addFirst(j, report.Warning, j.Channels,
		func(c report.Channel) bool {
			return c.Frames > 0 && j.Now.Sub(c.LastFrame) > max(channelSilence, silence)
		},
		func(c report.Channel) string {
			return "Channel " + c.Address + " has been silent for " + j.since(c.LastFrame)
		},
		"Other products are arriving, so check the receiver's list of PIDs, and the NWS notices for an outage.")
}

func (j *judge) silenceRemedy(silence time.Duration) string {
	const otherwise = " If such pauses are normal here, raise health_silence_secs, or set it to 0."
	switch {
	case slices.ContainsFunc(j.Channels, func(c report.Channel) bool { return j.Now.Sub(c.LastFrame) < silence }):
		return "Frames arrive but make no new product. Look at the counts of incomplete, filtered and duplicate products."
	case len(j.Channels) > 0:
		return "Check the receiver's signal lock, its cable, ifname and the firewall." + otherwise
	case len(j.Masters) > 0:
		return "Check the master's own status, its rules for this node, and slave_match." + otherwise
	default:
		return "Check the program that feeds this node." + otherwise
	}
}

func (j *judge) isLost(p report.Peer) bool {
	return p.State != report.Connected && (p.Failures > 0 || j.Now.Sub(p.Since) > dialGrace)
}

func (j *judge) masters() {
	// Discovered masters come and go; one matters only if no other feeds us.
	fed := slices.ContainsFunc(j.Masters, func(p report.Peer) bool { return p.State == report.Connected })
	addFirst(j, report.Critical, j.Masters,
		func(p report.Peer) bool { return j.isLost(p) && (!p.Discovered || !fed) },
		func(p report.Peer) string { return because("No connection to master "+p.Address, p.Error) },
		"Check that the master runs, admits this node and can be reached. This node keeps trying, and will resume where it stopped.")
	addFirst(j, report.Warning, j.Forwards, j.isLost,
		func(p report.Peer) string { return because("Cannot forward to "+p.Address, p.Error) },
		"Check that the peer runs and lists this node as a publisher. Its products wait in the spool.")
}

// lossAdvice covers the losses that are faults; duplicates and filtering are meant.
var lossAdvice = map[report.Cause]struct{ unit, fate, remedy string }{
	report.FrameLoss: {"frame", "never reached this host",
		"Check the dish's signal quality and the link from the receiver, and set net.ipv4.ipfrag_max_dist to 0."},
	report.KernelDrop: {"frame", "overflowed the socket's buffer",
		"Raise net.core.rmem_max as the log advised at start-up, and check that the host is not short of CPU."},
	report.UpstreamGap: {"product", "could not be had from a master",
		"The log gives each range and its reason. If they were evicted, give the master a larger spool."},
	report.Refused: {"product", "could not be accepted",
		"The log gives the reason for each. Raise max_product_size, or make room in the spool."},
	report.Evicted: {"product", "left the spool undelivered",
		"Raise the spool's limit, or bring back the client or action that is furthest behind."},
	report.Damaged: {"product", "failed a checksum in the spool",
		"Run nbspctl verify, and check the disk and the memory of this host."},
}

func (j *judge) losses() {
	for _, loss := range j.Losses {
		if advice, fault := lossAdvice[loss.Cause]; fault && loss.Recent > 0 {
			what := fmt.Sprintf("%s %s %s in the last %.0f minutes", humanize.Comma(int64(loss.Recent)),
				english.PluralWord(int(loss.Recent), advice.unit, ""), advice.fate, recentSpan.Minutes())
			j.add(report.Warning, what, advice.remedy)
		}
	}
}

func (j *judge) clients() {
	name := func(c report.Client) string {
		if c.Name == "" || c.Name == c.Address {
			return "Client " + c.Address
		}
		return "Client " + c.Name + " at " + c.Address // a name may be only a UUID
	}
	addFirst(j, report.Warning, j.Server.Clients,
		func(c report.Client) bool { return c.State == report.Waiting },
		func(c report.Client) string {
			return name(c) + " is away; its queue is held for another " + report.Span(c.Expires.Sub(j.Now))
		},
		"Check that the client runs and can reach this node. If it was retired, this clears by itself.")
	addFirst(j, report.Warning, j.Server.Clients,
		func(c report.Client) bool {
			return c.State != report.Waiting && c.Backlog.Products > 0 &&
				c.LossSecs != nil && j.Spool.CoverSecs != nil && *c.LossSecs < dangerShare**j.Spool.CoverSecs
		},
		func(c report.Client) string {
			return name(c) + " is so far behind that it could lose products in " + report.Span(report.Seconds(*c.LossSecs))
		},
		"Narrow its feed with slave_match, turn on slave_compress, or raise this spool's limit.")
}

func (j *judge) sinks() {
	addFirst(j, report.Warning, j.Sinks,
		func(s report.Sink) bool { return s.State == report.Failing },
		func(s report.Sink) string { return because(fmt.Sprintf("%s (%s) is failing", s.Name, s.Kind), s.Error) },
		"Mend the cause. It is retried, and its products wait in the spool.")
	addFirst(j, report.Warning, j.Sinks,
		func(s report.Sink) bool { return s.State == report.Slow },
		func(s report.Sink) string {
			return fmt.Sprintf("%s (%s) is %s behind", s.Name, s.Kind, report.Span(report.Seconds(s.Backlog.Secs)))
		},
		"Find out what holds it up, or narrow its match. It delays nothing else.")
}

func (j *judge) housekeeping(pageErr error) {
	if j.Config.Error != "" {
		j.add(report.Warning, because("The configuration files are not in force", j.Config.Error),
			"Correct the file and save it. The old settings apply until then, but a restart would fail on a bad file.")
	}
	if j.Inbox.Error != "" {
		j.add(report.Warning, because("The inbox has a fault", j.Inbox.Error),
			"Check that the daemon's user can read and write "+j.Inbox.Dir+".")
	}
	if pageErr != nil {
		j.add(report.Warning, because("The status page is not being served", pageErr.Error()),
			"Free the port, or set httpd_listen to another and restart. The node keeps trying.")
	}
}
