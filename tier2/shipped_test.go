package tier2_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// Faults that other stream stores have shipped. The rest of them are the subject of
// TestDiskThatFillsInsideAWriteLeavesNoPartOfIt, TestPipelinedWritesSurviveTheGatewaysDeathOnce
// and TestEveryMetadataStepLeavesTheOldStateOrTheNew.

// Pravega 4721.
func TestChainUpdateThatLandsAndReportsAConflictKeepsItsLedger(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.fragment("s", tier2.CreateOptions{}, letters(9)...)
		for _, node := range f.Nodes {
			node.Metadata.SetHook(func(ops []metadata.Op, apply func() error) error {
				if err := apply(); err != nil || !slices.ContainsFunc(ops, intents.IsLink) || intents.IsLink(ops[0]) {
					return err
				}
				return &metadata.OpError{Path: ops[0].Path, Err: metadata.ErrConflict}
			})
		}
		f.append(0, handle, "j")
		f.NoError(f.Nodes[1].Tidy())
		f.Audit()
		f.Len(f.IDs(cluster.Ledgers), 2)
		f.holds(1, handle, "abcdefghij")
	})
}

// Pravega 1907.
func TestTakeoverLeavesNoLedgerUnclosed(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 2})
		for i, node := range f.Nodes {
			// The rollover cannot close its ledger, and the gateway dies.
			f.NoError(f.dial(tier2.Options{}, node.Config.Address).Write(f.ctx, handle, int64(3*i), []byte("ab")))
			fired := node.Metadata.Once(metadata.OpSet, string(cluster.Ledgers), node.Metadata.Faults()["CrashBefore"])
			appended := f.appendAsync(i, handle, []byte("c"))
			harness.Await(f.t, "the rollover begins", fired.Load)
			node.Stop()
			node.Metadata.Heal()
			node.Start()
			f.NoError(harness.Receive(f.t, "the write", appended))
			f.NoError(f.clients[0].Seal(f.ctx, handle))
			f.NoError(f.clients[0].Unseal(f.ctx, handle))
		}
		f.append(0, handle, "d")
		owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		for _, id := range f.IDs(cluster.Ledgers) {
			record := &recordsv1.Ledger{}
			f.Get(cluster.Ledgers, id, record)
			f.Equal(recordsv1.LedgerState_LEDGER_STATE_CLOSED, record.State)
		}
		f.holds(2, owner, "abcabcabcd")
	})
}

// Pravega 2234 and 6030.
func TestCrashLoopingOwnerLeavesNoTrail(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{}, "a")
		for crash := range 12 {
			owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
			f.NoError(err)
			// It dies before it writes, or with a ledger made, or with that linked.
			if kind := []metadata.OpKind{0, metadata.OpCreate, metadata.OpDelete}[crash%3]; kind != 0 {
				doomed := f.newGateway()
				fired := doomed.metadata.Once(kind, string(cluster.Intents), doomed.metadata.Faults()["CrashAfter"])
				f.Error(doomed.append(f.ctx, owner, "lost"))
				f.True(fired.Load())
				doomed.crash()
			}
		}
		_, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		f.Audit()
		f.Len(f.IDs(cluster.Ledgers), 1)
		f.holds(1, handle, "a")
	})
}

// Pravega 3668.
func TestUncertainWriteCanBeReadThroughEveryGateway(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{}, "a")
		reader := f.clients[0].NewReader(f.ctx, handle)
		_, err := io.ReadAll(reader)
		f.NoError(err)
		ctx, abandon := context.WithCancel(f.ctx)
		inproc.LoseOnce[*storagev1.WriteResponse](f.Nodes[0], abandon)
		_, err = f.clients[0].Append(ctx, handle, []byte("bc"))
		f.ErrorIs(err, context.Canceled)
		for _, client := range f.clients {
			got := make([]byte, 1)
			_, err = client.Read(f.ctx, handle, 2, got)
			f.NoError(err)
			f.Equal("c", string(got))
		}
		rest, err := io.ReadAll(reader)
		f.NoError(err)
		f.Equal("bc", string(rest))
	})
}

// Pravega 5518. The first 4 GiB of the ledger are implied: each entry carries
// the ledger's length, so the bookies need only those around 2 and 4 GiB.
// BenchmarkScale writes every byte.
func TestLedgersAndSegmentsWorkPast4GiB(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.sealed("s", "x")
		head, record := f.head(handle), &recordsv1.Ledger{}
		id := head.Chain[0].GetExtent().LedgerId
		f.Get(cluster.Ledgers, id, record)
		starts := []int64{2<<30 - 4, 4<<30 - 4}
		for _, member := range record.Fragments[0].Ensemble {
			add := &bookiev1.Add{LedgerId: id, LedgerIdentity: record.Identity, Incarnation: member.Incarnation, Recovery: true}
			for i, start := range starts {
				add.Entries = append(add.Entries, (&entry.Entry{Ledger: id, ID: int64(1000 * (i + 1)), End: start + 8, Payload: []byte("01234567")}).AppendTo(nil))
			}
			stream, err := bookiev1.NewBookieServiceClient(f.Node(member.BookieId).Conn()).Add(f.ctx)
			f.NoError(err)
			f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}}))
			_, err = stream.Recv()
			f.NoError(err)
		}
		record.LastEntry, record.Length, head.Chain[0].Length = 2000, 4<<30+4, 4<<30+4
		_, err := f.Metadata.Commit(f.ctx, metadata.Set(cluster.Ledgers.Path(id), cluster.Encode(record), metadata.AnyVersion),
			metadata.Set(cluster.Segments.Path(handle.Incarnation), cluster.Encode(head), metadata.AnyVersion))
		f.NoError(err)

		target := f.create("target", tier2.CreateOptions{}, "ab")
		f.NoError(f.clients[1].Concat(f.ctx, target, handle))
		f.NoError(f.clients[1].Write(f.ctx, target, 4<<30+6, []byte("89")))
		for _, start := range starts {
			got := make([]byte, 4)
			_, err := f.clients[2].Read(f.ctx, target, start+2+3, got)
			f.NoError(err)
			f.Equal("3456", string(got))
		}
		f.NoError(f.clients[1].Truncate(f.ctx, target, 4<<30+3))
		f.Audit()
		f.holds(2, target, "56789")
	})
}

