// Package bench holds the workloads of `ledgerctl bench`. Payloads are random,
// and reads are compared with what was written.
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

// The workloads that others are compared with, or that are compared.
const (
	DiskSync        = "disk_sync_1kib"
	DiskWrite       = "disk_write"
	LedgerLone      = "ledger_append_lone"
	LedgerPipelined = "ledger_append_pipelined"
)

// loneOperations is enough for a stable median and a rough 99.9th percentile.
const loneOperations = 2000

// ErrWrongBytes ends a workload.
var ErrWrongBytes = errors.New("a read returned other bytes than were written")

// Limits end a workload at whichever comes first.
type Limits struct {
	Bytes    int64
	Duration time.Duration
}

// Lone narrows the limits for a workload of one small operation at a time.
func (l Limits) Lone(size int) Limits {
	return Limits{Bytes: min(l.Bytes, loneOperations*int64(size)), Duration: l.Duration}
}

// Run measures one workload. It is safe for concurrent use.
type Run struct {
	workload string
	limits   Limits
	start    time.Time

	mu                 sync.Mutex
	latencies          *hdrhistogram.Histogram
	admitted, finished int64
	end                time.Time
}

// Start starts the clock.
func Start(workload string, limits Limits) *Run {
	latencies := hdrhistogram.New(1, int64(time.Hour), 3)
	now := time.Now()
	return &Run{workload: workload, limits: limits, latencies: latencies, start: now, end: now}
}

// Admit reports whether the limits allow another operation of size bytes.
func (r *Run) Admit(size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admitted >= r.limits.Bytes || r.end.Sub(r.start) >= r.limits.Duration {
		return false
	}
	r.admitted += int64(size)
	return true
}

// Record notes an operation that has just finished.
func (r *Run) Record(began time.Time, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end, r.finished = time.Now(), r.finished+int64(size)
	_ = r.latencies.RecordValue(int64(r.end.Sub(began))) // fails only above an hour
}

// Repeat does and records one operation after another, up to the limits.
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

// Result covers the time from Start to the last operation's end.
func (r *Run) Result() *adminv1.Measurement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &adminv1.Measurement{
		Workload: r.workload, Operations: r.latencies.TotalCount(), Bytes: r.finished, ElapsedNs: int64(r.end.Sub(r.start)),
		P50Ns: r.latencies.ValueAtPercentile(50), P99Ns: r.latencies.ValueAtPercentile(99),
		P999Ns: r.latencies.ValueAtPercentile(99.9), MaxNs: r.latencies.Max(),
	}
}

// Payloads is random bytes that can be had again by number.
type Payloads struct {
	random []byte
	size   int
}

// payloadSpread is prime, so that payloads start at ever different places.
const payloadSpread = 4194301

// NewPayloads returns payloads of size bytes each.
func NewPayloads(size int) Payloads {
	p := Payloads{random: make([]byte, payloadSpread+size), size: size}
	_, _ = rand.Read(p.random) // never fails
	return p
}

// Get returns payload number n.
func (p Payloads) Get(n int64) []byte {
	start := n * int64(p.size) % payloadSpread
	return p.random[start : start+int64(p.size)]
}
