package report

import "example.com/nbspd/feed"

// A Verification is the result of checking every record of a spool.
type Verification struct {
	Products uint64     `json:"products"` // that are intact
	Bytes    uint64     `json:"bytes"`
	Damaged  []feed.Gap `json:"damaged"`
}
