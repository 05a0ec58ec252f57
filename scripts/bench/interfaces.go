//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/rig"
)

// interfaceRaces compare nbspd with itself: at ten times the size, or with a feature turned on.
func (b *bench) interfaceRaces() []race {
	nothing := func(rig.T) workload { return nil }
	variants := []entrant{
		catchUp.of("plain", nbspdWith()), catchUp.of("memory spool", nbspdWith("feature(spooltype)=2", "spool_memory_size=2GB")),
		catchUp.of("20 rules", nbspdWithRules(20)), catchUp.of("200 rules", nbspdWithRules(200)),
		catchUp.of("TLS", startSecure), catchUp.of("zstd", startCompressed),
	}
	return []race{
		{"commands", nothing, []entrant{{"100,000 keys", b.commands(100_000)}, {"1,000,000 keys", b.commands(1_000_000)}}},
		{"reload", nothing, []entrant{{"100 rules and actions", reload(100)}, {"1,000 rules and actions", reload(1000)}}},
		{"catching up with each feature, text", b.text(200_000), variants},
		{"catching up with each feature, real products", b.real(5000), variants},
		{"catching up beside a frozen slave", b.text(200_000), []entrant{catchUp.of("alone", nbspdWith()), catchUp.of("beside it", startWithFrozenSlave)}},
		{"actions", b.text(50_000), []entrant{{"100 actions", actions(100)}, {"1,000 actions", actions(1000)}}},
		{"clients", b.mix(150), []entrant{crowd(100).of("100 clients", nbspdWith()), crowd(1000).of("1,000 clients", nbspdWith())}},
	}
}

func startSecure(t rig.T, w workload) server {
	authority, err := peers.CreateAuthority(rig.TempDir(t), time.Hour)
	rig.Must(t, err)
	files, err := authority.Issue(peers.Request{Name: "master", Hosts: []string{"127.0.0.1"}}, time.Hour)
	rig.Must(t, err)
	credentials, err := peers.LoadCredentials(conf.TLS{CA: authority.Files().Cert})
	rig.Must(t, err)
	n := startNbspd(t, w, newMaster(t, "tls_cert="+files.Cert, "tls_key="+files.Key))
	n.client.TLS = credentials.Client
	return n
}

func startCompressed(t rig.T, w workload) server {
	n := startNbspd(t, w, newMaster(t))
	n.request.Compress = true
	return n
}

func startWithFrozenSlave(t rig.T, w workload) server {
	n := startNbspd(t, w, newMaster(t))
	slave := rig.Slave(t, n.Address())
	n.WaitClients(1)
	slave.Pause()
	t.Cleanup(slave.Resume)
	return n
}

// commands times what an operator types, on a spool of that many 1 kB products with a key each.
func (b *bench) commands(keys int) trial {
	return func(t rig.T, _ workload) []figure {
		n, count := startNbspd(t, nil, newMaster(t)), b.count(keys)
		body := []byte(strings.Repeat("x", textSize))
		var middle time.Time
		for i := range count {
			if i == count/2 {
				n.flush()
				middle = time.Now()
			}
			p := client.Keyed(fmt.Sprintf("key-%07d", i), body)
			rig.Must(t, n.publisher.Publish(&p, nil))
		}
		n.flush()
		settle(t, n.PID())
		wanted := fmt.Sprintf("key-%07d", count/2)
		ctl := func(what, want, command string, args ...string) figure {
			return millis(what, timed(func() {
				if out := n.Ctl(command, args...); !strings.Contains(out, want) {
					t.Errorf("%s printed %.100q, without %q", what, out, want)
				}
			}))
		}
		figures := []figure{
			ctl("for get", string(body), "get", wanted),
			ctl("for tail --from a time", wanted, "tail", "--from", middle.Format(time.RFC3339Nano), "--count", "1"),
			ctl("to find 1 product in 1,000", "000 ", "tail", "--from", "oldest", "--match", "key=000$", "--count", fmt.Sprint((count+999)/1000)),
			ctl("for verify", " 0 damaged", "verify"),
		}
		n.Kill()
		return append(figures, millis("to start after SIGKILL", timed(func() { n.Start() })), megabytes("anonymous", usageOf(t, n.PID()).anonymous))
	}
}

// someActions returns an actions.conf in which only the last matches anything, and that everything.
func someActions(t rig.T, n int) string {
	var text strings.Builder
	dir := rig.TempDir(t)
	for i := range n - 1 {
		f := ruleFields[i%len(ruleFields)]
		fmt.Fprintf(&text, "[a%d]\nmatch = %s="+f.pattern+"\nfile = %s\n", i, f.field, i, filepath.Join(dir, "{key}"))
	}
	return text.String() + "[all]\npipe = dd of=/dev/null bs=64k status=none\n"
}

func reload(n int) trial {
	return func(t rig.T, _ workload) []figure {
		node := newMaster(t).WriteConfig("netfilter.conf", rules(n)).WriteConfig("actions.conf", someActions(t, n))
		return []figure{millis("to start", timed(func() { node.Start() })), millis("to reload", timed(func() { node.Ctl("reload") }))}
	}
}

func actions(count int) trial {
	return func(t rig.T, w workload) []figure {
		n := startNbspd(t, w, newMaster(t).WriteConfig("actions.conf", someActions(t, count)))
		took := timed(func() {
			fill(n, w)
			await(t, "the actions", func() bool {
				done, behind := uint64(0), uint64(0)
				for _, sink := range status(t, n.Node).Sinks {
					done, behind = done+sink.Done, behind+sink.Backlog.Products
				}
				return done == uint64(len(w)) && behind == 0
			})
		})
		return []figure{w.speed(1, took.Seconds())}
	}
}
