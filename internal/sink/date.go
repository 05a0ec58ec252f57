package sink

import (
	"time"

	"example.com/nbspd/feed"
)

// maxLead is how far a heading's time may be ahead of the product's arrival.
const maxLead = 36 * time.Hour

// issueTime works out the year and month of a heading's DDHHMM: it is the
// latest such moment that is not well after the product was first stored. With
// no heading, or an impossible time in it, it is the time of storing.
func issueTime(p *feed.Product) time.Time {
	stored := p.Time.UTC()
	clock, err := time.Parse("021504", p.Heading.Time)
	if err != nil {
		return stored
	}
	latest := stored.Add(maxLead)
	for month := latest.Month(); ; month-- {
		t := time.Date(latest.Year(), month, clock.Day(), clock.Hour(), clock.Minute(), 0, 0, time.UTC)
		// A month that is too short gives a day of the next one.
		if t.Day() == clock.Day() && !t.After(latest) {
			return t
		}
	}
}
