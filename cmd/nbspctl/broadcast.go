package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/net/ipv4"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/feed/sbn/capture"
	"example.com/nbspd/internal/synthetic"
	"example.com/nbspd/internal/wait"
)

type broadcastFlags struct {
	to, device, rate, size string
	synthetic              bool
	count, ttl, port       int
	seed                   uint64
}

func broadcastCommand() *cobra.Command {
	var flags broadcastFlags
	cmd := &cobra.Command{
		Use:   "broadcast --to HOST:PORT [FILE|DIR|-]...",
		Short: "Send files, a capture or synthetic traffic as SBN frames",
		Long: `Send products as the satellite receiver would, to try a node without a dish.

A capture (pcap, frames back to back, or frames after their lengths) is replayed
frame by frame. Any other file is sent as one product, unchanged. Nothing is
acknowledged: 'nbspctl status' on the receiving node shows what arrived.`,
		Example: `  nbspctl broadcast --to 127.0.0.1:1201 --synthetic --count 1000 --rate 100/s
  nbspctl broadcast --to 224.0.1.1:1201 --interface eth1 capture.pcap`,
		RunE: func(cmd *cobra.Command, args []string) error { return runBroadcast(cmd, flags, args) },
	}
	f := cmd.Flags()
	f.StringVar(&flags.to, "to", "", "the `HOST:PORT` of a multicast group or a node")
	f.StringVar(&flags.rate, "rate", "80Mbit", "bits a second (80Mbit, 1Gbit), products a second (100/s, or just 100), or 0 for no limit")
	f.IntVar(&flags.count, "count", 0, "stop after `N` products; 0 for no limit")
	f.BoolVar(&flags.synthetic, "synthetic", false, "invent text, radar, grid and satellite products")
	f.Uint64Var(&flags.seed, "seed", 0, "with --synthetic, send the same products for the same `N` (default: a new series)")
	f.StringVar(&flags.size, "size", "", "with --synthetic, give every product this `SIZE`, such as 1kB")
	f.StringVar(&flags.device, "interface", "", "send multicast through the interface of this `NAME`")
	f.IntVar(&flags.ttl, "ttl", 1, "the time to live of multicast; 1 stays on the local network")
	f.IntVar(&flags.port, "port", 0, "from a pcap of several channels, send the one on this `PORT`")
	return cmd
}

func runBroadcast(cmd *cobra.Command, flags broadcastFlags, args []string) error {
	switch {
	case flags.to == "":
		return errors.New("say where to send, as in --to 127.0.0.1:1201")
	case flags.synthetic == (len(args) > 0):
		return errors.New("give either files to send or --synthetic")
	case flags.count < 0:
		return errors.New("--count must be 0 or more")
	}
	size, err := humanize.ParseBytes(cmp.Or(flags.size, "0"))
	if err != nil || size > sbn.MaxProductSize || flags.size != "" && size < synthetic.MinSize {
		return fmt.Errorf("--size %s: give from %d to %d bytes", flags.size, synthetic.MinSize, sbn.MaxProductSize)
	}
	s, err := newFrameSender(flags)
	if err != nil {
		return err
	}
	defer s.conn.Close()

	if !cmd.Flags().Changed("seed") {
		flags.seed = uint64(rand.Uint32())
	}
	ctx := cmd.Context()
	if flags.synthetic {
		for generator := synthetic.New(flags.seed, int(size)); err == nil; {
			p := generator.Next()
			err = s.sendProduct(ctx, p.Body, p.SBN)
		}
	}
	for i := 0; i < len(args) && err == nil; i++ {
		err = s.sendPath(ctx, args[i], cmd.InOrStdin())
	}
	if errors.Is(err, errCountReached) || errors.Is(err, context.Canceled) {
		err = nil
	}
	if err == nil || s.frames > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "sent %d products in %d frames (%s) to %s in %v\n",
			s.products, s.frames, humanize.Bytes(s.bytes), flags.to, time.Since(s.started).Round(time.Millisecond))
	}
	return err
}

var errCountReached = errors.New("sent as many products as --count asks for")

// A frameSender sends frames to one address, at a steady rate.
type frameSender struct {
	flags   broadcastFlags
	conn    *net.UDPConn
	to      *net.UDPAddr
	encoder sbn.Encoder

	// At most one of these is set.
	perByte, perProduct float64 // seconds

	started, due     time.Time
	products, frames int
	bytes            uint64
}

