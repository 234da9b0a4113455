// Package bench holds the workloads of `ledgerctl bench`, and the code that measures them. The admin service
// runs the disk and ledger workloads on a server, and ledgerctl runs the segment workloads as a client.
// bench/driver uses the same measuring code to compare Daybook with other systems.
//
// Payloads are random, so that compression cannot help, and reads are compared with what was written.
package bench

import (
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
)

// The names of the workloads that ledgerctl looks up, in order to compare the ledgers' results with the
// disk's. A "lone" workload has one operation in flight at a time.
const (
	DiskSync        = "disk_sync_1kib"
	DiskWrite       = "disk_write"
	LedgerLone      = "ledger_append_lone"
	LedgerPipelined = "ledger_append_pipelined"
)

// loneOperations is the most operations that a lone workload makes. It is enough for a stable median and a
// rough 99.9th percentile.
const loneOperations = 2000

// ErrWrongBytes is the error of a workload that has read back other bytes than it wrote.
var ErrWrongBytes = errors.New("a read returned other bytes than were written")

// Limits bound a workload, which ends as soon as it reaches either one.
type Limits struct {
	Bytes    int64
	Duration time.Duration
}

// lone returns the limits for a lone workload: at most loneOperations operations of size bytes.
func (l Limits) lone(size int) Limits {
	return Limits{Bytes: min(l.Bytes, loneOperations*int64(size)), Duration: l.Duration}
}

// Run is one execution of a workload. It enforces the limits and records latencies, and is safe for concurrent
// use.
type Run struct {
	workload string
	limits   Limits
	start    time.Time

	mu        sync.Mutex
	latencies *hdrhistogram.Histogram
	// admitted and finished count the bytes of the operations that Admit has allowed and Record has seen.
	admitted, finished int64
	// end is when the latest operation finished.
	end time.Time
}

// Start returns a Run of the named workload, whose time counts from now.
func Start(workload string, limits Limits) *Run {
	latencies := hdrhistogram.New(1, int64(time.Hour), 3)
	now := time.Now()
	return &Run{workload: workload, limits: limits, latencies: latencies, start: now, end: now}
}

// Admit reports whether the limits allow another operation. If they do, it counts size bytes against them.
func (r *Run) Admit(size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admitted >= r.limits.Bytes || r.end.Sub(r.start) >= r.limits.Duration {
		return false
	}
	r.admitted += int64(size)
	return true
}

// Record records the latency and size of an operation that has just finished.
func (r *Run) Record(began time.Time, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end = time.Now()
	r.finished += int64(size)
	_ = r.latencies.RecordValue(int64(r.end.Sub(began))) // fails only above an hour
}

// Repeat calls and records operation, one call after another, until it fails or the limits are reached.
func (r *Run) Repeat(size int, operation func() error) error {
	for r.Admit(size) {
		began := time.Now()
		if err := operation(); err != nil {
			return err
		}
		r.Record(began, size)
	}
	return nil
}

// InParallel runs n copies of work and returns the first error.
func InParallel(n int, work func() error) error {
	var group errgroup.Group
	for range n {
		group.Go(work)
	}
	return group.Wait()
}

// Result returns the measurement, which covers the time from Start to the end of the last operation.
func (r *Run) Result() *adminv1.Measurement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &adminv1.Measurement{
		Workload: r.workload, Operations: r.latencies.TotalCount(), Bytes: r.finished, ElapsedNs: int64(r.end.Sub(r.start)),
		P50Ns: r.latencies.ValueAtPercentile(50), P99Ns: r.latencies.ValueAtPercentile(99),
		P999Ns: r.latencies.ValueAtPercentile(99.9), MaxNs: r.latencies.Max(),
	}
}

// Payloads is a numbered series of random payloads of one size. A number always gives the same bytes, so a
// reader can check what it gets. The payloads are overlapping slices of one buffer.
type Payloads struct {
	random []byte
	size   int
}

// payloadSpread is the number of offsets in the buffer at which a payload can start. It is prime, so that the
// series uses every offset before it repeats.
const payloadSpread = 4194301

// NewPayloads returns payloads of size bytes each.
func NewPayloads(size int) Payloads {
	p := Payloads{random: make([]byte, payloadSpread+size), size: size}
	_, _ = rand.Read(p.random) // never fails
	return p
}

// Get returns payload number n, which the caller must not change.
func (p Payloads) Get(n int64) []byte {
	start := n * int64(p.size) % payloadSpread
	return p.random[start : start+int64(p.size)]
}
