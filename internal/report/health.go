package report

// Health says whether all is well with a node, and if not, what to do.
type Health struct {
	Level    Level     `json:"level"` // that of the worst problem
	Summary  string    `json:"summary"`
	Problems []Problem `json:"problems"` // worst first
}

// A Level is how bad a problem is.
type Level string

// The levels.
const (
	OK       Level = "ok"
	Warning  Level = "warning"  // products flow, but something needs a look
	Critical Level = "critical" // a source or the spool has failed; /healthz is red
)

// A Problem is one thing that is wrong.
type Problem struct {
	Level  Level  `json:"level"`
	What   string `json:"what"`
	Remedy string `json:"remedy"`
}

// Rate is the flow of products through the spool over some period.
type Rate struct {
	Products float64 `json:"products_per_sec"`
	Bits     float64 `json:"bits_per_sec"`
	// DelaySecs is the products' mean age on arrival; nil if there were none.
	DelaySecs *float64 `json:"delay_secs,omitempty"`
	// ClientLagSecs is how far the slowest connected client is behind at the
	// period's end; nil if there is none.
	ClientLagSecs *float64 `json:"client_lag_secs,omitempty"`
}

// A Loss counts one of the ways in which a product can fail to arrive.
type Loss struct {
	Cause Cause  `json:"cause"`
	Count uint64 `json:"count"`
	// Recent is the part of Count that falls in the last ten minutes.
	Recent uint64 `json:"recent"`
}

// A Cause is the reason for a Loss.
type Cause string

// The causes, in the order of a product's journey. The first two count
// frames and the rest products.
const (
	FrameLoss   Cause = "frame_loss"
	KernelDrop  Cause = "kernel_drop"
	UpstreamGap Cause = "upstream_gap"
	Duplicate   Cause = "duplicate"
	Filtered    Cause = "filtered"
	Refused     Cause = "refused"
	Evicted     Cause = "evicted"
	Damaged     Cause = "damaged"
)
