package rig

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"

	"example.com/nbspd/feed"
)

// Stations are the stations of the Samples, which take turns.
var Stations = [...]string{"KAAA", "KBBB", "KCCC"}

// Sample returns product number n, with a body of size bytes that does not
// compress. Its name is the one that a node gives to the same bytes in a file,
// and no other sample has it. One of under 40 bytes has no heading.
func Sample(n, size int) feed.Product {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(n))
	body := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(body) // never fails
	if size >= 40 {
		copy(body, fmt.Sprintf("NTXX%02d %s %06d\r\r\nSAMPLE\r\r\n", n/1e6%100, Stations[n%len(Stations)], n%1e6))
	}
	return feed.New(body, fmt.Sprintf("sample-%d", n))
}

// Scale returns quick, or thorough if NBSP_SOAK is set, as scripts/soak does.
func Scale[N any](quick, thorough N) N {
	if os.Getenv("NBSP_SOAK") != "" {
		return thorough
	}
	return quick
}

// Damage replaces a file's bytes with what harm makes of them.
func Damage(t T, path string, harm func([]byte) []byte) {
	t.Helper()
	b, err := os.ReadFile(path)
	Must(t, err)
	Must(t, os.WriteFile(path, harm(b), 0o600))
}
