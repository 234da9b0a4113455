package tier1_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

func TestOpenCreatesOrTakesOverAtAHigherEpoch(t *testing.T) {
	onBothStores(t, func(f fixture) {
		_, err := f.clients[0].Open(f.ctx, "l", tier1.OpenOptions{MustExist: true})
		f.failure(err, tier1.ErrNotFound)
		quorum := fencing.Quorum{Ensemble: 3, Write: 2, Ack: 2}
		log := f.open(0, tier1.OpenOptions{Quorum: quorum, RolloverBytes: 1}, "a", "b")
		info := f.info(1)
		f.Equal(tier1.Info{
			Name: "l", Incarnation: info.Incarnation, Epoch: 1, FirstAddress: 1, NextAddress: 3, Quorum: quorum, Pool: "default", Ledgers: 2, Created: info.Created,
			RolloverBytes: 1,
		}, info)
		f.EqualValues(1, log.Epoch(), "a rollover keeps the epoch")

		f.EqualValues(2, f.open(1, tier1.OpenOptions{MustExist: true}, "c").Epoch())
		f.holds(2, 1, "a", "b", "c")
		f.NoError(f.clients[2].Delete(f.ctx, "l"))
		f.failure(f.appendErr(log, "late"), tier1.ErrNotFound)
		f.Greater(f.open(2, tier1.OpenOptions{}, "new").Epoch(), int64(2), "epochs ascend across a deletion")
		f.holds(0, 1, "new")
		f.Audit()
	})
}

func TestRacingOpensGetAnEpochEach(t *testing.T) {
	onBothStores(t, func(f fixture) {
		var epochs [9]int64
		var opens sync.WaitGroup
		for i := range epochs {
			opens.Go(func() {
				if log, err := f.clients[i%3].Open(f.ctx, "l", tier1.OpenOptions{}); assert.NoError(f.t, err) {
					epochs[i] = log.Epoch()
				}
			})
		}
		opens.Wait()
		f.ElementsMatch([]int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, epochs)
	})
}

func TestOldOwnerChangesNothing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		silent, old := f.open(0, tier1.OpenOptions{}), f.open(0, tier1.OpenOptions{}, "a")
		owner := f.open(1, tier1.OpenOptions{})
		for _, log := range []*tier1.Log{silent, old} {
			for _, err := range []error{f.appendErr(log, "late"), log.Truncate(f.ctx, 1), log.Disable(f.ctx)} {
				f.False(f.failure(err, tier1.ErrNotOwner).MaybeApplied)
			}
		}
		f.EqualValues(2, f.append(owner, "b"))
		f.holds(2, 1, "a", "b")
	})
}

func TestPipelinedAppendsAscendInCallOrder(t *testing.T) {
	onBothStores(t, func(f fixture) {
		records, addresses := numbered(6000)
		records[7], records[5000] = "", string(harness.RandomBytes(1, 1500<<10))
		log := f.open(0, tier1.OpenOptions{RolloverBytes: 20_000})
		got := f.pipeline(log, records...)
		f.NoError(log.Flush(f.ctx))
		f.Equal(addresses, got.addresses)
		f.NoError(log.Close(f.ctx))
		f.ErrorIs(f.appendErr(log, "late"), tier1.ErrClosed)
		f.holds(1, 1, records...)
	})
}

// A takeover in mid-stream leaves successes, then failures, and every success is stored.
func TestOneSuccessImpliesAllEarlierOnes(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log, got, ended := f.open(0, tier1.OpenOptions{}, "0"), &outcomes{}, make(chan struct{})
		go func() {
			defer close(ended)
			for n := 1; log.AppendAsync(f.ctx, []byte(strconv.Itoa(n)), got.note) == nil; n++ {
				if n%50 == 0 {
					_ = log.Flush(f.ctx)
				}
			}
		}()
		harness.Await(f.t, "the writer is under way", func() bool { return f.info(1).NextAddress > 100 })
		f.open(1, tier1.OpenOptions{})
		next := f.info(1).NextAddress
		harness.Receive(f.t, "the writer", ended)
		verdict := f.failure(log.Close(f.ctx), tier1.ErrNotOwner)
		f.NotContains(got.failures, nil)
		_, stored, err := f.read(2, 0)
		f.NoError(err)
		f.Len(stored, int(next-1), "nothing came after the takeover")
		f.True(len(stored) == 1+len(got.addresses) || len(stored) > len(got.addresses) && verdict.MaybeApplied)
		for n, record := range stored {
			f.Equal(strconv.Itoa(n), record)
		}
	})
}

