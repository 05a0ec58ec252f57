//go:build linux

package main

import (
	"context"
	"encoding/xml"
	"io"
	"regexp"
	"slices"
	"testing"

	"example.com/nbspd/internal/rig"
)

func TestRacesRunAtASmallScale(t *testing.T) {
	t.Cleanup(rig.RemovePrograms)
	b := &bench{scale: 0.002, runs: 1, systems: regexp.MustCompile("")}
	results := newResults(b.seed, b.scale)
	wanted := regexp.MustCompile(`^(8 readers catch up|ingest|NBS1 to 8 readers|delay to 8 readers|plain files|inbox), text`)
	for _, r := range b.peerRaces() {
		if wanted.MatchString(r.name) {
			results.add(io.Discard, b.hold(t.Context(), r))
		}
	}
	if len(results.Outcomes) != 6 {
		t.Fatalf("%d races ran", len(results.Outcomes))
	}
	for _, o := range results.Outcomes {
		if o.Failures != nil || o.Rows[0].System != ours || slices.ContainsFunc(o.Rows, func(r row) bool { return r.Median <= 0 }) {
			t.Errorf("%+v", o)
		}
	}
	if err := xml.Unmarshal(results.chart(), new(struct{})); err != nil {
		t.Errorf("the chart: %v", err)
	}
}

func TestAReaderThatMissesAProductFailsTheRun(t *testing.T) {
	skipsOne := func(w workload) reader {
		return func(_ context.Context, got func([]byte) bool) error {
			for _, p := range slices.Delete(slices.Clone(w), 3, 4) {
				if !got(p.Body) {
					break
				}
			}
			return nil
		}
	}
	err := rig.Run(t.Context(), io.Discard, func(t rig.T) {
		w := (&bench{scale: 1}).text(10)(t)
		newAudience(t, w).listen([]reader{skipsOne(w)}, nil).wait()
	})
	if err == nil {
		t.Error("the run passed")
	}
}

func TestMediansSpreadsAndRatios(t *testing.T) {
	var o outcome
	for _, value := range []float64{30, 10, 20} {
		o.record(ours, []figure{megabits(value * 1e6), cost("ms", value)})
		o.record("peer", []figure{megabits(5e6), cost("ms", 5)})
	}
	o.compare()
	var got [][3]float64
	for _, r := range o.Rows {
		got = append(got, [3]float64{r.Median, r.Spread, r.Ratio})
	}
	if want := [][3]float64{{20, 1, 0}, {5, 0, 4}, {20, 1, 0}, {5, 0, 0.25}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
