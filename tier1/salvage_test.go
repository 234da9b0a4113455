package tier1_test

import (
	"testing"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/tier1"
)

func TestASalvageThatEndsBeforeTheTruncationPointHidesNoNewRecordAndEndsTheOwner(t *testing.T) {
	f := start(t)
	// The first store stands for a gateway that dies with the bookie.
	dying, _ := f.Ledgers(ledger.Options{})
	first := logs.NewStore(lifecycle.NewBackend(dying, nil), "")
	old, _, err := first.Open(f.ctx, "l", tier1.OpenOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	f.NoError(err)
	appender, err := first.NewAppender(f.ctx, old)
	f.NoError(err)
	_, err = appender.Append(f.ctx, []byte("a"), []byte("b"), []byte("c"))
	f.NoError(err)
	_, err = appender.Await(f.ctx, 3)
	f.NoError(err)
	f.NoError(first.Truncate(f.ctx, old, 1))
	tail := &recordsv1.Ledger{}
	f.Get(cluster.Ledgers, f.head().Tail.LedgerId, tail)
	dying.Close()
	first.Close(f.ctx)
	gone := f.Node(tail.Fragments[0].Ensemble[0].BookieId)
	gone.Stop()

	ledgers, _ := f.Ledgers(ledger.Options{})
	store := logs.NewStore(lifecycle.NewBackend(ledgers, nil), "")
	defer store.Close(f.ctx)
	next, loss, err := store.Salvage(f.ctx, "l", []string{gone.Config.Address})
	f.NoError(err)
	f.Equal([]any{int64(2), ledger.PossibleLoss}, []any{next, loss})
	_, err = store.NewAppender(f.ctx, old)
	f.ErrorIs(err, tier1.ErrNotOwner)
	gone.Start()
	f.open(1, tier1.OpenOptions{}, "new")
	f.holds(2, 2, "new")
}
