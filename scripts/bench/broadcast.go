//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/net/ipv4"

	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/internal/rig"
)

// The first channel of the broadcast, which stays inside the bench's own network.
const groupIP, groupPort = "224.0.1.1", "1201"

var channelSettings = []string{"feedmode=1", "multicastip=" + groupIP, "multicastport=" + groupPort, "ifip=127.0.0.1"}

// A receiver starts a daemon that hears the channel with a socket buffer of that
// size, and returns its process and the count of what it has stored.
type receiver func(t rig.T, w workload, buffer string) (*rig.Process, func() int)

func (b *bench) receivers() []entrant {
	nbspd := func(files string) receiver {
		return func(t rig.T, _ workload, buffer string) (*rig.Process, func() int) {
			n := newMaster(t, channelSettings...).Set(files, "udprcvsize="+buffer).Start()
			return n.Process, func() int { return stored(t, n) }
		}
	}
	entrants := []entrant{{ours, nbspd(logOnly).highestRate}, {ours + " with plain files", nbspd("spool_files=1").highestRate}}
	if b.nbsp != "" {
		entrants = append(entrants, entrant{"Nbsp", receiver(func(t rig.T, _ workload, buffer string) (*rig.Process, func() int) {
			n := rig.NewNbsp(t, b.nbsp, roomy...).Set(channelSettings...).Set("udprcvsize=" + buffer).Start()
			return n.Process, func() int { return len(rig.FileNames(t, n.SpoolDir)) }
		}).highestRate})
	}
	if b.ldm != "" {
		entrants = append(entrants, entrant{"LDM", receiver(func(t rig.T, w workload, buffer string) (*rig.Process, func() int) {
			home := newLDMHome(t, b.ldm, w)
			return rig.Start(t, home.command("noaaportIngester", "-m", groupIP, "-I", "127.0.0.1", "-R", buffer)), home.products
		}).highestRate})
	}
	return append(entrants, entrant{bare + ", only sending", func(t rig.T, w workload) []figure {
		return []figure{megabits(transmit(t, framesOf(w), 0))}
	}})
}

func megabits(bitsPerSecond float64) figure {
	return figure{metric{Unit: "Mbit/s"}, bitsPerSecond / 1e6}
}

// highestRate steps down from as fast as frames can be sent until a new daemon
// loses nothing in two seconds of them, or in the whole workload if that is shorter.
func (start receiver) highestRate(t rig.T, w workload) []figure {
	const step, lowest = 0.8, 50e6
	// Everybody gets the largest buffer that an ordinary user can have.
	buffer, err := os.ReadFile("/proc/sys/net/core/rmem_max")
	rig.Must(t, err)
	var cpu time.Duration
	for rate, whole := 0.0, false; rate == 0 || rate > lowest; rate *= step {
		part := w
		for size := w.bytes(); rate > 0 && float64(8*size) > 2*rate; part = part[:len(part)-1] {
			size -= len(part[len(part)-1].Body)
		}
		rig.Must(t, rig.Run(t.Context(), os.Stderr, func(t rig.T) {
			daemon, count := start(t, part, strings.TrimSpace(string(buffer)))
			frames := framesOf(part)
			settle(t, daemon.PID())
			before := usageOf(t, daemon.PID()).cpu
			timedWrite(t, part, 2, func() { rate = transmit(t, frames, rate) })
			settle(t, daemon.PID())
			cpu = usageOf(t, daemon.PID()).cpu - before
			whole = count() == len(part)
		}))
		if whole {
			return []figure{megabits(rate), cost("s of CPU a GB", cpu.Seconds()*1e9/float64(part.bytes()))}
		}
	}
	t.Fatalf("products were lost at every rate")
	return nil
}

func framesOf(w workload) (frames []ipv4.Message) {
	encoder := sbn.Encoder{Sequence: 1}
	for i := range w {
		for frame := range encoder.Frames(w[i].Body, w[i].SBN, 0) {
			frames = append(frames, ipv4.Message{Buffers: [][]byte{bytes.Clone(frame)}})
		}
	}
	return frames
}

// transmit sends frames at that many bits a second, or for 0 at full speed, and returns the rate that it reached.
func transmit(t rig.T, frames []ipv4.Message, rate float64) float64 {
	const burst = 16
	conn, err := net.Dial("udp4", net.JoinHostPort(groupIP, groupPort))
	rig.Must(t, err)
	defer func() { _ = conn.Close() }()
	out, start, bits := ipv4.NewPacketConn(conn.(*net.UDPConn)), time.Now(), 0.0
	for len(frames) > 0 {
		if rate > 0 {
			time.Sleep(time.Duration(bits/rate*float64(time.Second)) - time.Since(start))
		}
		n, err := out.WriteBatch(frames[:min(len(frames), burst)], 0)
		rig.Must(t, err)
		for _, frame := range frames[:n] {
			bits += float64(8 * frame.N)
		}
		frames = frames[n:]
	}
	return bits / time.Since(start).Seconds()
}

// fullBroadcast returns products that make 80 Mbit/s at 100 a second.
func (b *bench) fullBroadcast(n int) loader { return b.invented(n, 80e6/8/100) }

// footprint measures a master with default settings that has run for a day.
func (b *bench) footprint(t rig.T, w workload) []figure {
	const aDay, keys, quiet = 24 * 60 * 60 * 100, 50_000, 10 * time.Second
	n := startNbspd(t, nil, newMaster(t, "spool_max_size=500MB"))
	for i := range b.count(aDay) {
		p := client.Removal("none") // which has an identity, and makes no plain file
		if i >= b.count(aDay)-keys {
			p = client.Keyed(fmt.Sprint(i), nil)
		}
		rig.Must(t, n.publisher.Publish(&p, nil))
	}
	n.flush()
	n.Unset("spool_files", "spool_max_size").Set(channelSettings...).Restart()
	n.slaveSettings = []string{logOnly, "slave_start=now"}
	slaves := n.slaves(readerCount)
	settle(t, n.PID())

	var anonymous uint64
	share := func(job func()) float64 {
		before := usageOf(t, n.PID())
		took := timed(job)
		after := usageOf(t, n.PID())
		anonymous = max(anonymous, after.anonymous)
		return 100 * float64(after.cpu-before.cpu) / float64(took)
	}
	frames := framesOf(w)
	busy := share(func() { transmit(t, frames, 80e6) })
	for _, has := range slaves {
		await(t, "a slave", func() bool { return has(len(w)) })
	}
	settle(t, n.PID())
	idle := share(func() { time.Sleep(time.Duration(float64(quiet) * b.scale)) })
	return []figure{megabytes("anonymous", anonymous), cost("% of a core", busy), cost("% of a core when idle", idle)}
}
