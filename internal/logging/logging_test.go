package logging

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New("test", &out)
		for i := range 100_000 {
			log.Named("part").With("peer", i).Warn("it broke", "n", i)
		}
		log.Error("another fault")
		time.Sleep(period + time.Second)
		log.Warn("it broke")
		log.Flush()

		if got, want := strings.Count(out.String(), "\n"), burst+3; got != want {
			t.Errorf("wrote %d lines, want %d", got, want)
		}
		for _, want := range []string{"another fault", "repeats_not_shown=99980"} {
			if !strings.Contains(out.String(), want) {
				t.Errorf("the log lacks %q:\n%s", want, &out)
			}
		}
	})
}
