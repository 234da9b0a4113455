package catalog_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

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
			_, err := cluster.Initialize(ctx, store, cluster.LatestFormat)
			require.NoError(t, err)
			layout := catalog.Layout[*recordsv1.SegmentHead]{Heads: cluster.Segments, Names: cluster.SegmentNames, Subject: failure.Segment}
			heads := catalog.New(store, cluster.NewIDs(store), layout, nil)
			var transactions atomic.Int64
			store.SetHook(func(ops []metadata.Op, apply func() error) error {
				createsHead := slices.ContainsFunc(ops, func(op metadata.Op) bool { _, isHead := cluster.Segments.ID(op.Path); return isHead })
				if createsHead && transactions.Add(1) == 3 {
					return meet(apply)
				}
				return apply()
			})

			unlock, err := heads.LockNames(ctx)
			require.NoError(t, err)
			name := func(call int) string { return fmt.Sprint(call/2, strings.Repeat("/", 1000)) }
			var got [2*names + 1]catalog.Head[*recordsv1.SegmentHead]
			var errs [len(got)]error
			var calls sync.WaitGroup
			for call := range got {
				calls.Go(func() {
					got[call], errs[call] = heads.Create(ctx, name(call), func() (*recordsv1.SegmentHead, error) {
						record := &recordsv1.SegmentHead{FormatVersion: cluster.Format1, Name: name(call), CreatedUnixMs: int64(call)}
						if call == 2*names {
							return record, errRefused
						}
						return record, nil
					})
				})
			}
			harness.Await(t, "all calls wait", func() bool { return heads.WaitingCreations() == len(got) })
			unlock()
			calls.Wait()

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
