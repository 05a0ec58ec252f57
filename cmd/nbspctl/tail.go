package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
)

type tailFlags struct {
	node                   target
	from, match            string
	count                  uint64
	json, bodies, noFollow bool
}

func tailCommand() *cobra.Command {
	var f tailFlags
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Print a line for each product",
		Long: "Print the sequence number, time, size, key, event and heading of each product as it arrives.\n" +
			"It only watches: nobody's queue is affected. Gaps are reported on standard error.",
		Example: "  nbspctl tail\n" +
			"  nbspctl tail -m master.example --from 10m --match 'awips=^(TOR|SVR)'\n" +
			"  nbspctl tail --from latest --no-follow --json",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			from, err := parseFrom(f.from)
			if err != nil {
				return exitError{exitUsage, err}
			}
			return f.node.use(func(c *client.Client) error { return f.tail(cmd, c, from) })
		},
	}
	f.node.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "now", "`where` to start: now, oldest, latest (each key's current value), an age such as 10m, or an RFC 3339 time")
	flags.StringVar(&f.match, "match", "", "only products that pass these `terms`, as in netfilter.conf")
	flags.Uint64Var(&f.count, "count", 0, "stop after `N` products")
	flags.BoolVar(&f.noFollow, "no-follow", false, "stop on catching up")
	flags.BoolVar(&f.json, "json", false, "print a JSON object a line")
	flags.BoolVar(&f.bodies, "bodies", false, "also receive the bodies, and check them")
	_ = cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions([]string{"now", "oldest", "latest"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func parseFrom(text string) (client.Start, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return client.Since(t), nil
	}
	start, err := conf.ParseStart(text)
	switch {
	case err != nil:
		return client.Start{}, fmt.Errorf("--from %q: give now, oldest, latest, an age such as 10m, or a time such as 2027-01-31T12:00:00Z", text)
	case start.From == conf.FromOldest:
		return client.Oldest(), nil
	case start.From == conf.FromLatest:
		return client.Latest(), nil
	case start.From == conf.FromAge:
		return client.Ago(start.Age), nil
	}
	return client.Now(), nil
}

func (f *tailFlags) tail(cmd *cobra.Command, c *client.Client, from client.Start) (err error) {
	ctx, finish := context.WithCancel(cmd.Context())
	defer finish()
	out := newLines(cmd.OutOrStdout())
	defer func() { err = errors.Join(err, out.flush()) }()
	connected := false
	request := client.Request{
		Match: f.match, From: from, NoBodies: !f.bodies,
		OnHeartbeat: func(h wire.Heartbeat) {
			if connected = true; h.CaughtUp && f.noFollow {
				finish()
			}
		},
		OnDisconnect: func(err error) error {
			if !connected {
				return err
			}
			cmd.PrintErrln("nbspctl: reconnecting:", report.Printable(err.Error()))
			return nil
		},
	}
	var line []byte
	var count uint64
	for sample, err := range c.Subscribe(request).Samples(ctx) {
		if gap, ok := errors.AsType[feed.Gap](err); ok {
			_ = out.flush() // keeps the order on a terminal; the error comes again
			cmd.PrintErrln("nbspctl: gap:", report.Printable(gap.Error()))
			continue
		} else if ctx.Err() != nil {
			break
		} else if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeInvalid {
			return exitError{exitUsage, err}
		} else if err != nil {
			return err
		}
		if line, err = f.appendLine(line[:0], &sample.Product); err == nil {
			err = out.write(line)
		}
		if count++; err != nil || count == f.count {
			return err
		}
	}
	return nil
}

func (f *tailFlags) appendLine(line []byte, p *feed.Product) ([]byte, error) {
	if f.json {
		object, err := json.Marshal(describe(p))
		return append(appendPrintableJSON(line, object), '\n'), err
	}
	line = fmt.Appendf(line, "%d ", p.Position.Seq)
	line = p.Time.AppendFormat(line, "2006-01-02T15:04:05.000Z")
	event := strings.TrimSuffix(p.Event.String()+":"+p.Tag, ":")
	text := strings.TrimRight(fmt.Sprintf("%9d %-18s %-6s %s", p.Size, p.Key, event, headingOf(p)), " ")
	return append(append(append(line, ' '), report.Printable(text)...), '\n'), nil
}

// appendPrintableJSON escapes the controls that JSON may leave as they are, which a terminal would obey.
func appendPrintableJSON(line, object []byte) []byte {
	for {
		i := bytes.IndexFunc(object, unicode.IsControl)
		if i < 0 {
			return append(line, object...)
		}
		r, size := utf8.DecodeRune(object[i:])
		line, object = fmt.Appendf(append(line, object[:i]...), `\u%04x`, r), object[i+size:]
	}
}

func headingOf(p *feed.Product) string {
	if p.Heading.IsZero() {
		return ""
	}
	return p.LDMID()
}

// A description is a product in JSON, with the field names of the rules.
type description struct {
	Seq      uint64        `json:"seq"`
	Time     time.Time     `json:"time"`
	Key      string        `json:"key"`
	Event    feed.Event    `json:"event"`
	Tag      string        `json:"tag,omitempty"`
	Size     int           `json:"size"`
	Station  string        `json:"station"`
	WMOID    string        `json:"wmoid"`
	AWIPS    string        `json:"awips"`
	BBB      string        `json:"bbb"`
	ID       string        `json:"id"`
	Channel  uint8         `json:"channel"`
	Origin   string        `json:"origin"`
	Name     string        `json:"name"`
	Identity string        `json:"identity"`
	Position feed.Position `json:"position"`
}

func describe(p *feed.Product) description {
	h := p.Heading
	return description{
		p.Position.Seq, p.Time, p.Key, p.Event, p.Tag, p.Size, h.Station, h.WMOID, h.AWIPS, h.BBB, p.LDMID(),
		p.SBN.Channel, p.Origin, p.Name, p.ID.String(), p.Position,
	}
}

// lines buffers output for a moment, so that a flood costs few system calls
// and a single line still shows at once. It is safe for concurrent use.
type lines struct {
	mu    sync.Mutex
	out   *bufio.Writer
	timer *time.Timer
}

func newLines(w io.Writer) *lines {
	l := &lines{out: bufio.NewWriterSize(w, 64<<10)}
	l.timer = time.AfterFunc(time.Hour, func() { _ = l.flush() }) // the next write meets the error
	return l
}

func (l *lines) write(line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out.Buffered() == 0 {
		l.timer.Reset(2 * time.Millisecond)
	}
	_, err := l.out.Write(line)
	return err
}

func (l *lines) flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	return l.out.Flush()
}
