package tier2_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMergeMakesLedgersFollowBytesAndNotConcats(t *testing.T) {
	onBothStores(t, func(f fixture) {
		target, want := f.create("target", tier2.CreateOptions{}), ""
		for i := range 100 {
			record := fmt.Sprintf("[transaction %d]", i)
			f.NoError(f.clients[i%3].Concat(f.ctx, target, f.sealed("transaction", record)))
			if want += record; i == 69 || i > 69 && i%10 == 0 {
				f.Audit()
				f.LessOrEqual(len(f.IDs(cluster.Ledgers)), 3)
			}
		}
		f.append(0, target, "!")
		tail := f.head(target).Tail.LedgerId
		f.Audit()
		f.LessOrEqual(len(f.IDs(cluster.Ledgers)), 4)
		f.Empty(f.IDs(cluster.ChainPages))
		f.Equal(tail, f.head(target).Tail.LedgerId)
		f.Equal(target.Epoch, f.info(1, "target").Epoch)
		f.holds(1, target, want+"!")
	})
}

// fragment makes a segment with an extent for each of writes.
func (f fixture) fragment(name string, options tier2.CreateOptions, writes ...string) tier2.Handle {
	handle := f.create(name, options)
	for _, data := range writes {
		f.append(0, handle, data)
		f.NoError(f.clients[0].Seal(f.ctx, handle))
		f.NoError(f.clients[0].Unseal(f.ctx, handle))
	}
	return handle
}

func letters(n int) []string { return strings.Split("abcdefghijklmnopqrstuvwxyz"[:n], "") }

func TestMergeLeavesLargeExtentsAlone(t *testing.T) {
	f := start(t)
	large := strings.Repeat("L", 50)
	writes := slices.Concat([]string{large}, letters(4), []string{large, "x", large}, letters(3))
	handle := f.fragment("s", tier2.CreateOptions{RolloverBytes: 100}, writes...)
	before := f.head(handle).Chain
	f.Audit()
	var lengths []int64
	after := f.head(handle).Chain
	for _, link := range after {
		lengths = append(lengths, link.Length)
	}
	f.Equal([]int64{50, 4, 50, 1, 50, 3}, lengths)
	f.True(proto.Equal(before[0], after[0]) && proto.Equal(before[7], after[4]))
	f.holds(1, handle, strings.Join(writes, ""))
}

func TestMergeYieldsToWhateverOvertakesIt(t *testing.T) {
	f := start(t)
	client := f.clients[1]
	for name, test := range map[string]struct {
		meanwhile func(tier2.Handle) error
		want      string
	}{
		"truncation": {func(h tier2.Handle) error { return client.Truncate(f.ctx, h, 3) }, "defghi"},
		"merge":      {func(tier2.Handle) error { return f.Nodes[1].Tidy() }, "abcdefghi"},
		"append":     {func(h tier2.Handle) error { return appendErr(f, 1, h, "!") }, "abcdefghi!"},
		"deletion":   {func(h tier2.Handle) error { return client.Delete(f.ctx, h) }, ""},
	} {
		handle := f.fragment(name, tier2.CreateOptions{}, letters(9)...)
		fired := f.Nodes[0].Metadata.Once(metadata.OpSet, string(cluster.Segments), func(apply func() error) error {
			assert.NoError(t, test.meanwhile(handle))
			return apply()
		})
		f.NoError(f.Nodes[0].Tidy(), name)
		f.True(fired.Load())
		if f.Audit(); test.want != "" {
			f.holds(2, handle, test.want)
		}
	}
}

func TestMergeCostsNoRedundancy(t *testing.T) {
	f := start(t)
	handle := f.fragment("s", tier2.CreateOptions{}, letters(9)...)
	ledgers := f.IDs(cluster.Ledgers)
	f.Nodes[2].SetHook(inproc.On(func(context.Context, *bookiev1.AddRequest) error { return errors.New("it looks fit, and fails") }))
	f.ErrorIs(f.Nodes[0].Tidy(), tier2.ErrTooFewBookies)
	f.Equal(ledgers, f.IDs(cluster.Ledgers))
	f.Nodes[2].SetHook(nil)
	f.Nodes[2].Stop()
	copied := f.Nodes[0].Metadata.Once(metadata.OpCreate, string(cluster.Ledgers), inproc.LoseRequest)
	f.ErrorIs(f.Nodes[0].Tidy(), tier2.ErrTooFewBookies)
	f.False(copied.Load(), "nothing is copied in vain")
	f.Nodes[2].Start()
	f.Audit()
	f.Len(f.IDs(cluster.Ledgers), 1)
	f.holds(1, handle, "abcdefghi")
}

func TestReaderCarriesOnWhenAMergeTakesItsLedgers(t *testing.T) {
	f := start(t)
	handle := f.fragment("s", tier2.CreateOptions{}, letters(9)...)
	tidy := sync.OnceValue(f.Nodes[0].Tidy)
	f.Nodes[1].SetHook(inproc.On(func(context.Context, *storagev1.ReadResponse) error { return tidy() }))
	got := make([]byte, 9)
	_, err := f.clients[1].Read(f.ctx, handle, 0, got)
	f.NoError(err)
	f.Equal("abcdefghi", string(got))
	f.Len(f.IDs(cluster.Ledgers), 1)
}

