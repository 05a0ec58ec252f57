package wait

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestGraceStartsWhenTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		late, stop := WithGrace(ctx, time.Second)
		defer stop()
		start := time.Now()
		if !For(late, time.Second) || For(late, time.Hour) {
			t.Error("For did not tell a pause that passed from one that was cut short")
		}
		if took := time.Since(start); took != time.Minute+time.Second {
			t.Errorf("the grace ended after %v", took)
		}
	})
}

func TestRaisingTwiceWakesOnce(t *testing.T) {
	s := NewSignal()
	s.Raise()
	s.Raise()
	if len(s) != 1 {
		t.Errorf("%d wake-ups are pending", len(s))
	}
}
