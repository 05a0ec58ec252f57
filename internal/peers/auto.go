package peers

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"example.com/nbspd/internal/report"
)

// Matching finds the discovered masters whose names fit a pattern of path.Match, in any letter case.
func (d *Discovery) Matching(pattern string) Finder {
	pattern = strings.ToLower(pattern)
	return func(ctx context.Context, found func([]report.Neighbour, error)) {
		for {
			next := d.nextRound()
			masters := slices.DeleteFunc(d.Report(), func(n report.Neighbour) bool {
				// The settings have checked the pattern. A slash would stop a star.
				fits, _ := path.Match(flatten(pattern), flatten(strings.ToLower(n.Name)))
				return !fits
			})
			if len(masters) == 0 {
				found(nil, errNoneDiscovered)
			} else {
				found(masters, nil)
			}
			select {
			case <-next:
			case <-ctx.Done():
				return
			}
		}
	}
}

var errNoneDiscovered = errors.New("no such master has been discovered; check feature(discovery) and discovery_group on the master")

func flatten(name string) string { return strings.ReplaceAll(name, "/", "\x00") }
