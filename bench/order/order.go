// Package order is what the comparison asks of a driver. A driver is a client process that
// reads an Order as a line of JSON, does it, and prints a Measurement in the same way.
package order

// The kinds of Order.
const (
	// Append writes to new ledgers in turn, and closes them.
	Append = "append"
	// Read verifies the ledger of the last Append, with some batches on their way at once.
	Read = "read"
	// Begin confirms an entry of a new ledger, and answers with its id as the operations.
	Begin = "begin"
	// Abandon sends entries to that ledger, and does not wait for them.
	Abandon = "abandon"
	// Recover answers with the entries that Ledger turns out to have.
	Recover = "recover"
	// The others are Daybook's alone, through a gateway. CatchUp verifies the last Segment, again and again.
	Log     = "log"
	Segment = "segment"
	CatchUp = "catch-up"
)

// Order ends at whichever of MaxBytes and Seconds comes first.
type Order struct {
	Kind     string `json:"kind"`
	Ledgers  int    `json:"ledgers"`
	Ledger   uint64 `json:"ledger"`
	Size     int    `json:"size"`
	InFlight int    `json:"in_flight"`
	// Rate, if set, is appends a second. Each is timed from when it was due.
	Rate     float64 `json:"rate"`
	MaxBytes int64   `json:"max_bytes"`
	Seconds  float64 `json:"seconds"`
}
