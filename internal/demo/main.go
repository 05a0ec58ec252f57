// Demo is the program behind scripts/demo.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

const (
	seed = 1
	// rate is low enough for a receive buffer that nobody has tuned.
	rate = "20Mbit"
)

func main() {
	keep := flag.Bool("keep", false, "after the check, keep the feed running until Ctrl-C")
	count := flag.Uint64("count", 400, "how many products to send and check, from 30 to 2000")
	flag.Parse()
	if flag.NArg() > 0 || *count < 30 || *count > 2000 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err := rig.Run(ctx, os.Stderr, func(t rig.T) {
		t.Cleanup(rig.RemovePrograms)
		d := start(t)
		d.surviveKill(*count)
		d.compare(*count)
		if *keep {
			d.keepRunning()
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	fmt.Println("Stopped both nodes and removed their files.")
}

type demo struct {
	t             rig.T
	master, slave *rig.Node
	channel       string
}

func start(t rig.T) *demo {
	fmt.Println("Building the programs...")
	const limit = "spool_max_size=2GB"
	port := rig.FreeUDPPort(t)
	d := &demo{t: t, channel: "127.0.0.1:" + port}
	d.master = rig.Master(t, limit, "node_name=demo-master", "feedmode=1", "multicastip=127.0.0.1", "multicastport="+port)
	d.slave = rig.Slave(t, d.master.Address(), limit, "node_name=demo-slave")
	d.master.WaitClients(1)
	fmt.Printf("The master hears a broadcast on %s and serves it on %s.\n", d.channel, d.master.Address())
	d.showPages()
	return d
}

func (d *demo) showPages() {
	fmt.Printf("  master's status page: http://%s/\n", d.master.HTTP())
	fmt.Printf("  slave's status page:  http://%s/\n", d.slave.HTTP())
}

func (d *demo) broadcast(args ...string) *rig.Process {
	args = append([]string{"broadcast", "--to", d.channel, "--synthetic", "--rate", rate}, args...)
	return rig.Start(d.t, rig.Command(d.t, "nbspctl", args...))
}

// surviveKill has the slave dead for the middle third of the broadcast.
func (d *demo) surviveKill(count uint64) {
	fmt.Printf("\nBroadcasting %d products. The first to reach the slave:\n", count)
	sender := d.broadcast("--seed", strconv.Itoa(seed), "--count", strconv.FormatUint(count, 10))
	for line := range strings.Lines(d.slave.Ctl("tail", "--from", "oldest", "--count", "8")) {
		fmt.Print("  ", line)
	}
	stored := d.slave.WaitSeq(count / 3).Spool.LastSeq
	d.slave.Kill()
	fmt.Printf("\nKilled the slave with SIGKILL after %d products. The broadcast goes on.\n", stored)

	ahead := d.master.WaitSeq(count * 2 / 3).Spool.LastSeq
	began := time.Now()
	d.slave.Start().WaitSeq(ahead)
	fmt.Printf("Restarted it with the master at %d. It caught up in %v.\n", ahead, time.Since(began).Round(time.Millisecond))

	if !sender.Wait().Success() {
		d.t.Fatalf("the broadcast failed")
	}
	d.master.WaitStatus("the end of the broadcast", func(s report.Node) bool {
		channel := s.Channels[0]
		if dropped := channel.KernelDrops + channel.FramesLost; dropped > 0 {
			d.t.Fatalf("this machine dropped %d frames before the master could read them; try again when it is less busy", dropped)
		}
		return s.Spool.LastSeq >= count
	})
}

// compare makes the products again from their seed, and checks the slave's files.
func (d *demo) compare(count uint64) {
	status := d.slave.WaitSeq(count)
	files := d.slave.WaitFiles(int(count))
	var identical uint64
	generator := synthetic.New(seed, 0)
	for range count {
		if p := generator.Next(); files[p.Path()] == rig.Sum(p.Body) {
			identical++
		}
	}
	repeated := status.Spool.LastSeq - count + status.Spool.Duplicates
	fmt.Printf("\nsent %d, files on the slave %d, identical %d, missing or damaged %d, repeated %d\n",
		count, len(files), identical, count-identical, repeated)
	if identical != count || len(files) != int(count) || repeated != 0 {
		d.t.Fatalf("the slave's files are not what was sent")
	}
}

func (d *demo) keepRunning() {
	d.broadcast()
	fmt.Println("\nThe feed keeps running. Press Ctrl-C to stop it.")
	d.showPages()
	fmt.Printf("  the slave's files:    %s\n", d.slave.Path("spool"))
	fmt.Printf("  try: %s tail -d %s\n", rig.Program(d.t, "nbspctl"), d.slave.StateDir)
	<-d.t.Context().Done()
}