func TestRecordThatIsTooLargeLeavesTheLogUsable(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log, largest := f.open(0, tier1.OpenOptions{}, "a"), string(harness.RandomBytes(1, tier1.MaxRecordBytes))
		f.failure(f.appendErr(log, largest+"x"), tier1.ErrTooLarge)
		f.EqualValues(2, f.append(log, largest))
		f.holds(1, 1, "a", largest)
	})
}

func TestAfterAnAppendFailsForGoodTheOwnerOpensAgain(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{}, "a", "b")
		f.SetFull(true)
		f.False(f.failure(f.appendErr(log, "c"), tier1.ErrStorageFull).MaybeApplied)
		harness.Receive(f.t, "the signal", log.Failed())
		f.NoError(log.Truncate(f.ctx, 1))
		f.holds(1, 2, "b")
		f.SetFull(false)
		f.failure(f.appendErr(log, "d"), tier1.ErrStorageFull)
		f.open(0, tier1.OpenOptions{}, "e")
		f.holds(1, 2, "b", "e")
		f.Audit()
	})
}

func TestReadFromAnyAddress(t *testing.T) {
	onBothStores(t, func(f fixture) {
		records, _ := numbered(chain.Fanout + 6)
		f.open(0, tier1.OpenOptions{RolloverBytes: 1}, records...)
		f.Len(f.head().Chain, 1+5)
		for _, from := range []int64{1, chain.Fanout, int64(len(records))} {
			first, got, err := f.read(1, from)
			f.NoError(err)
			f.Equal([]any{from, records[from-1:]}, []any{first, got})
		}
		next := int64(len(records) + 1)
		_, got, err := f.read(1, next)
		f.NoError(err)
		f.Empty(got)
		_, _, err = f.read(1, next+1)
		f.Equal(next, f.failure(err, tier1.ErrOutOfRange).Length)
		_, _, err = f.read(1, -1)
		f.failure(err, tier1.ErrInvalidArgument)
	})
}

func TestTruncateIsInclusiveExactAndLasting(t *testing.T) {
	onBothStores(t, func(f fixture) {
		records := strings.Split("abcdefgh", "")
		log := f.open(0, tier1.OpenOptions{RolloverBytes: 3}, records...)
		for _, step := range []struct{ address, first int64 }{{0, 1}, {1, 2}, {4, 5}, {2, 5}, {7, 8}, {8, 9}} {
			f.NoError(log.Truncate(f.ctx, step.address))
			f.Audit()
			f.holds(1, step.first, records[step.first-1:]...)
		}
		f.Len(f.IDs(cluster.Ledgers), 1)
		_, _, err := f.read(1, 8)
		f.EqualValues(9, f.failure(err, tier1.ErrTruncated).Start)
		f.failure(log.Truncate(f.ctx, 9), tier1.ErrOutOfRange)
		f.failure(log.Truncate(f.ctx, -1), tier1.ErrInvalidArgument)
		f.EqualValues(9, f.append(log, "i"))

		f.Nodes[0].Stop()
		f.open(1, tier1.OpenOptions{}, "j")
		f.Audit()
		f.holds(2, 9, "i", "j")
	})
}

func TestDisableAndEnable(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{}, "a")
		f.NoError(log.Disable(f.ctx))
		f.False(f.failure(f.appendErr(log, "late"), tier1.ErrDisabled).MaybeApplied)
		for _, node := range f.Nodes {
			node.Stop()
			node.Start()
		}
		_, err := f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{})
		f.failure(err, tier1.ErrDisabled)
		info := f.info(2)
		f.Equal([]any{true, log.Epoch()}, []any{info.Disabled, info.Epoch})
		f.holds(2, 1, "a")
		f.NoError(f.clients[2].Enable(f.ctx, "l"))
		f.NoError(f.clients[2].Enable(f.ctx, "l"))
		f.NoError(f.open(1, tier1.OpenOptions{}, "b").Disable(f.ctx))
		f.holds(2, 1, "a", "b")

		f.NoError(f.clients[0].Delete(f.ctx, "l"))
		f.failure(f.clients[0].Enable(f.ctx, "l"), tier1.ErrNotFound)
		f.failure(f.clients[0].Delete(f.ctx, "l"), tier1.ErrNotFound)
		f.Audit()
	})
}

