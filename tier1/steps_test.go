package tier1_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

// gateway is a store of logs that no client can fail over from.
type gateway struct {
	*logs.Store
	ledgers  *ledger.Client
	metadata *inproc.Store
}

func (f fixture) newGateway() gateway {
	ledgers, store := f.Ledgers(ledger.Options{})
	return gateway{logs.NewStore(lifecycle.NewBackend(ledgers, nil), ""), ledgers, store}
}

// append leaves its ledger open.
func (g gateway) append(ctx context.Context, handle logs.Handle, record string) error {
	appender, err := g.NewAppender(ctx, handle)
	if err != nil {
		return err
	}
	address, err := appender.Append(ctx, []byte(record))
	if err == nil {
		_, err = appender.Await(ctx, address)
	}
	return err
}

func (g gateway) crash() {
	g.metadata.Down.Store(true)
	g.ledgers.Close()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	g.Close(ended)
}

func (f fixture) contents() string {
	first, records, err := f.read(1, 0)
	if errors.Is(err, tier1.ErrNotFound) {
		return "none"
	}
	f.NoError(err)
	return fmt.Sprint(first, records)
}

// Each commit of each operation, in turn, meets each fault. All but Create start
// with the record a in a closed ledger, and b in an open one.
func TestEveryMetadataStepLeavesTheOldStateOrTheNew(t *testing.T) {
	t.Parallel()
	open := func(ctx context.Context, g gateway, _ logs.Handle) error {
		_, _, err := g.Open(ctx, "l", tier1.OpenOptions{})
		return err
	}
	for name, operation := range map[string]struct {
		run func(context.Context, gateway, logs.Handle) error
		new string
	}{
		"Create":   {open, "0 []"},
		"Takeover": {open, "1 [a b]"},
		"Rollover": {func(ctx context.Context, g gateway, h logs.Handle) error { return g.append(ctx, h, "c") }, "1 [a b c]"},
		"Truncate": {func(ctx context.Context, g gateway, h logs.Handle) error { return g.Truncate(ctx, h, 1) }, "2 [b]"},
		"Delete":   {func(ctx context.Context, g gateway, _ logs.Handle) error { return g.Delete(ctx, "l", 0) }, "none"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			for kind := range new(inproc.Store).Faults() {
				for step, reached := 1, true; reached; step++ {
					g, old := f.newGateway(), "none"
					var handle logs.Handle
					var err error
					if name != "Create" {
						handle, _, err = g.Open(f.ctx, "l", tier1.OpenOptions{})
						f.NoError(errors.Join(err, g.append(f.ctx, handle, "a"), g.append(f.ctx, handle, "b")))
						old = "1 [a b]"
					}
					fired := g.metadata.FaultAt(step, g.metadata.Faults()[kind])
					err = operation.run(f.ctx, g, handle)
					reached = fired.Load()
					g.crash()

					where, state := fmt.Sprintf("%s at step %d: %v", kind, step, err), f.contents()
					f.True(reached || step > 1 && err == nil, where)
					f.True(err == nil || !strings.HasPrefix(kind, "Lost"), where)
					f.True(state == operation.new || state == old && err != nil, "%s: %q", where, state)
					f.True(err == nil || state == old || errors.Is(err, tier1.ErrOutcomeUnknown), where)
					f.Audit()
					if f.Equal(state, f.contents(), where); state != "none" {
						f.NoError(f.clients[1].Delete(f.ctx, "l"))
					}
				}
			}
			f.Audit()
		})
	}
}

func TestCreatorDoesNotTakeTheLogBackFromALaterOwner(t *testing.T) {
	f := start(t)
	g := f.newGateway()
	defer g.crash()
	var later *tier1.Log
	g.metadata.SetHook(func(_ []metadata.Op, apply func() error) error {
		err := apply()
		if _, missing := f.clients[1].Info(f.ctx, "l"); missing == nil && later == nil {
			later = f.open(1, tier1.OpenOptions{})
		}
		return err
	})
	creator, _, err := g.Open(f.ctx, "l", tier1.OpenOptions{})
	f.NoError(err)
	f.Equal([]int64{1, 2}, []int64{creator.Epoch, later.Epoch()})
	f.ErrorIs(g.append(f.ctx, creator, "late"), tier1.ErrNotOwner)
	f.EqualValues(1, f.append(later, "a"))
}
