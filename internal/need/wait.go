package need

import (
	"testing"
	"time"
)

// Patience is how long Eventually waits. It is long because it only matters
// when a test is failing, and a busy machine must not make one fail.
const Patience = time.Minute

// Eventually waits until done reports true, and fails the test with what it
// was waiting for if Patience runs out first.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !Within(Patience, done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

// Within reports whether done became true before the limit. It asks often at
// first, and less often as the wait grows.
func Within(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(pause*3/2, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
