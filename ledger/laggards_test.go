package ledger_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestSlowBookieIsSkippedAndLeftToRepair(t *testing.T) {
	f := start(t, 3, ledger.Options{BookieTimeout: time.Hour, MaxBytesInFlight: 5 << 20})
	writer := f.create("3/3/2")
	slow := f.ensemble(writer)[1]
	slow.SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	const last = 8000 // over twice the budget
	f.write(writer, 0, last)

	// A new ledger does not wait for it either.
	next := f.create("3/3/2")
	f.write(next, 0, 0)
	for _, w := range []*ledger.Writer{writer, next} {
		f.NoError(w.Close(f.ctx))
		gaps := f.info(w).Gaps
		f.Len(gaps, 1)
		f.Equal(slow.Config.Address, gaps[0].Member.ID)
		f.Zero(gaps[0].FirstEntry)
	}
	f.readsThrough(f.open(writer), last)
}

func TestSkippedBookieIsUsedAgainWhenTheQuorumNeedsIt(t *testing.T) {
	f := start(t, 3, ledger.Options{BookieTimeout: time.Hour, MaxBytesInFlight: 5 << 20})
	writer := f.create("3/3/2")
	nodes := f.ensemble(writer)
	nodes[1].SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	f.write(writer, 0, 4000)
	nodes[1].SetHook(nil)
	nodes[2].Stop()
	f.write(writer, 4001, 4010)
	f.write(f.create("3/3/2"), 0, 0)
}

func TestCreateDoesNotWaitForAFrozenBookie(t *testing.T) {
	f := start(t, 3, patient)
	f.Nodes[0].SetHook(inproc.Hold[*bookiev1.ProbeRequest](nil))
	harness.Await(t, "a creation succeeds", func() bool {
		// If the other two are very slow as well, the client waits for all three.
		ctx, cancel := context.WithTimeout(f.ctx, 5*time.Second)
		defer cancel()
		_, err := f.client.Create(ctx, ledger.CreateOptions{})
		return err == nil
	})
}

func TestReadsByOffsetThatFollowOnNameTheirEntry(t *testing.T) {
	f := start(t, 1, ledger.Options{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	writer := f.create("1/1/1")
	f.write(writer, 0, 999)
	var named atomic.Int64
	f.Nodes[0].SetHook(inproc.On(func(_ context.Context, read *bookiev1.ReadRequest) error { named.Store(read.FirstEntry); return nil }))
	var all []byte
	for id := range int64(1000) {
		all = append(all, payload(id)...)
	}
	// The steps go back a little, forward a little, and far ahead.
	for _, step := range []int64{9_000, 25_000, 150_000} {
		for offset := int64(0); offset < int64(len(all)); offset += step {
			entries, err := writer.Reader().ReadBytes(f.ctx, offset, 10_000)
			f.NoError(err)
			first := entries[0]
			f.Equal(all[offset], first.Payload[offset-first.Offset])
			if step == 9_000 && offset > 40_000 {
				f.Positive(named.Load())
			}
		}
	}
}

func TestClosesDoNotPileUpEntriesForASlowBookie(t *testing.T) {
	f := start(t, 3, ledger.Options{BookieTimeout: time.Hour, MaxBytesInFlight: 5 << 20})
	ended := make(chan struct{}, 1)
	f.Nodes[0].SetHook(inproc.On(func(ctx context.Context, _ *bookiev1.AddRequest) error {
		<-ctx.Done()
		background.Signal(ended)
		return ctx.Err()
	}))
	for range 12 {
		writer, err := f.client.Create(f.ctx, ledger.CreateOptions{CloseGrace: time.Millisecond})
		f.NoError(err)
		_, err = writer.Append(f.ctx, make([]byte, 1<<20))
		f.NoError(errors.Join(err, writer.Close(f.ctx)))
	}
	harness.Receive(t, "the end of the slow bookie's stream", ended)
}

func TestSilentBookieThatTheQuorumNeedsIsReplaced(t *testing.T) {
	f := start(t, 4, ledger.Options{BookieTimeout: 2 * time.Second})
	writer := f.create("3/3/3")
	silent := f.ensemble(writer)[0]
	silent.SetHook(inproc.Hold[any](nil))
	f.write(writer, 0, 0)
	f.NotContains(f.ensemble(writer), silent)
}
