// Package order defines the commands that the benchmark gives to a driver. A driver is a client process that
// reads an Order as a line of JSON, carries it out, and prints a Measurement as a line of JSON.
package order

// The kinds of Order.
const (
	// Create makes Ledgers ledgers, Append appends to them in rotation, and Close closes them. They are three
	// orders so that the processor time of the appends can be measured alone.
	Create = "create"
	Append = "append"
	Close  = "close"
	// Read reads and verifies the first ledger of the last Append, with several batches in flight.
	Read = "read"
	// Begin creates a ledger and waits for its first entry to be confirmed. The Measurement's count of
	// operations carries the ledger's id.
	Begin = "begin"
	// Abandon sends entries to the ledger of the last Begin, and does not wait for them.
	Abandon = "abandon"
	// Recover recovers the ledger whose id is Ledger, and reports how many entries it has.
	Recover = "recover"
	// Relay exists only for Kafka's protocol. It is Append with a consumer, and a record's latency ends when that has it.
	Relay = "relay"
	// The next four kinds exist only for Daybook, and go through a gateway. Log appends to a log, and Segment
	// writes a segment. CatchUp reads and verifies the last Segment's data, again and again. RandomRead reads
	// Size bytes at a time from anywhere in it.
	Log        = "log"
	Segment    = "segment"
	CatchUp    = "catch-up"
	RandomRead = "random-read"
	// Delete exists only for Daybook and BookKeeper. It deletes the ledgers of every Append and the segment of
	// every Segment so far, and reports their bytes. It leaves logs and the ledgers of Begin, which are small.
	Delete = "delete"
)

// Order is one piece of work. It ends after MaxBytes or Seconds, whichever comes first.
type Order struct {
	Kind     string `json:"kind"`
	Ledgers  int    `json:"ledgers"`
	Ledger   uint64 `json:"ledger"`
	Size     int    `json:"size"`
	InFlight int    `json:"in_flight"`
	// Rate, if set, is the appends per second. Each append's latency then counts from when it was due, so a
	// stall is not hidden. For bulk work on the floor it is in MiB/s.
	Rate     float64 `json:"rate"`
	MaxBytes int64   `json:"max_bytes"`
	Seconds  float64 `json:"seconds"`
}
