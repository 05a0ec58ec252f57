//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"example.com/nbspd/internal/rig"
)

const readerCount = 8

// peerRaces lists the paths on which nbspd is compared with others.
func (b *bench) peerRaces() (races []race) {
	nbspd, nats, nbsp, ldm := nbspdWith(), natsWith(lazySync), b.startNbsp(), b.startLDM()
	type load struct {
		name string
		loader
	}
	add := func(name string, loads []load, entrants ...entrant) {
		for _, l := range loads {
			races = append(races, race{name + ", " + l.name, l.loader, entrants})
		}
	}
	large := []load{{"text", b.text(100_000)}, {"grids", b.grids(4000)}, {"real products", b.real(5000)}, {"random mix", b.mix(5000)}}
	small := []load{{"text", b.text(25_000)}, {"grids", b.grids(1000)}}

	add("full broadcast to 8 slaves", []load{{"a day's identities", b.fullBroadcast(2000)}}, entrant{ours, b.footprint})
	add("8 readers catch up", large, catchUp.of(ours, nbspdWithRules(20)),
		catchUp.of("NATS", nats), catchUp.of("Nbsp", nbsp), catchUp.of("LDM", ldm), entrant{bare, bareSendfile})
	add("ingest", large, ingest.of(ours, nbspd), ingestSome.of("NATS, synced", natsWith("always")),
		ingest.of("NATS, not synced", nats), ingest.of("LDM, synced at the end", ldm), entrant{bare + ", synced at the end", bareAppend})
	add("live to 8 slaves", small, live(1).of(ours, nbspd), live(1).of("NATS", nats), live(1).of("LDM", ldm))
	add("live to 8 slaves with plain files", []load{{"text", b.text(5000)}, small[1]}, live(2).of(ours, nbspdWithFiles), live(2).of("Nbsp", nbsp))
	add("NBS1 to 8 readers", []load{{"text", b.text(50_000)}, large[1]}, catchUp.of(ours, startNBS1), catchUp.of("Nbsp", nbsp))
	add("delay to 8 readers", []load{{"text at 200/s", b.text(1000)}},
		delay.of(ours, nbspd), delay.of("NATS", nats), delay.of("Nbsp", nbsp), delay.of(bare, startRelay))
	add("SBN frames with none lost", []load{{"random mix", opaque(b.mix(10_000))}}, b.receivers()...)
	add("plain files", []load{small[0], large[1]}, entrant{ours, plainFiles}, entrant{bare, bareWrite})
	add("inbox", small, entrant{ours, inbox}, entrant{bare, bareTake})
	add("1,000 clients", []load{{"10 Mbit/s", b.mix(150)}}, crowd(1000).of(ours, nbspd), crowd(1000).of("NATS", nats))
	return races
}

// A job can be given to any server.
type job func(t rig.T, w workload, s server) []figure

// of returns an entrant that does not run if the system is not installed.
func (j job) of(name string, start starter) entrant {
	if start == nil {
		return entrant{name: name}
	}
	return entrant{name, func(t rig.T, w workload) []figure { return j(t, w, start(t, w)) }}
}

func fill(s server, w workload) {
	s.send(0, len(w))
	s.flush()
}

var catchUp job = func(t rig.T, w workload, s server) []figure {
	readers, a := s.readers(readerCount), newAudience(t, w)
	fill(s, w)
	settle(t, s.PID())
	return []figure{w.speed(readerCount, timedWrite(t, w, 0, func() { a.listen(readers, nil).wait() }).Seconds())}
}

var ingest job = func(t rig.T, w workload, s server) []figure {
	took := timedWrite(t, w, 1, func() { fill(s, w) })
	newAudience(t, w).listen(s.readers(1), nil).wait()
	return []figure{w.speed(1, took.Seconds())}
}

// ingestSome is for a server that syncs each product by itself, and would take minutes over all.
var ingestSome job = func(t rig.T, w workload, s server) []figure { return ingest(t, w[:min(len(w), 4000)], s) }

// live feeds slaves that each keep at most that many copies of a product.
func live(copies int) job {
	return func(t rig.T, w workload, s server) []figure {
		slaves := s.slaves(readerCount)
		deliver := func(from, to int) {
			s.send(from, to)
			for _, has := range slaves {
				await(t, "a slave", func() bool { return has(to) })
			}
		}
		deliver(0, 1)
		took := timedWrite(t, w, copies*readerCount+1, func() { deliver(1, len(w)) })
		s.flush()
		return []figure{w[1:].speed(readerCount, took.Seconds())}
	}
}

var delay job = func(t rig.T, w workload, s server) []figure {
	epoch := time.Now()
	sent, arrived := make([]time.Duration, len(w)), make([]time.Duration, len(w)*readerCount)
	syscall.Sync()
	newAudience(t, w).listen(s.readers(readerCount), func(reader, i int) { arrived[i*readerCount+reader] = time.Since(epoch) }).
		play(s, w, readerCount, func(int) time.Duration { return time.Second / 200 }, func(i int) { sent[i] = time.Since(epoch) })
	for i := range arrived {
		arrived[i] -= sent[i/readerCount]
	}
	delays := slices.Sorted(slices.Values(arrived[readerCount:]))
	return []figure{millis("at p99", delays[len(delays)*99/100]), millis("median", delays[len(delays)/2])}
}

// crowd feeds that many clients at 10 Mbit/s.
func crowd(clients int) job {
	return func(t rig.T, w workload, s server) []figure {
		var before time.Duration
		gap := func(i int) time.Duration { return time.Duration(len(w[i].Body)) * 8 * time.Second / 10e6 }
		newAudience(t, w).listen(s.readers(clients), nil).play(s, w, clients, gap, func(i int) {
			if i == 1 {
				before = usageOf(t, s.PID()).cpu
			}
		})
		used := usageOf(t, s.PID())
		return []figure{cost("s of the server's CPU", (used.cpu - before).Seconds()), megabytes("resident at the peak", used.peak)}
	}
}

// plainFiles has a node start, and write the files of all that is in its spool.
func plainFiles(t rig.T, w workload) []figure {
	n := startNbspd(t, w, newMaster(t))
	fill(n, w)
	n.Stop()
	took := timedWrite(t, w, 1, func() {
		n.Set("spool_files=1").Start()
		await(t, "the files", func() bool { return stored(t, n.Node) == len(w) })
	})
	if files := len(rig.FileNames(t, n.Path("spool"))); files != len(w) {
		t.Errorf("%d of %d files", files, len(w))
	}
	return []figure{w.speed(1, took.Seconds())}
}

// inbox moves a folder of files in, and waits until all are stored and removed.
func inbox(t rig.T, w workload) []figure {
	n, batch := newMaster(t).Start(), filepath.Join(rig.TempDir(t), "batch")
	w.stage(t, batch)
	took := timedWrite(t, w, 1, func() {
		rig.Must(t, os.Rename(batch, n.Path("inbox", "batch")))
		await(t, "the products", func() bool { return stored(t, n) == len(w) })
		await(t, "an empty inbox", func() bool { return len(rig.FileNames(t, n.Path("inbox"))) == 0 })
	})
	return []figure{w.speed(1, took.Seconds())}
}
