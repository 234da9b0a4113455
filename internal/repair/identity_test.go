package repair_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestRepairCopiesNothingFromALedgerThatHasTakenTheID(t *testing.T) {
	f := start(t, "ab")
	f.set("repair", "off")
	elsewhere := f.Add()
	elsewhere.Config.Pool = "other"
	f.restart()
	rollBack := f.SaveRecords()
	w := f.closed("2/2/2", 10, 1)
	wiped := f.Nodes[0]
	wiped.Wipe()

	// Repair inspects the new disk just before it opens the ledger to copy from it.
	other, _ := f.Ledgers(ledger.Options{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	var reuse sync.Once
	wiped.SetHook(inproc.On(func(context.Context, *bookiev1.InspectRequest) error {
		reuse.Do(func() {
			rollBack()
			reused, err := other.Create(f.ctx, ledger.CreateOptions{Pool: "other"})
			if assert.NoError(t, err) {
				_, err = reused.Append(f.ctx, []byte("another's"))
				assert.NoError(t, err)
			}
		})
		return nil
	}))
	_, err := f.operator.Verify(f.ctx, w.ID(), false, new(atomic.Int64))
	f.NoError(err)
	f.True(elsewhere.Holds(w.ID(), 0))
	f.False(wiped.Holds(w.ID(), 0))
}
