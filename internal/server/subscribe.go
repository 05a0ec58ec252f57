package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/netfilter"
)

// maxMatches is more lists of terms than a slave sends.
const maxMatches = 4

// clip bounds a name that a peer has chosen.
func clip(name string) string { return strings.ToValidUTF8(name[:min(len(name), feed.MaxText)], "?") }

// subscribe serves a native client until it leaves. It returns an error only
// if the client is turned away.
func (s *Server) subscribe(ctx context.Context, conn *wire.Conn, v *visitor, request wire.Subscribe, accepted func()) error {
	t, err := s.config.Load().termsFor(ctx, v)
	if err != nil {
		return conn.Refuse(wire.CodeDenied, "%v", err)
	}
	wish, err := wishOf(request)
	if err != nil {
		return conn.Refuse(wire.CodeInvalid, "%v", err)
	}
	leave, err := s.seat(v, t.config)
	if err != nil {
		return conn.Refuse(wire.CodeBusy, "%v", err)
	}
	defer leave()

	name := cmp.Or(v.Name, clip(conn.Peer.Name), v.address)
	n := &native{server: s, conn: conn, visitor: v, request: request, wish: wish, log: s.log.With("client", name, "address", v.address)}
	floor := s.backlogFloor(t.config, v)
	start := func(known feed.Position) feed.Position { return n.begin(known, floor) }
	if request.Queue == "" {
		start(feed.Position{})
	} else {
		// A name that was proved is part of the identity, so nobody can borrow that queue.
		identity := fmt.Sprintf("native %q %q %q", v.Name, clip(conn.Peer.Name), clip(request.Queue))
		floor = s.queues.floor(identity, floor)
		n.queue = s.queues.claim(queueRecord{
			Identity: identity, Name: name, Address: v.address, Protocol: "native", TLS: v.secure,
			Rule: t.section, Window: t.Window(), Floor: floor,
		}, true, start)
		defer s.queues.leave(n.queue, true)
		n.log.Info("client connected", "rule", t.section, "position", n.reader.Position().Seq)
	}
	defer n.reader.Close()
	if n.apply(t); request.Suspect {
		n.reader.Suspect()
	}
	accepted()
	if err := n.run(ctx); n.queue != nil && ctx.Err() == nil {
		n.log.Info("client disconnected", "queue_held_for", n.terms.Window(), "cause", err)
	}
	return nil
}

// wishOf returns the matcher for what a client has asked for.
func wishOf(request wire.Subscribe) (wish netfilter.Matcher, err error) {
	if !slices.Contains([]wire.From{wire.FromNow, wire.FromOldest, wire.FromLatest, wire.FromTime}, request.From) {
		return nil, fmt.Errorf("cannot start from %q", request.From)
	}
	if len(request.Match) > maxMatches {
		return nil, errors.New("too many lists of match terms")
	}
	for _, text := range request.Match {
		terms, err := netfilter.ParseTerms(text)
		if err != nil {
			return nil, fmt.Errorf("match: %w", err)
		}
		wish = netfilter.Both(wish, terms.Matcher())
	}
	if len(request.Keys) == 0 {
		return wish, nil
	}
	keys := make(map[string]bool, len(request.Keys))
	for _, key := range request.Keys {
		keys[key] = true
	}
	return netfilter.Both(func(p *feed.Product) bool { return keys[p.Key] }, wish), nil
}

// backlogFloor returns the oldest position from which a new connection may start, or zero for any.
func (s *Server) backlogFloor(config *Config, v *visitor) feed.Position {
	switch {
	case v.local || config.MaxBacklog == conf.NoLimit:
		return feed.Position{}
	case config.MaxBacklog == 0:
		return s.spool.Newest()
	}
	return s.spool.At(time.Now().Add(-config.MaxBacklog))
}

// begin opens the client's reader, no further back than floor, and returns its
// position. Known is that of the client's queue, or zero if it has none.
func (n *native) begin(known, floor feed.Position) feed.Position {
	sp, request := n.server.spool, n.request
	after := cmp.Or(request.After, known)
	resuming := !after.IsZero()
	switch {
	case resuming:
	case request.From == wire.FromLatest:
		if !floor.IsZero() {
			n.wish = netfilter.Both(func(p *feed.Product) bool { return p.Position.Seq > floor.Seq }, n.wish)
		}
		n.reader = sp.NewLatestReader(request.Keys, nil)
		return n.reader.Position()
	case request.From == wire.FromOldest:
		after = sp.Oldest()
	case request.From == wire.FromTime && request.Time.IsZero():
		after = sp.At(time.Now().Add(-request.Age))
	case request.From == wire.FromTime:
		after = sp.At(request.Time)
	default:
		after = sp.Newest()
	}
	n.reader = sp.NewReader(after, nil)
	n.start = after
	if at := n.reader.Position(); at.Seq < floor.Seq {
		if resuming && after.Spool == at.Spool {
			n.refused = &feed.Gap{Reason: feed.GapExpired, First: at.Seq + 1, Last: floor.Seq}
		} else if resuming {
			n.refused = &feed.Gap{Reason: feed.GapBreak}
		} else {
			n.start = floor
		}
		n.reader = sp.NewReader(floor, nil)
	}
	return n.reader.Position()
}
