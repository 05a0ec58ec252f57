//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

type results struct {
	Machine  string    `json:"machine"`
	Seed     uint64    `json:"seed"`
	Scale    float64   `json:"scale"`
	Outcomes []outcome `json:"races"`
}

type outcome struct {
	Race     string   `json:"race"`
	Rows     []row    `json:"rows"`
	Failures []string `json:"failures,omitempty"`
}

// A row is one system's values of one metric.
type row struct {
	metric
	System string    `json:"system"`
	Values []float64 `json:"values"`
	Median float64   `json:"median"`
	// Spread is the range of the values, over their median.
	Spread float64 `json:"spread"`
	// Ratio is how many times better than this the race's first system is.
	Ratio float64 `json:"ratio,omitempty"`
}

func newResults(seed uint64, scale float64) *results {
	model := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 {
			model = cpus[0].ModelName
		}
	}
	return &results{Machine: fmt.Sprintf("%d cores of %s, %s", runtime.NumCPU(), model, runtime.Version()), Seed: seed, Scale: scale}
}

func (o *outcome) record(system string, figures []figure) {
	for _, f := range figures {
		i := slices.IndexFunc(o.Rows, func(r row) bool { return r.System == system && r.metric == f.metric })
		if i < 0 {
			i, o.Rows = len(o.Rows), append(o.Rows, row{metric: f.metric, System: system})
		}
		r := &o.Rows[i]
		r.Values = append(r.Values, f.value)
		sorted, n := slices.Sorted(slices.Values(r.Values)), len(r.Values)
		if r.Median = (sorted[(n-1)/2] + sorted[n/2]) / 2; r.Median > 0 {
			r.Spread = (sorted[n-1] - sorted[0]) / r.Median
		}
	}
}

// first returns the place of the first row that has the metric.
func (o *outcome) first(m metric) int {
	return slices.IndexFunc(o.Rows, func(r row) bool { return r.metric == m })
}

// compare groups the rows by metric, and works out the ratios.
func (o *outcome) compare() {
	o.Rows = slices.SortedStableFunc(slices.Values(o.Rows), func(a, b row) int { return o.first(a.metric) - o.first(b.metric) })
	for i := range o.Rows {
		r, ours := &o.Rows[i], &o.Rows[o.first(o.Rows[i].metric)]
		switch {
		case r == ours || r.Median == 0 || ours.Median == 0:
		case r.LowerWins:
			r.Ratio = r.Median / ours.Median
		default:
			r.Ratio = ours.Median / r.Median
		}
	}
}

func (r *results) add(out io.Writer, o outcome) {
	o.compare()
	r.Outcomes = append(r.Outcomes, o)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", o.Race)
	for _, row := range o.Rows {
		ratio := ""
		if row.Ratio > 0 {
			ratio = fmt.Sprintf("%s is %.2f x", o.Rows[o.first(row.metric)].System, row.Ratio)
		}
		fmt.Fprintf(table, "  %s\t%s %s\tspread %.0f%%\t%s\n", row.System, rounded(row.Median), row.Unit, 100*row.Spread, ratio)
	}
	for _, failure := range o.Failures {
		fmt.Fprintln(table, "  FAILED", failure)
	}
	_ = table.Flush() // the JSON has the same
}

// rounded gives three significant digits.
func rounded(value float64) string {
	_, _ = fmt.Sscan(fmt.Sprintf("%.3g", value), &value) // its own output
	return humanize.Commaf(value)
}

func (r *results) save(jsonPath, chartPath string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err == nil && jsonPath != "" {
		err = os.WriteFile(jsonPath, append(text, '\n'), 0o644)
	}
	if err == nil && chartPath != "" {
		err = os.WriteFile(chartPath, r.chart(), 0o644)
	}
	return err
}

func (r *results) failure() error {
	var races []string
	for _, o := range r.Outcomes {
		if len(o.Failures) > 0 {
			races = append(races, o.Race)
		}
	}
	if races != nil {
		return fmt.Errorf("runs failed in: %s", strings.Join(races, "; "))
	}
	return nil
}
