package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"example.com/nbspd/internal/report"
)

// levelColours are ANSI attributes: bold green, yellow and red.
var levelColours = map[report.Level]string{report.OK: "1;32", report.Warning: "1;33", report.Critical: "1;31"}

// A statusTable lays out a node's report for a person to read.
type statusTable struct {
	report.Node
	out    *tabwriter.Writer
	colour bool
}

func printStatus(w io.Writer, n report.Node, colour bool) error {
	t := statusTable{n, tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), colour}
	t.health()
	t.overview()
	printRows(t, "CHANNEL\tSTATE\tFRAMES\tPRODUCTS\tGAPS\tKERNEL DROPS\tBAD\tINCOMPLETE\tRECOVERED", n.Channels, t.channel)
	printRows(t, "MASTER\tNAME\tSTATE\tPRODUCTS\tDATA\tFAILURES\tLOST", n.Masters, t.peer)
	printRows(t, "FORWARD TO\tNAME\tSTATE\tPRODUCTS\tDATA\tFAILURES\tLOST", n.Forwards, t.peer)
	printRows(t, "DISCOVERED\tADDRESS\tHEARD", n.Neighbours, t.neighbour)
	printRows(t, "CLIENT\tADDRESS\tPROTOCOL\tSTATE\tRULE\tLAG\tLOSS IN\tSENT\tLOST", n.Server.Clients, t.client)
	printRows(t, "CONSUMER\tKIND\tSTATE\tLAG\tDONE\tSET ASIDE\tLOST", n.Sinks, t.sink)
	return t.out.Flush()
}

func printRows[T any](t statusTable, headings string, items []T, cells func(T) []string) {
	if len(items) > 0 {
		fmt.Fprintf(t.out, "\n%s\n", headings)
	}
	for _, item := range items {
		t.row(cells(item)...)
	}
}

// row is the way out for all that peers and products have had a say in.
func (t statusTable) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(report.Printable(cell), "-")
	}
	fmt.Fprintln(t.out, strings.Join(cells, "\t"))
}

func (t statusTable) paint(level report.Level, text string) string {
	if text = report.Printable(text); !t.colour {
		return text
	}
	return "\x1b[" + levelColours[level] + "m" + text + "\x1b[0m"
}

func (t statusTable) health() {
	fmt.Fprintln(t.out, t.paint(t.Health.Level, t.Health.Summary))
	for _, p := range t.Health.Problems {
		fmt.Fprintf(t.out, "  %s %s\n    %s\n", t.paint(p.Level, string(p.Level)+":"), report.Printable(p.What), report.Printable(p.Remedy))
	}
	fmt.Fprintln(t.out)
}

func (t statusTable) overview() {
	t.row("Node", fmt.Sprintf("%s, %s %s, up %s", t.Name, t.Program, t.Version, t.since(t.Started)))
	if t.Server.Address != "" {
		t.row("Serving", t.Server.Address)
	}
	if t.HTTP != "" {
		t.row("Page", "http://"+t.HTTP+"/")
	}

	flow := fmt.Sprintf("%s products/s, %s", humanize.CommafWithDigits(t.Rate.Products, 1), humanize.SIWithDigits(t.Rate.Bits, 1, "bit/s"))
	if delay := t.Rate.DelaySecs; delay != nil && len(t.Masters) > 0 {
		flow += ", delay from origin " + report.Seconds(*delay).Round(100*time.Microsecond).String()
	}
	t.row("Last minute", flow)

	s := t.Spool
	t.row("Spool", fmt.Sprintf("%s of %s (%s, %s)", sizeOf(s.Used), sizeOf(s.Limit), s.Retention, s.RetainMode))
	if s.Draining > 0 {
		t.row("Draining", sizeOf(s.Draining)+" left in the old buffer")
	}
	if !s.Oldest.IsZero() {
		t.row("Holds", fmt.Sprintf("products %d to %d, the oldest from %s ago", s.FirstSeq, s.LastSeq, t.since(s.Oldest)))
	}
	if s.CoverSecs != nil {
		t.row("Covers", "an outage of "+forecastOf(s.CoverSecs)+" at this rate")
	}
	t.row("Inbox", fmt.Sprintf("%d waiting, %d taken, %d set aside", t.Inbox.Waiting, t.Inbox.Taken, t.Inbox.SetAside))

	var losses []string
	for _, loss := range t.Losses {
		if loss.Count > 0 {
			losses = append(losses, strings.ReplaceAll(string(loss.Cause), "_", " ")+" "+countOf(loss.Count))
		}
	}
	t.row("Not delivered", cmp.Or(strings.Join(losses, ", "), "nothing"))
}

func (t statusTable) channel(c report.Channel) []string {
	state := "last frame " + t.since(c.LastFrame) + " ago"
	if c.Error != "" {
		state = "failing"
	} else if c.LastFrame.IsZero() {
		state = "no frames yet"
	}
	return []string{
		c.Address, state, countOf(c.Frames), countOf(c.Products), countOf(c.FramesLost),
		countOf(c.KernelDrops), countOf(c.BadFrames), countOf(c.Incomplete), countOf(c.Recovered),
	}
}

func (t statusTable) peer(p report.Peer) []string {
	state := fmt.Sprintf("%s for %s", p.State, t.since(p.Since))
	if !p.NextAttempt.IsZero() {
		state = fmt.Sprintf("%s, next attempt in %s", p.State, t.until(p.NextAttempt))
	}
	cells := []string{p.Address, p.Name, state, countOf(p.Products), sizeOf(p.Bytes), countOf(uint64(p.Failures)), countOf(p.Lost)}
	return withError(cells, p.Error)
}

func (t statusTable) neighbour(n report.Neighbour) []string {
	return []string{n.Name, n.Endpoint, t.since(n.Heard) + " ago"}
}

func (t statusTable) client(c report.Client) []string {
	state := fmt.Sprintf("%s for %s", c.State, t.since(c.Since))
	if c.State == report.Waiting {
		state = fmt.Sprintf("waiting, %s left", t.until(c.Expires))
	}
	if c.TLS {
		c.Protocol += "+tls"
	}
	return []string{c.Name, c.Address, c.Protocol, state, c.Rule, lagOf(c.Backlog), forecastOf(c.LossSecs), sizeOf(c.SentBytes), countOf(c.Lost)}
}

func (t statusTable) sink(s report.Sink) []string {
	return withError([]string{s.Name, s.Kind, string(s.State), lagOf(s.Backlog), countOf(s.Done), countOf(s.SetAside), countOf(s.Lost)}, s.Error)
}

// withError ends a row with its error, where that cannot widen a column.
func withError(cells []string, err string) []string {
	if err != "" {
		cells[len(cells)-1] += "  (" + err + ")"
	}
	return cells
}

func (t statusTable) since(then time.Time) string { return report.Span(t.Now.Sub(then)) }
func (t statusTable) until(then time.Time) string { return report.Span(then.Sub(t.Now)) }

func countOf(n uint64) string             { return humanize.Comma(int64(n)) }
func sizeOf[T int64 | uint64](n T) string { return humanize.Bytes(uint64(max(n, 0))) }

func lagOf(b report.Backlog) string {
	if b.Products == 0 {
		return "none"
	}
	return report.Span(report.Seconds(b.Secs)) + ", " + sizeOf(b.Bytes)
}

func forecastOf(secs *float64) string {
	if secs == nil {
		return ""
	}
	return report.Span(report.Seconds(*secs))
}
