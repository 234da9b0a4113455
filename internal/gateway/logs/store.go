// Package logs is the server's side of tier-1: logs, and the gRPC service that package tier1 calls.
//
// What logs share with segments (starting, closing, reading and deleting a chain of ledgers) is in
// package lifecycle. This package adds a log's contract. A record is one ledger entry, and its address
// is its position in the chain. Every open takes the next epoch (open.go).
//
// A log keeps no receipts of its writes. Instead each append stream first ends all earlier ones
// (appender.go), so the log's end then tells a client exactly which of its records are stored.
package logs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier1"
)

// Store is one gateway's access to a cluster's logs. It is safe for concurrent use.
type Store struct {
	chains *lifecycle.Chains[*recordsv1.LogHead]

	mu sync.Mutex
	// appenders is nil once the Store is closed.
	appenders map[*Appender]struct{}
}

// NewStore returns a Store. It does no I/O.
func NewStore(backend lifecycle.Backend, defaultPool string) *Store {
	return &Store{
		chains:    lifecycle.New(backend, logKind, defaultPool),
		appenders: map[*Appender]struct{}{},
	}
}

// Close ends every Appender. The tails that are not closed when ctx ends are left for the next gateway to recover.
func (s *Store) Close(ctx context.Context) {
	s.chains.Close(ctx, s.endAppenders)
}

func (s *Store) endAppenders() {
	s.mu.Lock()
	appenders := slices.Collect(maps.Keys(s.appenders))
	s.appenders = nil
	s.mu.Unlock()

	var closing sync.WaitGroup
	for _, a := range appenders {
		closing.Go(func() { a.end(a.log.ShuttingDown()) })
	}
	closing.Wait()
}

// Info describes a log. It counts every acknowledged record, and never changes the owner.
func (s *Store) Info(ctx context.Context, name string) (tier1.Info, error) {
	var info tier1.Info
	h, err := s.chains.Heads.Find(ctx, name, 0)
	if err == nil {
		info, err = s.describe(ctx, h)
	}
	return info, classify.Call(ctx, failure.Log(name), err)
}

func (s *Store) describe(ctx context.Context, h head) (tier1.Info, error) {
	h, tail, err := s.chains.MeasureTail(ctx, h)
	if err != nil {
		return tier1.Info{}, err
	}
	return s.infoOf(h, tail), nil
}

func (s *Store) infoOf(h head, tail tails.State) tier1.Info {
	r := h.Record
	ledgers := chain.Extents(r.Chain)
	if tail.LastEntry >= 0 {
		ledgers++
	}
	return tier1.Info{
		Name:          r.Name,
		Incarnation:   h.ID,
		Epoch:         r.Epoch,
		FirstAddress:  r.FirstAddress,
		NextAddress:   s.chains.End(h, tail),
		Disabled:      r.Disabled,
		Quorum:        cluster.QuorumOf(r.Quorum),
		Pool:          r.Pool,
		Ledgers:       ledgers,
		Created:       time.UnixMilli(r.CreatedUnixMs),
		RolloverBytes: r.RolloverBytes,
	}
}

// List describes, in order, up to limit logs whose names start with prefix and sort above after.
// A limit of 0 means the most there can be, 1,000.
// next is the value of after for the following page, or empty if this page is the last.
func (s *Store) List(ctx context.Context, prefix, after string, limit int) (page []tier1.Info, next string, err error) {
	page, next, err = catalog.List(ctx, s.chains.Heads, prefix, after, limit, catalog.Describer[*recordsv1.LogHead, tier1.Info]{
		Full: s.describe,
		Damaged: func(name string, h head) tier1.Info {
			info := s.infoOf(h, tails.Empty)
			info.Name = name
			info.NextAddress = -1
			return info
		},
	})
	return page, next, classify.Call(ctx, failure.Log(prefix), err)
}
