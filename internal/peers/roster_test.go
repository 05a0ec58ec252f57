package peers

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/dns/dnsmessage"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
)

func startRoster(t *testing.T, configured []Target, search Search, session Session) *Roster {
	t.Helper()
	roster := NewRoster(hclog.NewNullLogger(), defaults)
	search.Target = func(n report.Neighbour) Target { return Target{Address: n.Endpoint, Session: session} }
	roster.Update(defaults, configured, []Search{search})
	background(t, roster.Run)
	return roster
}

func stayConnected(ctx context.Context, link *Link) error {
	link.Established("")
	<-ctx.Done()
	return nil
}

func summary(r *Roster) []string {
	var peers []string
	for _, p := range r.Report() {
		peers = append(peers, p.Address+" "+string(p.State))
	}
	return peers
}

func checkRoster(t *testing.T, r *Roster, want ...string) {
	t.Helper()
	if got := summary(r); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAuto(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := new(fakeLAN)
		slave := lan.start(t, "slave", 9, 0, false)
		far := &fakePeer{accept: map[int]time.Duration{1: 200 * time.Second}}
		roster := startRoster(t, nil, Search{Name: "auto:dish*", Find: slave.Matching("dish*"), KeepConnected: true}, far.session)
		lan.start(t, "other", 1, 1, false)
		pass(1)
		checkRoster(t, roster, "auto:dish* waiting")

		dish := lan.start(t, "Dish/East", 2, 2, false)
		pass(1)
		checkRoster(t, roster, "10.0.0.2:2 connected")
		dish.stop()
		pass(190)
		checkRoster(t, roster, "10.0.0.2:2 connected")
		pass(20)
		checkRoster(t, roster, "auto:dish* waiting")
	})
}

func TestConfiguredMasterIsNotDialledTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := new(fakeLAN)
		slave := lan.start(t, "slave", 9, 0, false)
		lan.start(t, "a", 1, 1, false)
		lan.start(t, "b", 2, 2, false)
		configured := []Target{{Address: "10.0.0.2:2", Session: stayConnected}}
		roster := startRoster(t, configured, Search{Name: "auto", Find: slave.Matching("*")}, stayConnected)
		pass(1)
		checkRoster(t, roster, "10.0.0.2:2 connected", "10.0.0.1:1 connected")

		roster.Update(defaults, configured, nil)
		synctest.Wait()
		checkRoster(t, roster, "10.0.0.2:2 connected")
	})
}

// A zone is what a test's DNS server answers to any question.
type zone struct {
	code    dnsmessage.RCode
	targets []string
}

func (z *zone) answer(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	m.Response, m.Authoritative, m.RCode, m.Additionals = true, true, z.code, nil
	for i, target := range z.targets {
		m.Answers = append(m.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.SRVResource{Priority: uint16(i), Port: uint16(2210 + i), Target: dnsmessage.MustNewName(target)},
		})
	}
	return m.Pack()
}

func TestSRVOverLoopback(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var current atomic.Pointer[zone]
	current.Store(&zone{code: dnsmessage.RCodeNameError})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer conn.Close()
	wg.Go(func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if answer, err := current.Load().answer(buf[:n]); err == nil {
				_, _ = conn.WriteTo(answer, from) // the resolver asks again
			}
		}
	})
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}

	roster := startRoster(t, nil, Search{Name: "srv", Find: SRV(resolver, "_nbs._tcp.example.test.", Policy{})}, stayConnected)
	need.Eventually(t, "the missing name to be reported", func() bool {
		peers := roster.Report()
		return len(peers) == 1 && peers[0].Error != ""
	})
	current.Store(&zone{targets: []string{"b.example.test.", "a.example.test."}})
	need.Eventually(t, "both masters", func() bool {
		return slices.Equal(summary(roster), []string{"a.example.test:2211 connected", "b.example.test:2210 connected"})
	})
}

// resolverOf answers from memory, as DNS does over TCP, so that it can run on a fake clock.
func resolverOf(current *atomic.Pointer[zone]) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			buf := make([]byte, 1500)
			n, _ := server.Read(buf)
			if answer, err := current.Load().answer(buf[min(2, n):n]); err == nil {
				_, _ = server.Write(append([]byte{byte(len(answer) >> 8), byte(len(answer))}, answer...)) // the resolver reports it
			}
		}()
		return client, nil
	}}
}

func TestSRVFollowsTheRecords(t *testing.T) {
	var current atomic.Pointer[zone]
	current.Store(&zone{targets: []string{"a.test.", "b.test."}})
	resolver := resolverOf(&current)
	// The first look-up makes a channel that package net keeps, which must not belong to the fake clock.
	if _, err := lookUp(t.Context(), resolver, "feed.test."); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		roster := startRoster(t, nil, Search{Name: "srv", Find: SRV(resolver, "feed.test.", defaults)}, stayConnected)
		for _, step := range []struct {
			zone zone
			want []string
		}{
			{*current.Load(), []string{"a.test:2210 connected", "b.test:2211 connected"}},
			{zone{code: dnsmessage.RCodeServerFailure}, []string{"a.test:2210 connected", "b.test:2211 connected"}},
			{zone{targets: []string{"c.test."}}, []string{"c.test:2210 connected"}},
			{zone{targets: []string{"."}}, []string{"srv waiting"}},
			{zone{targets: []string{"c.test."}}, []string{"c.test:2210 connected"}},
			{zone{code: dnsmessage.RCodeNameError}, []string{"srv waiting"}},
		} {
			current.Store(&step.zone)
			pass(srvRefresh.Seconds())
			checkRoster(t, roster, step.want...)
		}
	})
}
