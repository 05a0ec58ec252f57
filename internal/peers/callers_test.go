package peers

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
)

func deliverOne(_ context.Context, link *Link) error {
	link.Established("far")
	link.Count(1, 10)
	return nil
}

func call(t *testing.T, callers *Callers, session Session) {
	t.Helper()
	if err := callers.Answer(t.Context(), defaults, Call{Key: "far", Spool: 1}, session); err != nil {
		t.Error(err)
	}
}

func TestCallerIsHeldFor64Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		book := new(logbook)
		callers := NewCallers(book.logger())
		defer callers.Close()
		call(t, callers, deliverOne)
		pass(63.999)
		checkPeer(t, callers.Report()[0], report.Waiting, 0, 0)

		call(t, callers, deliverOne)
		pass(63.999)
		if got := callers.Report(); len(got) != 1 || got[0].Products != 2 {
			t.Fatalf("got %+v, want one session that has both products", got)
		}
		pass(.001)
		if got := callers.Report(); len(got) != 0 {
			t.Errorf("after 64 s: %+v", got)
		}
		book.check(t, "connected", "lost", "connected", "lost", "session is dropped")
	})
}

func TestCallerReplacesItsDeadConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		callers := NewCallers(hclog.NewNullLogger())
		defer callers.Close()
		ended := false
		go call(t, callers, func(ctx context.Context, link *Link) error {
			link.Established("far")
			<-ctx.Done()
			ended = true
			return nil
		})
		synctest.Wait()
		call(t, callers, func(ctx context.Context, link *Link) error {
			if !ended {
				t.Error("two sessions of one master ran at once")
			}
			return deliverOne(ctx, link)
		})
		if got := callers.Report(); len(got) != 1 || got[0].Products != 1 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestCallerIsKnownByKeyOrSpool(t *testing.T) {
	callers := NewCallers(hclog.NewNullLogger())
	defer callers.Close()
	for _, call := range []Call{{"first address", 1}, {"namesake", 2}, {"second address", 1}, {"second address", 3}} {
		if err := callers.Answer(t.Context(), defaults, call, deliverOne); err != nil {
			t.Fatal(err)
		}
	}
	if got := callers.Report(); len(got) != 2 || got[0].Address != "second address" || got[0].Products != 3 {
		t.Errorf("got %+v, want the master that moved and was wiped, and its namesake", got)
	}
}

func TestCallersAreBounded(t *testing.T) {
	callers := NewCallers(hclog.NewNullLogger())
	defer callers.Close()
	for i := range maxCallers + 1 {
		err := callers.Answer(t.Context(), defaults, Call{strconv.Itoa(i), feed.SpoolID(i)}, deliverOne)
		if refused := err != nil; refused != (i == maxCallers) {
			t.Fatalf("caller %d: %v", i, err)
		}
	}
}