// A gateway still holds a tail that was taken from it, merged and deleted.
func TestStaleHolderOfADeletedLedgerGetsAPlainAnswer(t *testing.T) {
	f := start(t)
	for _, takeover := range []bool{false, true} {
		name := fmt.Sprint(takeover)
		handle := f.fragment(name, tier2.CreateOptions{}, letters(8)...)
		f.append(0, handle, "i")
		f.Nodes[0].SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return errors.New("silent") }))
		f.info(1, name)
		f.Audit()
		if !takeover {
			f.EqualValues(9, f.append(0, handle, "j"))
			continue
		}
		owner, err := f.clients[1].OpenWrite(f.ctx, name, tier2.NextEpoch)
		f.NoError(err)
		f.append(1, owner, "j")
		f.NoError(f.clients[1].Seal(f.ctx, owner))
		f.NoError(f.clients[1].Unseal(f.ctx, owner))
		f.False(f.failure(appendErr(f, 0, handle, "late"), tier2.ErrNotOwner, name).MaybeApplied)
		f.holds(0, handle, "abcdefghij")
	}
}

func TestRetentionBySizeKeepsAtLeastThatMuch(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RetentionBytes: 5, RolloverBytes: 2}, "ab", "cd", "ef")
		unlimited := f.create("unlimited", tier2.CreateOptions{RolloverBytes: 2}, "ab", "cd", "ef", "gh")
		for _, step := range [][2]string{{"", "abcdef"}, {"g", "cdefg"}, {"h", "cdefgh"}, {"ijklm", "ijklm"}} {
			f.append(0, handle, step[0])
			f.Audit()
			f.holds(1, handle, step[1])
		}
		f.Equal(handle.Epoch, f.info(1, "s").Epoch)
		f.holds(1, unlimited, "abcdefgh")
		f.NoError(f.clients[0].Delete(f.ctx, handle))
		f.Audit()
	})
}

func TestRetentionByAgeEmptiesAnIdleOrOrphanedSegment(t *testing.T) {
	f := start(t)
	brief := tier2.CreateOptions{RetentionAge: time.Millisecond}
	idle, orphaned := f.create("idle", brief, "abc"), f.create("orphaned", brief)
	kept := f.fragment("kept", tier2.CreateOptions{RetentionAge: time.Hour}, "a", "b")
	f.append(1, orphaned, "abc")
	f.Nodes[1].Stop()
	f.Nodes[1].Start()
	harness.Await(t, "both expire", func() bool {
		f.NoError(f.Nodes[2].Tidy())
		return f.head(idle).StartOffset == 3 && f.head(orphaned).StartOffset == 3
	})
	f.Audit()
	f.Len(f.IDs(cluster.Ledgers), 2)
	f.holds(2, kept, "ab")
	f.EqualValues(3, f.append(0, idle, "d"))
}

func TestBookiesFreeWhatIsDeletedOrTruncatedAlsoWhileTheyAreDown(t *testing.T) {
	onBothStores(t, func(f fixture) {
		data := string(harness.RandomBytes(1, 512<<10))
		deleted, truncated := f.sealed("deleted", data), f.sealed("truncated", data)
		gone, trimmed := f.head(deleted).Chain[0].GetExtent().LedgerId, f.head(truncated).Chain[0].GetExtent().LedgerId
		f.True(f.Nodes[1].Holds(gone, 0) && f.Nodes[1].Holds(trimmed, 0))
		f.Nodes[1].Stop()
		f.NoError(f.clients[0].Delete(f.ctx, deleted))
		f.NoError(f.clients[0].Truncate(f.ctx, truncated, 5*64<<10-1))
		f.Audit()
		f.Nodes[1].Start()
		for _, node := range f.Nodes {
			harness.Await(f.t, "the bookie frees them", func() bool { return !node.Holds(gone, 0) && !node.Holds(trimmed, 3) })
			f.True(node.Holds(trimmed, 4))
		}
		f.holds(1, truncated, data[5*64<<10-1:])
	})
}

func TestNothingIsCollectedWithoutTheClustersPermit(t *testing.T) {
	f := start(t)
	f.NoError(f.clients[0].Delete(f.ctx, f.sealed("s", "a")))
	ledgers := f.IDs(cluster.Ledgers)
	id, err := cluster.ID(f.ctx, f.Metadata)
	f.NoError(err)
	_, err = f.Metadata.Commit(f.ctx, metadata.Delete(cluster.PermitPath(id), metadata.AnyVersion))
	f.NoError(err)
	f.ErrorIs(f.Nodes[0].Tidy(), cluster.ErrCollectionOnHold)
	f.Equal(ledgers, f.IDs(cluster.Ledgers))

	record := &recordsv1.Ledger{}
	f.Get(cluster.Ledgers, ledgers[0], record)
	deleted := cluster.Encode(&recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: record.Identity})
	f.NoError(cluster.Commit(f.ctx, f.Metadata,
		metadata.Delete(cluster.Ledgers.Path(record.Id), metadata.AnyVersion), metadata.Create(cluster.DeletedLedgers.Path(record.Id), deleted)))
	f.ErrorIs(f.Nodes[0].Tidy(), cluster.ErrCollectionOnHold)
	f.ErrorIs(f.Nodes[0].Sweep(), cluster.ErrCollectionOnHold)
	f.True(f.Nodes[0].Holds(ledgers[0], 0))
}

