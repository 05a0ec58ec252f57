package need

import (
	"syscall"
	"testing"
)

// CPUTime starts a benchmark's timer, and returns what stops it and reports
// the processor time used, which a busy machine disturbs less than the clock's.
func CPUTime(b *testing.B) (stop func()) {
	used := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start := used()
	b.ResetTimer()
	return func() {
		b.StopTimer()
		b.ReportMetric(float64(used()-start)/float64(b.N), "cpu-ns/op")
	}
}