func TestQueueStatistics(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log, release := f.open(0, tier1.OpenOptions{}), make(chan struct{})
		f.setHooks(inproc.Hold[*bookiev1.AddResponse](release))
		began := time.Now()
		f.pipeline(log, "ab", "cde")
		queued := time.Now()
		harness.Await(f.t, "a bookie has them", func() bool { tail := f.head().Tail; return tail != nil && f.Nodes[1].Holds(tail.LedgerId, 1) })
		f.Equal(tier1.Stats{Records: 2, Bytes: 5}, log.Stats())
		held := time.Since(queued)
		close(release)
		f.NoError(log.Flush(f.ctx))
		stats := log.Stats()
		f.Zero(stats.Records + stats.Bytes)
		f.True(held <= stats.Latency && stats.Latency <= time.Since(began), stats.Latency)
	})
}

func TestMissingLedgerIsLoud(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{RolloverBytes: 1}, "a", "b", "c")
		ledgers, _ := f.Ledgers(ledger.Options{})
		f.NoError(ledgerapi.Of(ledgers).Delete(f.ctx, ledgerref.In(f.head().Chain[1].GetExtent())))
		_, got, err := f.read(1, 0)
		f.failure(err, tier1.ErrCorrupt)
		f.Equal([]string{"a"}, got)
		f.NoError(log.Truncate(f.ctx, 2))
		f.holds(1, 3, "c")

		f.NoError(ledgerapi.Of(ledgers).Delete(f.ctx, ledgerref.In(f.head().Tail)))
		_, err = f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{})
		f.failure(err, tier1.ErrCorrupt)
	})
}

func TestListAndNames(t *testing.T) {
	onBothStores(t, func(f fixture) {
		names := []string{".", "a/ #$", "a/é", strings.Repeat("z", tier1.MaxNameBytes)}
		for i, name := range slices.Backward(names) {
			log, err := f.clients[0].Open(f.ctx, name, tier1.OpenOptions{})
			f.NoError(err)
			for range i {
				f.append(log, "x")
			}
		}
		f.Nodes[1].SetHook(inproc.On(func(_ context.Context, request *logv1.ListRequest) error { request.Limit = 1; return nil }))
		for prefix, want := range map[string][]string{"": names, "a/": names[1:3], "b": nil} {
			var got []string
			for info, err := range f.clients[1].List(f.ctx, prefix, "") {
				f.NoError(err)
				f.Equal(names[info.NextAddress-1], info.Name)
				got = append(got, info.Name)
			}
			f.Equal(want, got)
		}
		for name, want := range map[string]error{"": tier1.ErrInvalidArgument, "\xff": tier1.ErrInvalidArgument, names[3] + "z": tier1.ErrTooLarge} {
			_, err := f.clients[0].Open(f.ctx, name, tier1.OpenOptions{})
			f.ErrorIs(err, want)
		}
		_, err := f.clients[0].Open(f.ctx, "l", tier1.OpenOptions{Pool: "absent"})
		f.failure(err, tier1.ErrTooFewBookies)
		f.Len(f.IDs(cluster.Logs), len(names))
	})
}

func TestMalformedStreamsKeepWhatCameBefore(t *testing.T) {
	f := start(t)
	service := logv1.NewLogServiceClient(f.Nodes[0].Conn())
	opened, err := service.Open(f.ctx, &logv1.OpenRequest{Name: "l"})
	f.NoError(err)
	var want []string
	for _, test := range []struct {
		skip    int64
		records [][]byte
		kind    error
	}{
		{1, [][]byte{nil}, tier1.ErrBadOffset},
		{-1, [][]byte{nil}, tier1.ErrBadOffset},
		{0, [][]byte{nil, make([]byte, tier1.MaxRecordBytes+1)}, tier1.ErrTooLarge},
		{0, make([][]byte, 4097), tier1.ErrTooLarge},
	} {
		stream, err := service.Append(f.ctx)
		f.NoError(err)
		want = append(want, "ok")
		next := int64(len(want))
		f.NoError(stream.Send(&logv1.AppendRequest{Handle: opened.Handle}))
		f.NoError(stream.Send(&logv1.AppendRequest{FirstAddress: next, Records: [][]byte{[]byte("ok")}}))
		f.NoError(stream.Send(&logv1.AppendRequest{FirstAddress: next + 1 + test.skip, Records: test.records}))
		for _, want := range []int64{next, next + 1} {
			response, err := stream.Recv()
			f.NoError(err)
			f.Equal(want, response.NextAddress)
		}
		_, err = stream.Recv()
		f.failure(failover.TypedError(failure.Log("l"), err), test.kind)
	}
	f.holds(1, 1, want...)
}