func TestBookieTakesNoStaleReadForADeletion(t *testing.T) {
	t.Parallel()
	f := newFixture(t, inproc.StartAtFormat1(t, 3))
	id := f.head(f.sealed("s", "a")).Chain[0].GetExtent().LedgerId
	f.Nodes[0].Metadata.Hide(cluster.Ledgers.Path(id))
	f.NoError(f.Nodes[0].Sweep())
	f.True(f.Nodes[0].Holds(id, 0))
}

func TestLedgerCollectedBeforeItIsLinkedIsNeverLinked(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{})
	fired := f.Nodes[0].Metadata.Once(metadata.OpSet, string(cluster.Segments), func(apply func() error) error {
		assert.NoError(t, f.Nodes[1].Tidy())
		return apply()
	})
	f.append(0, handle, "a")
	f.True(fired.Load())
	f.Audit()

	// The other way round, the link comes between the collector's read and its commit.
	other, linking, link := f.create("other", tier2.CreateOptions{}), make(chan struct{}), make(chan struct{})
	f.Nodes[0].Metadata.Once(metadata.OpSet, string(cluster.Segments), func(apply func() error) error {
		close(linking)
		<-link
		return apply()
	})
	appended := f.appendAsync(0, other, []byte("b"))
	harness.Receive(t, "the link", linking)
	f.Nodes[1].Metadata.Once(metadata.OpSet, string(cluster.Intents), func(apply func() error) error {
		close(link)
		assert.NoError(t, <-appended)
		return apply()
	})
	f.NoError(f.Nodes[1].Tidy())
	f.Audit()
	f.holds(2, handle, "a")
	f.holds(2, other, "b")
}

func TestColdReadTakesOneBookieRoundTrip(t *testing.T) {
	f := start(t)
	data := harness.RandomBytes(5, 6<<20)
	// All replicas acknowledge, since one that lags would answer with only a part, and cost a second read.
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 2 << 20, Quorum: fencing.Quorum{Ensemble: 3, Write: 3, Ack: 3}})
	for piece := range slices.Chunk(data, 1<<20) {
		f.append(0, handle, string(piece))
	}
	// Hedging depends on the clock, and a hedged request can arrive during a later read. So each request is counted
	// once, whichever replicas get it, and the count runs on from read to read.
	var calls sync.Map
	for _, node := range f.Nodes {
		node.SetHook(func(_ context.Context, message any) error {
			switch request := message.(type) {
			case *bookiev1.ReadRequest:
				calls.Store(fmt.Sprint(request.LedgerId, request.FirstEntry, request.Bytes.GetStart()), true)
			case *bookiev1.ReadLacRequest, *bookiev1.FenceRequest:
				calls.Store(message, true)
			}
			return nil
		})
	}
	for i, offset := range []int{1_234_567, 3_456_789, 5_678_901} { // the last is in the open ledger
		got := make([]byte, 100_000)
		_, err := f.clients[1].Read(f.ctx, handle, int64(offset), got)
		f.NoError(err)
		f.True(bytes.Equal(data[offset:][:len(got)], got))
		trips := 0
		for range calls.Range {
			trips++
		}
		f.Equal(i+1, trips, "after the read at %d", offset)
	}
}

// Not parallel, as it counts the process's goroutines and heap.
func TestIdleSegmentsHoldNoGoroutineOrBuffer(t *testing.T) {
	const segments, size = 100, 256 << 10
	f := newFixture(t, inproc.Start(t, 1))
	single, data := tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}, string(make([]byte, size))
	measure := func() (goroutines int, heap uint64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // for what pools keep
		runtime.ReadMemStats(&stats)
		return runtime.NumGoroutine(), stats.HeapAlloc
	}
	f.create("warm-up", single, data)
	goroutines, heap := measure()
	for i := range segments {
		f.NotNil(f.head(f.create(fmt.Sprint(i), single, data)).Tail)
	}
	harness.Await(t, "the segments let go", func() bool {
		nowGoroutines, nowHeap := measure()
		return nowGoroutines < goroutines+segments/10 && nowHeap < heap+segments*size/4
	})
}

func TestTruncatedTailIsFreedWithoutAnotherWrite(t *testing.T) {
	f := start(t)
	f.NoError(f.clients[1].Truncate(f.ctx, f.create("s", tier2.CreateOptions{}, "abc"), 3))
	harness.Await(t, "its ledger is gone", func() bool { return f.Nodes[2].Tidy() == nil && len(f.IDs(cluster.Ledgers)) == 0 })
}