// Pulsar 14664.
func TestRolloverBySizeAndByAgeAtOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 8, RolloverAge: time.Millisecond})
		var written [4 * 3 * 15]byte
		var writers sync.WaitGroup
		for c, client := range f.clients {
			writers.Go(func() {
				for n := range 15 {
					record := fmt.Appendf(nil, "%d:%02d", c, n)
					if offset, err := client.Append(f.ctx, handle, record); assert.NoError(f.t, err) {
						copy(written[offset:], record)
					}
				}
			})
		}
		writers.Wait()
		f.holds(1, handle, string(written[:]))
		f.GreaterOrEqual(f.info(1, "s").Extents, int64(len(written)/8))
		f.Audit()
	})
}

// Pulsar 24580. The extents name no ledgers, as nothing here reads them.
func TestLongChainNeverOutgrowsANode(t *testing.T) {
	onBothStores(t, func(f fixture) {
		const extents = 50_000
		var largest atomic.Int64
		store := f.Nodes[0].Metadata
		store.SetHook(func(ops []metadata.Op, apply func() error) error {
			for _, op := range ops {
				largest.Store(max(largest.Load(), int64(len(op.Data))))
			}
			return apply()
		})
		target, pages := f.create("target", tier2.CreateOptions{}, "a"), chain.NewPages(store, cluster.NewIDs(store))
		for range 2 {
			source := f.sealed("source")
			head := f.head(source)
			for range 10 {
				edit := pages.Edit(f.ctx, head.Chain)
				for range extents / 10 {
					edit.Append(chain.Extent(ledgerref.Ref{ID: math.MaxUint64, Identity: math.MaxUint64}, 1, time.Now().UnixMilli()))
				}
				links, ops, err := edit.Finish()
				f.NoError(err)
				head.Chain = links
				f.NoError(cluster.Commit(f.ctx, store, append(ops, metadata.Set(cluster.Segments.Path(source.Incarnation), cluster.Encode(head), metadata.AnyVersion))...))
			}
			f.NoError(f.clients[0].Concat(f.ctx, target, source))
		}
		f.append(0, target, "z")
		f.EqualValues(2*extents+2, f.info(1, "target").Extents)
		f.NoError(f.clients[0].Truncate(f.ctx, target, extents+777))
		f.NoError(f.clients[0].Truncate(f.ctx, target, 2*extents+1))
		f.holds(1, target, "z")
		f.Less(largest.Load(), int64(16<<10))
	})
}

func TestMissingChainPageIsLoud(t *testing.T) {
	f := newFixture(t, inproc.Start(t, 3))
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1}, slices.Repeat([]string{"a"}, chain.Fanout+6)...)
	page := f.head(handle).Chain[0].GetPage()
	_, err := f.Metadata.Commit(f.ctx, metadata.Delete(cluster.ChainPages.Path(page.PageId), metadata.AnyVersion))
	f.NoError(err)
	// The other gateways may have the page in their caches.
	fresh := f.Add()
	fresh.Start()
	client := f.dial(tier2.Options{}, fresh.Config.Address)
	_, err = client.Read(f.ctx, handle, 0, make([]byte, 1))
	f.failure(err, tier2.ErrCorrupt, "s")
	f.failure(client.Truncate(f.ctx, handle, 1), tier2.ErrCorrupt, "s")
}

func TestChainPageThatIsUnlinkedDuringAnEditIsNoDamage(t *testing.T) {
	f := newFixture(t, inproc.Start(t, 3))
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1}, slices.Repeat([]string{"a"}, chain.Fanout+6)...)
	page := cluster.ChainPages.Path(f.head(handle).Chain[0].GetPage().PageId)
	fresh := f.Add()
	fresh.Start()

	// Hiding the page fails the first attempt, so that the race meets the attempt that decides.
	fresh.Metadata.Hide(page)
	var reads atomic.Int64
	fresh.Metadata.BeforeGet(func(path string) {
		if path == page && reads.Add(1) == 2 {
			assert.NoError(t, f.clients[0].Truncate(f.ctx, handle, 1))
		}
	})
	f.NoError(f.dial(tier2.Options{}, fresh.Config.Address).Truncate(f.ctx, handle, 2))
	f.EqualValues(2, reads.Load())
	f.EqualValues(2, f.info(1, "s").StartOffset)
}

func TestMissingLedgerIsLoud(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 1}, "a", "b", "c")
		ledgers, _ := f.Ledgers(ledger.Options{})
		f.NoError(ledgerapi.Of(ledgers).Delete(f.ctx, ledgerref.In(f.head(handle).Chain[1].GetExtent())))
		_, err := f.clients[1].Read(f.ctx, handle, 0, make([]byte, 3))
		f.failure(err, tier2.ErrCorrupt, "s")
		f.NoError(f.clients[1].Delete(f.ctx, handle))
		f.Audit()
	})
}