func newFrameSender(flags broadcastFlags) (*frameSender, error) {
	// A new run number keeps a receiver from counting the step from an earlier sender as loss.
	s := &frameSender{flags: flags, started: time.Now(), encoder: sbn.Encoder{Run: uint16(rand.Uint32())}}
	err := s.setRate(flags.rate)
	if err != nil {
		return nil, err
	}
	if s.to, err = net.ResolveUDPAddr("udp", flags.to); err != nil {
		return nil, fmt.Errorf("--to: %w; give HOST:PORT", err)
	}
	network := "udp4"
	if s.to.IP != nil && s.to.IP.To4() == nil {
		network = "udp6"
	}
	// Unconnected, because a broadcast goes on whether or not anyone listens.
	if s.conn, err = net.ListenUDP(network, nil); err != nil {
		return nil, err
	}
	if s.to.IP.IsMulticast() {
		if err := s.setMulticast(); err != nil {
			s.conn.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *frameSender) setRate(text string) error {
	n, unit, err := humanize.ParseSI(strings.Replace(text, "K", "k", 1))
	bits := strings.EqualFold(unit, "bit") || strings.EqualFold(unit, "bit/s") || unit == "bps"
	switch {
	case err != nil || n < 0 || !bits && unit != "" && unit != "/s" || unit == "" && n >= 1e6:
		return fmt.Errorf("--rate %s: give bits a second, such as 80Mbit, or products a second, such as 100/s", text)
	case n == 0:
	case n < 1e-3 || bits && n < 1:
		return fmt.Errorf("--rate %s is too slow; for megabits write a capital M, as in 80Mbit", text)
	case bits:
		s.perByte = 8 / n
	default:
		s.perProduct = 1 / n
	}
	return nil
}

func (s *frameSender) setMulticast() error {
	options := ipv4.NewPacketConn(s.conn)
	if err := options.SetMulticastTTL(s.flags.ttl); err != nil {
		return fmt.Errorf("--ttl %d: %w; give 0 to 255, for an IPv4 group", s.flags.ttl, err)
	}
	if s.flags.device == "" {
		return nil
	}
	device, err := net.InterfaceByName(s.flags.device)
	if err == nil {
		err = options.SetMulticastInterface(device)
	}
	if err != nil {
		return fmt.Errorf("--interface %s: %w", s.flags.device, err)
	}
	return nil
}

// sendPath sends standard input, a file, or every file in a folder.
func (s *frameSender) sendPath(ctx context.Context, path string, stdin io.Reader) error {
	if path == "-" {
		return s.sendStream(ctx, "standard input", stdin)
	}
	root := path
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		root += string(filepath.Separator) // so that a link to a folder is followed
	}
	return filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || name != root && !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return s.sendStream(ctx, name, file)
	})
}

func (s *frameSender) sendStream(ctx context.Context, name string, r io.Reader) error {
	buffered := bufio.NewReaderSize(r, 64<<10)
	if frames, ok := capture.Open(buffered); ok {
		return s.replay(ctx, name, frames)
	}
	body, err := io.ReadAll(io.LimitReader(buffered, sbn.MaxProductSize+1))
	if err != nil {
		return err
	}
	if len(body) > sbn.MaxProductSize {
		return fmt.Errorf("%s: the broadcast cannot carry more than %d bytes; use nbspctl insert", name, sbn.MaxProductSize)
	}
	numbers := feed.New(body, name).SBN
	numbers.Type = 4 // from the NWS Telecommunication Gateway, like most of the broadcast
	return s.sendProduct(ctx, body, numbers)
}

func (s *frameSender) replay(ctx context.Context, name string, frames iter.Seq2[capture.Datagram, error]) error {
	for frame, err := range frames {
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if s.flags.port != 0 && frame.Port != s.flags.port {
			continue
		}
		if err := s.send(ctx, frame.Data); err != nil {
			return err
		}
	}
	return nil
}

func (s *frameSender) sendProduct(ctx context.Context, body []byte, numbers feed.SBN) error {
	for frame := range s.encoder.Frames(body, numbers, 0) {
		if err := s.send(ctx, frame); err != nil {
			return err
		}
	}
	return nil
}

func (s *frameSender) send(ctx context.Context, frame []byte) error {
	cost := s.perByte * float64(len(frame))
	starts := sbn.StartsProduct(frame)
	if starts {
		if s.products == s.flags.count && s.flags.count > 0 {
			return errCountReached
		}
		cost += s.perProduct
	}
	if err := s.pace(ctx, cost); err != nil {
		return err
	}
	if _, err := s.conn.WriteToUDP(frame, s.to); err != nil {
		return fmt.Errorf("%w; check --to, and for a group give --interface", err)
	}
	if starts {
		s.products++
	}
	s.frames++
	s.bytes += uint64(len(frame))
	return nil
}

// pace waits until the next frame is due, and books the seconds that it takes.
// Time lost to a stall is mostly written off, since a burst to make it up
// would overflow the receiver.
func (s *frameSender) pace(ctx context.Context, seconds float64) error {
	if seconds == 0 {
		return ctx.Err()
	}
	const maxCatchUp = 5 * time.Millisecond
	switch ahead := time.Until(s.due); {
	case ahead > 0:
		wait.For(ctx, ahead)
	case ahead < -maxCatchUp:
		s.due = time.Now().Add(-maxCatchUp)
	}
	s.due = s.due.Add(time.Duration(math.Round(seconds * float64(time.Second))))
	return ctx.Err()
}
