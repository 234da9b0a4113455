// Package storageledger chains ledgers into segments: named, append-only files that only their owner may write.
//
// A Store is one gateway's access to the segments, and any number of Stores serve the same ones. It
// talks to the metadata store and the bookies directly. Most programs use package tier2 instead, which
// reaches a server's Store over gRPC. That package also defines the handles, options and errors used here.
//
// What segments share with logs (starting, closing, reading and deleting a chain of ledgers) is in
// internal/chain/lifecycle. This package adds the rest of a segment's contract:
//
//   - ownership by epoch (create.go, open.go);
//   - writes that are atomic, and are stored once however often they are sent
//     (appender.go, then writer.go, tail.go and rollover.go);
//   - seal, concat and attributes (change.go, concat.go, attributes.go);
//   - the background work of merging small ledgers and of retention (merge.go, retention.go).
package storageledger

import (
	"context"
	"sync"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/ledger"
)

// Config connects a Store.
type Config struct {
	// Ledgers is required. The Store keeps its records in the same metadata store.
	Ledgers *ledger.Client
	// Pool is the default for new segments.
	Pool string
}

// Store is one gateway's access to a cluster's segments. It is safe for concurrent use.
type Store struct {
	chains *lifecycle.Chains[*recordsv1.SegmentHead]
	// working counts the running segmentWriters.
	working sync.WaitGroup

	// mu also guards the shared fields of every Appender, segmentWriter and tail.
	mu      sync.Mutex
	writers map[segmentKey]*segmentWriter
	closed  bool
}

// New returns a Store. It does no I/O.
//
// Other gateways have no way to ask this Store about the ledgers that it writes. When they
// read such a segment, they recover its open ledger instead, which is safe but slower.
func New(config Config) *Store {
	return NewOnBackend(lifecycle.NewBackend(config.Ledgers, nil), config.Pool)
}

// NewOnBackend is the constructor that Daybook's own server and simulation use. Other programs call New.
func NewOnBackend(backend lifecycle.Backend, defaultPool string) *Store {
	return &Store{
		chains:  lifecycle.New(backend, segmentKind, defaultPool),
		writers: map[segmentKey]*segmentWriter{},
	}
}

// Close refuses further writes and closes the tails that this Store holds. Those
// that are not closed when ctx ends are left for the next gateway to recover.
func (s *Store) Close(ctx context.Context) {
	s.chains.Close(ctx, s.endWriters)
}

func (s *Store) endWriters() {
	s.mu.Lock()
	s.closed = true
	for _, w := range s.writers {
		w.wake()
	}
	s.mu.Unlock()
	s.working.Wait()
}
