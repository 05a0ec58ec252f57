//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

// An nbspd is our master, fed and read through the Go client.
type nbspd struct {
	*rig.Node
	t         rig.T
	w         workload
	publisher *client.Publisher
	// client and request are the readers'.
	client  *client.Client
	request client.Request
	// slaveSettings are given to its slaves.
	slaveSettings []string
}

// logOnly has a node keep each product once, as NATS and LDM do.
const logOnly = "spool_files=0"

func newMaster(t rig.T, settings ...string) *rig.Node {
	return rig.NewMaster(t, logOnly, "server_publishers=127.0.0.1").Set(settings...)
}

func startNbspd(t rig.T, w workload, node *rig.Node) *nbspd {
	n := &nbspd{Node: node.Start(), t: t, w: w, request: client.Request{From: client.Oldest()}, slaveSettings: []string{logOnly}}
	n.client = client.New(n.Address())
	var err error
	n.publisher, err = n.client.Publisher(t.Context())
	rig.Must(t, err)
	t.Cleanup(func() { _ = n.publisher.Close() }) // flush has reported on the products
	return n
}

func nbspdWith(settings ...string) starter {
	return func(t rig.T, w workload) server { return startNbspd(t, w, newMaster(t, settings...)) }
}

// send reads each heading and hashes each body, as a user of the client has to.
func (n *nbspd) send(from, to int) {
	for i := from; i < to; i++ {
		p := feed.NewBroadcast(n.w[i].Body, n.w[i].Body, n.w[i].SBN)
		rig.Must(n.t, n.publisher.Publish(&p, nil))
	}
}

func (n *nbspd) flush() { rig.Must(n.t, n.publisher.Flush()) }

func (n *nbspd) readers(count int) (readers []reader) {
	for i := range count {
		request := n.request
		request.Queue, request.OnDisconnect = fmt.Sprint("reader-", i), func(err error) error { return err }
		readers = append(readers, func(ctx context.Context, got func([]byte) bool) error {
			for sample, err := range n.client.Subscribe(request).Samples(ctx) {
				if err != nil || !got(sample.Body) {
					return err
				}
			}
			return nil
		})
	}
	return readers
}

func (n *nbspd) slaves(count int) (has []func(int) bool) {
	for range count {
		slave := rig.Slave(n.t, n.Address(), n.slaveSettings...)
		has = append(has, func(count int) bool { return stored(n.t, slave) >= count })
	}
	n.WaitClients(count)
	return has
}

// stored returns how many products a node has, in its spool and as any plain files.
func stored(t rig.T, node *rig.Node) int {
	s := status(t, node)
	count := s.Spool.LastSeq
	for _, sink := range s.Sinks {
		if sink.Kind == "files" {
			count = min(count, sink.Done)
		}
	}
	return int(count)
}

// status is Node.Status without the cost of starting nbspctl.
func status(t rig.T, node *rig.Node) (s report.Node) {
	reply, err := client.Local(node.StateDir).Command(t.Context(), wire.CommandStatus)
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(reply, &s))
	return s
}

// ruleFields are what the rules look at, with patterns that no product of a workload matches.
var ruleFields = [...]struct{ field, pattern string }{
	{"wmoid", "^zz%02d"}, {"awips", "^(qq|zq)[a-z]%02d"}, {"station", "^x[a-z]%02d$"}, {"body", "SECRET%02d"},
}

// rules returns a netfilter.conf in which each product is tried against n rules, and passes.
func rules(n int) string {
	var text strings.Builder
	text.WriteString("[readers]\nclients = 127.0.0.0/8\n")
	for i := range n - 1 {
		f := ruleFields[i%len(ruleFields)]
		fmt.Fprintf(&text, "rule = deny %s="+f.pattern+"\n", f.field, i)
	}
	return text.String() + "rule = allow key=[a-z]\n"
}

// nbspRules returns the same as a netfilter.rc.
func nbspRules(n int) string {
	var text strings.Builder
	for i := range n - 1 {
		f := ruleFields[i%len(ruleFields)]
		fmt.Fprintf(&text, "lappend cond {[regexp {"+f.pattern+"} $rc(%s)]}\nlappend action {set allow(0) 0; break}\n", i, f.field)
	}
	return text.String() + "lappend cond {[regexp {[a-z]} $rc(fname)]}\nlappend action {set allow(0) 1}\n"
}

func nbspdWithRules(n int) starter {
	return func(t rig.T, w workload) server {
		return startNbspd(t, w, newMaster(t).WriteConfig("netfilter.conf", rules(n)))
	}
}

// nbspdOverNBS1 is our master with the readers that Nbsp gets.
type nbspdOverNBS1 struct{ *nbspd }

func startNBS1(t rig.T, w workload) server {
	return nbspdOverNBS1{startNbspd(t, w, newMaster(t, waitForReaders).WriteConfig("netfilter.rc", nbspRules(20)))}
}

func (n nbspdOverNBS1) readers(count int) []reader {
	defer n.WaitClients(count)
	return nbs1Readers(n.t, n.Address(), count)
}

// nbspdWithFiles is our master with slaves that write plain files, as Nbsp's do.
func nbspdWithFiles(t rig.T, w workload) server {
	n := startNbspd(t, w, newMaster(t))
	n.slaveSettings = nil
	return n
}
