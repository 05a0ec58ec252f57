//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

// A workload is products, no two alike.
type workload []feed.Product

type loader func(t rig.T) workload

func (w workload) bytes() (n int) {
	for i := range w {
		n += len(w[i].Body)
	}
	return n
}

// speed gives a rate in the unit that suits the size of the products.
func (w workload) speed(copies int, seconds float64) figure {
	if w.bytes()/len(w) <= 2*textSize {
		return figure{metric{Unit: "products/s"}, float64(copies*len(w)) / seconds}
	}
	return figure{metric{Unit: "MB/s"}, float64(copies*w.bytes()) / 1e6 / seconds}
}

// stage writes each product as dir/station/name, and returns the paths.
func (w workload) stage(t rig.T, dir string) []string {
	paths, made := make([]string, len(w)), map[string]bool{}
	for i := range w {
		folder := filepath.Join(dir, strings.ToLower(w[i].Heading.Station))
		if !made[folder] {
			rig.Must(t, os.MkdirAll(folder, 0o755))
			made[folder] = true
		}
		paths[i] = filepath.Join(folder, w[i].Name)
		rig.Must(t, os.WriteFile(paths[i], w[i].Body, 0o644))
	}
	return paths
}

// A staging is a workload as files, for the peers that read those. Making them
// takes longer than any race, so it is done once for all rounds.
type staging struct {
	dir  string
	once func() []string
}

// paths returns the files, which are then in the page cache.
func (s staging) paths(t rig.T) []string {
	for _, path := range s.once() {
		_, err := os.ReadFile(path)
		rig.Must(t, err)
	}
	return s.once()
}

const textSize = 1000

func (b *bench) count(n int) int { return max(int(float64(n)*b.scale), 10) }

// invented returns n synthetic products of that size, or for 0 of the sizes that suit their kinds.
func (b *bench) invented(n, size int) loader {
	return func(rig.T) workload {
		w, generator := make(workload, b.count(n)), synthetic.New(b.seed, size)
		for i := range w {
			w[i] = generator.Next()
		}
		return w
	}
}

func (b *bench) text(n int) loader { return b.invented(n, textSize) }

func (b *bench) mix(n int) loader { return b.invented(n, 0) }

// opaque keeps a receiver from decoding the random bytes of an invented grid, on which LDM's can crash.
func opaque(load loader) loader {
	return func(t rig.T) workload {
		w := load(t)
		for _, p := range w {
			if i := bytes.Index(p.Body[:min(len(p.Body), feed.HeadSize)], []byte("GRIB")); i >= 0 {
				copy(p.Body[i:], "DATA")
			}
		}
		return w
	}
}

// grids returns random bytes in the first n sizes of a real hour of model grids.
func (b *bench) grids(n int) loader {
	return func(t rig.T) (w workload) {
		sizes := strings.Fields(string(b.read(t, "broadcast", "grid-sizes.txt")))
		random := rand.NewChaCha8([32]byte{})
		for i := range b.count(n) {
			size, err := strconv.Atoi(sizes[i%len(sizes)])
			rig.Must(t, err)
			body := make([]byte, size)
			_, _ = random.Read(body) // never fails
			copy(body, fmt.Sprintf("YHBI%02d KWBC 011200\r\r\n", i%100))
			w = append(w, numbered(body, i))
		}
		return w
	}
}

// real returns the real products that have a heading, again and again, each time with a new ending.
func (b *bench) real(n int) loader {
	return func(t rig.T) (w workload) {
		var bodies [][]byte
		for _, name := range rig.FileNames(t, filepath.Join(b.data, "products")) {
			if body := feed.Bare(b.read(t, "products", name)); feed.New(body, name).Heading.Station != "" {
				bodies = append(bodies, body[:len(body):len(body)])
			}
		}
		if bodies == nil {
			t.Fatalf("no real products; name their folder with -data")
		}
		for i := range b.count(n) {
			w = append(w, numbered(fmt.Appendf(bodies[i%len(bodies)], "%08d", i), i))
		}
		return w
	}
}

func numbered(body []byte, i int) feed.Product {
	return feed.NewBroadcast(body, body, feed.SBN{Number: uint32(i + 1), Type: 4, Category: 4})
}

func (b *bench) read(t rig.T, elem ...string) []byte {
	data, err := os.ReadFile(filepath.Join(b.data, filepath.Join(elem...)))
	if err != nil {
		t.Fatalf("%v; name the folder of real data with -data", err)
	}
	return data
}
