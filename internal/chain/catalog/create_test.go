package catalog_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func newCatalog(t *testing.T, store metadata.Store) *catalog.Catalog[*recordsv1.SegmentHead] {
	_, err := cluster.Initialize(t.Context(), store, cluster.LatestFormat)
	require.NoError(t, err)
	layout := catalog.Layout[*recordsv1.SegmentHead]{Heads: cluster.Segments, Names: cluster.SegmentNames, Subject: failure.Segment}
	return catalog.New(store, cluster.NewIDs(store), layout, nil)
}

func headsIn(ops []metadata.Op) (count int64) {
	for _, op := range ops {
		if _, isHead := cluster.Segments.ID(op.Path); isHead {
			count++
		}
	}
	return count
}

// together makes calls of create, and lets none of them begin until all wait.
func together(t *testing.T, heads *catalog.Catalog[*recordsv1.SegmentHead], count int, create func(call int)) {
	unlock, err := heads.LockNames(t.Context())
	require.NoError(t, err)
	var calls sync.WaitGroup
	for call := range count {
		calls.Go(func() { create(call) })
	}
	harness.Await(t, "all calls wait", func() bool { return heads.WaitingCreations() == count })
	unlock()
	calls.Wait()
}

// Two calls want each name, and one more call is refused by its own build. The names are long, so that pages split.
func TestCreationsThatWaitShareTransactionsAndGetTheirOwnOutcomes(t *testing.T) {
	const names = 100
	errRefused := errors.New("refused")
	for fault, meet := range map[string]func(apply func() error) error{
		"none":         func(apply func() error) error { return apply() },
		"lost reply":   inproc.LoseReply,
		"lost request": inproc.LoseRequest,
	} {
		t.Run(fault, func(t *testing.T) {
			ctx, store := harness.Context(t), &inproc.Store{Store: inproc.Start(t, 0).Metadata}
			heads := newCatalog(t, store)
			var transactions atomic.Int64
			store.SetHook(func(ops []metadata.Op, apply func() error) error {
				if headsIn(ops) > 0 && transactions.Add(1) == 3 {
					return meet(apply)
				}
				return apply()
			})

			name := func(call int) string { return fmt.Sprint(call/2, strings.Repeat("/", 1000)) }
			var got [2*names + 1]catalog.Head[*recordsv1.SegmentHead]
			var errs [len(got)]error
			together(t, heads, len(got), func(call int) {
				got[call], errs[call] = heads.Create(ctx, name(call), func() (*recordsv1.SegmentHead, error) {
					record := &recordsv1.SegmentHead{FormatVersion: cluster.Format1, Name: name(call), CreatedUnixMs: int64(call)}
					if call == 2*names {
						return record, errRefused
					}
					return record, nil
				})
			})

			for call, h := range got[:2*names] {
				require.NoError(t, errs[call])
				stored, err := heads.Find(ctx, name(call), 0)
				require.NoError(t, err)
				require.Equal(t, stored.ID, h.ID)
				require.Equal(t, stored.Record.CreatedUnixMs, h.Record.CreatedUnixMs)
			}
			require.ErrorIs(t, errs[2*names], errRefused)
			ids, err := cluster.Segments.List(ctx, store, 0, 2*names)
			require.NoError(t, err)
			require.Len(t, ids, names)
			if fault == "none" {
				require.Less(t, transactions.Load(), int64(names/4))
			}
		})
	}
}

func TestBatchesShrinkWhileTheyConflict(t *testing.T) {
	const names = 100
	ctx, store := harness.Context(t), &inproc.Store{Store: inproc.Start(t, 0).Metadata}
	heads := newCatalog(t, store)
	var refusedHeads atomic.Int64
	store.SetHook(func(ops []metadata.Op, apply func() error) error {
		if count := headsIn(ops); count > 2 {
			refusedHeads.Add(count)
			return metadata.ErrConflict
		}
		return apply()
	})
	together(t, heads, names, func(call int) {
		_, err := heads.Create(ctx, fmt.Sprint(call), func() (*recordsv1.SegmentHead, error) {
			return &recordsv1.SegmentHead{FormatVersion: cluster.Format1, Name: fmt.Sprint(call)}, nil
		})
		assert.NoError(t, err)
	})
	require.Less(t, refusedHeads.Load(), int64(4*names), "full batches would have wasted some 4,000")
}
