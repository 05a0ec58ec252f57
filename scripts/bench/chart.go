//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws the first metric of each race against a peer, as bars to one scale a race.
func (r *results) chart() []byte {
	const width, label, longest, line = 760, 230, 360, 18
	var bars bytes.Buffer
	y := 6
	for _, o := range r.Outcomes {
		rows := slices.DeleteFunc(slices.Clone(o.Rows), func(r row) bool { return r.metric != o.Rows[0].metric })
		if len(rows) < 2 || rows[0].System != ours {
			continue
		}
		most, better := 1e-9, "more"
		for _, row := range rows {
			most = max(most, row.Median)
		}
		if rows[0].LowerWins {
			better = "less"
		}
		y += line + 6
		fmt.Fprintf(&bars, `<text x="12" y="%d" font-weight="bold">%s (%s; %s is better)</text>`+"\n",
			y, html.EscapeString(o.Race), html.EscapeString(rows[0].Unit), better)
		for _, row := range rows {
			colour, length := "#8c959f", longest*row.Median/most
			if row.System == ours {
				colour = "#0969da"
			} else if strings.HasPrefix(row.System, bare) {
				colour = "#d0d7de"
			}
			y += line
			fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="13" fill="%s"/><text x="%.1f" y="%d">%s</text>`+"\n",
				label-8, y, html.EscapeString(row.System), label, y-11, length, colour, label+length+6, y, rounded(row.Median))
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, width, y+line, bars.Bytes())
}
