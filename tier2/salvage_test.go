package tier2_test

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestASalvageThatEndsBeforeTheStartOffsetHidesNoNewWriteAndEndsTheOwner(t *testing.T) {
	f := start(t)
	ledgers, _ := f.Ledgers(ledger.Options{})
	store := storageledger.New(storageledger.Config{Ledgers: ledgers})
	defer store.Close(f.ctx)
	old := f.create("s", tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}, "abcdef")
	f.NoError(f.clients[0].Truncate(f.ctx, old, 2))
	tail := &recordsv1.Ledger{}
	f.Get(cluster.Ledgers, f.head(old).Tail.LedgerId, tail)
	gone := f.Node(tail.Fragments[0].Ensemble[0].BookieId)
	gone.Stop()
	if f.Nodes[0] != gone {
		f.Nodes[0].Stop()
		f.Nodes[0].Start()
	}

	length, loss, err := store.Salvage(f.ctx, "s", []string{gone.Config.Address})
	f.NoError(err)
	f.Equal([]any{int64(2), ledger.PossibleLoss}, []any{length, loss})
	gone.Start()
	f.NotEqual(tail.Fragments[0].Ensemble[0].Incarnation, gone.Probe().Incarnation)
	_, err = f.clients[1].Append(f.ctx, old, []byte("unaware"))
	f.ErrorIs(err, tier2.ErrNotOwner)
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.EqualValues(2, f.append(1, owner, "new"))
	f.holds(2, owner, "new")
}

func TestAnOutageWhileATailIsFencedFailsTheCall(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "abcdef")
	tail := cluster.Ledgers.Path(f.head(handle).Tail.LedgerId)
	for _, n := range f.Nodes {
		n.SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return status.Error(codes.NotFound, "gone") }))
	}

	for name, call := range map[string]func(gateway) error{
		"Salvage": func(g gateway) error { _, _, err := g.Salvage(f.ctx, "s", nil); return err },
		"Info":    func(g gateway) error { _, err := g.Info(f.ctx, "s", 0); return err },
		"Read":    func(g gateway) error { _, err := g.NewCursor(f.ctx, handle, 3, 3); return err },
	} {
		g := f.newGateway()
		// The recovery fails, and so does the second read of the head that follows it.
		g.metadata.BeforeGet(func(path string) {
			if path == tail {
				g.metadata.Down.Store(true)
			}
		})
		f.ErrorIs(call(g), tier2.ErrUnavailable, name)
		f.True(g.metadata.Down.Load(), name)
		g.crash()
	}
	f.holds(0, handle, "abcdef")
}
