package ledger_test

import (
	"sync/atomic"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// More writers than may send at once wait for a bookie that hangs. Then all their entries and LACs get through.
func TestCrowdOfWritersOnAHungBookieHoldsUpNoOther(t *testing.T) {
	f := start(t, 1, patient)
	other := f.Add()
	other.Stop()
	other.Config.Pool = "other"
	other.Start()
	writers := make([]*ledger.Writer, 1200)
	var created atomic.Int64
	f.NoError(bench.InParallel(16, func() (err error) {
		for i := created.Add(1) - 1; i < int64(len(writers)) && err == nil; i = created.Add(1) - 1 {
			writers[i], err = f.client.Create(f.ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
		}
		return err
	}))
	healthy, err := f.client.Create(f.ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, Pool: "other"})
	f.NoError(err)

	release := make(chan struct{})
	f.Nodes[0].SetHook(inproc.Hold[*bookiev1.AddRequest](release))
	var outcomes []<-chan error
	for id := range int64(3) {
		for _, w := range writers {
			outcomes = append(outcomes, f.appendAsync(w, id, id))
		}
	}
	f.write(healthy, 0, 0)
	f.write(healthy, 1, 5)

	close(release)
	for _, outcome := range outcomes {
		f.NoError(harness.Receive(t, "an append", outcome))
	}
	for _, w := range []*ledger.Writer{writers[0], writers[1100], writers[1199]} {
		harness.Await(t, "the LAC reaches the bookie", func() bool { return f.open(w).LastConfirmed() == 2 })
		f.NoError(w.Close(f.ctx))
		f.readsThrough(f.open(w), 2)
	}
}
