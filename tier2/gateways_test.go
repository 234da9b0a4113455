package tier2_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestFailedQuestionToALiveHolderFencesNothing(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "abc")
	tail := f.head(handle).Tail.LedgerId
	var questions atomic.Int64
	f.Nodes[0].SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error {
		if questions.Add(1) <= 3 {
			return status.Error(codes.Unavailable, "not now")
		}
		return nil
	}))
	f.EqualValues(3, f.info(1, "s").Length)
	f.Equal(tail, f.head(handle).GetTail().GetLedgerId())
}

func TestAppendsLeaveAFrozenGateway(t *testing.T) {
	for name, client := range map[string]int{"Holder": 0, "Forwarded": 1} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			handle := f.create("s", tier2.CreateOptions{}, "a")
			if client == 0 {
				f.Nodes[0].SetHook(inproc.Hold[any](nil))
			} else {
				// The holder freezes just after it has said that it holds the tail.
				f.Nodes[0].SetHook(inproc.On(func(context.Context, *gatewayv1.TailResponse) error {
					f.Nodes[0].SetHook(inproc.Hold[any](nil))
					return nil
				}))
			}
			// Without pings, only the limit of a minute on a call that makes no progress would end the wait.
			ctx, cancel := context.WithTimeout(f.ctx, 50*time.Second)
			defer cancel()
			_, err := f.clients[client].Append(ctx, handle, []byte("b"))
			f.NoError(err)
			f.holds(2, handle, "ab")
		})
	}
}

func TestCallsGoToTheHolderOnceAWriteWasForwarded(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	writer := f.clients[1].NewWriter(f.ctx, handle)
	write := func(data string) {
		_, err := writer.Write([]byte(data))
		f.NoError(errors.Join(err, writer.Flush()))
	}
	var calls atomic.Int64
	f.Nodes[1].SetHook(func(_ context.Context, message any) error {
		switch message.(type) {
		case *storagev1.WriteRequest, *storagev1.ReadRequest:
			calls.Add(1)
		}
		return nil
	})
	want := "a"
	harness.Await(t, "the writer has moved", func() bool {
		calls.Store(0)
		write("b")
		want += "b"
		return calls.Load() == 0
	})
	f.NoError(writer.Close())
	f.append(1, handle, "c")
	f.holds(1, handle, want+"c")
	f.Zero(calls.Load())

	f.Nodes[0].Stop()
	f.append(1, handle, "d")
	f.holds(1, handle, want+"cd")
}

func TestClientsSpreadOverTheirSeeds(t *testing.T) {
	f := start(t)
	var seeds []string
	var used sync.Map
	for i, n := range f.Nodes {
		seeds = append(seeds, n.Config.Address)
		n.SetHook(inproc.On(func(context.Context, *storagev1.ExistsRequest) error { used.Store(i, true); return nil }))
	}
	harness.Await(t, "each gateway has had a client", func() bool {
		_, err := f.dial(tier2.Options{}, seeds...).Exists(f.ctx, "s")
		f.NoError(err)
		count := 0
		for range used.Range {
			count++
		}
		return count == len(seeds)
	})
}

func TestRolloverMakesNoMoreMetadataCallsInALargerCluster(t *testing.T) {
	t.Parallel()
	// The least count leaves out the calls that refresh a cache now and then.
	fewestCalls := func(nodes int) int64 {
		f := newFixture(t, inproc.Start(t, nodes))
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1}, "a")
		calls := &f.Nodes[0].Metadata.Calls
		var counts []int64
		for range 20 {
			before := calls.Load()
			f.append(0, handle, "b")
			counts = append(counts, calls.Load()-before)
		}
		f.EqualValues(len(counts)+1, f.info(0, "s").Extents)
		return slices.Min(counts)
	}
	small, large := fewestCalls(3), fewestCalls(8)
	t.Logf("%d calls with 3 bookies, and %d with 8", small, large)
	require.LessOrEqual(t, large, small+2, "the slack is for background work")
}

func TestNextLedgerIsReadyBeforeTheRollover(t *testing.T) {
	f := start(t)
	// The third write finds the tail nearly full.
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1000}, "a", strings.Repeat("b", 998), "c")
	harness.Await(t, "the next ledger exists", func() bool { return len(f.IDs(cluster.Ledgers)) == 2 })
	ledgers := f.IDs(cluster.Ledgers)
	f.append(0, handle, "d")
	f.Equal(ledgers, f.IDs(cluster.Ledgers))
	f.Equal(ledgers[1], f.head(handle).Tail.LedgerId)

	// A ledger that the collector has given up meanwhile is not linked.
	f.append(0, handle, strings.Repeat("e", 998))
	f.append(0, handle, "f")
	harness.Await(t, "another ledger exists", func() bool { return len(f.IDs(cluster.Ledgers)) == 3 })
	f.NoError(f.Nodes[1].Tidy())
	f.append(0, handle, "g")
	f.holds(1, handle, "a"+strings.Repeat("b", 998)+"cd"+strings.Repeat("e", 998)+"fg")
}
