//go:build linux

// Command bench measures nbspd beside NATS JetStream, Nbsp, LDM and bare loops,
// in one run. docs/performance.md gives the method.
//
//	go run ./scripts/bench -data DIR [-nbsp PROGRAM] [-ldm DIR] [-only REGEX] [-json FILE] [-chart FILE]
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"

	"example.com/nbspd/internal/rig"
)

// A bench is what the command line chose.
type bench struct {
	data, nbsp, ldm string
	seed            uint64
	scale           float64
	runs            int
	only, systems   *regexp.Regexp

	staged staging // of the race that is on
}

func main() {
	b := bench{only: regexp.MustCompile(""), systems: regexp.MustCompile("")}
	flag.StringVar(&b.data, "data", os.Getenv("NBSP_TESTDATA"), "the `folder` with products/ and broadcast/grid-sizes.txt")
	flag.StringVar(&b.nbsp, "nbsp", "", "the path of Nbsp's `nbspd`")
	flag.StringVar(&b.ldm, "ldm", "", "the `folder` of LDM's programs")
	flag.Uint64Var(&b.seed, "seed", uint64(rand.Uint32()), "the seed of the random mix (a new one each time)")
	flag.Float64Var(&b.scale, "scale", 1, "multiplies the size of each workload")
	flag.IntVar(&b.runs, "runs", 3, "how often to run each system")
	flag.TextVar(b.only, "only", b.only, "run the races whose names match this `regex`")
	flag.TextVar(b.systems, "systems", b.systems, "run the systems whose names match this `regex`")
	jsonPath := flag.String("json", "", "write the results to this `file`")
	chartPath := flag.String("chart", "", "draw the results in this SVG `file`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := isolated(ctx, func() error {
		defer rig.RemovePrograms()
		return b.run(ctx, *jsonPath, *chartPath)
	})
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, jsonPath, chartPath string) error {
	results := newResults(b.seed, b.scale)
	fmt.Printf("%s; seed %d\n", results.Machine, b.seed)
	for _, r := range slices.Concat(b.peerRaces(), b.interfaceRaces()) {
		if ctx.Err() == nil && b.only.MatchString(r.name) {
			results.add(os.Stdout, b.hold(ctx, r))
		}
	}
	if err := results.save(jsonPath, chartPath); err != nil {
		return err
	}
	return results.failure()
}
