package tier2_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// read reads up to 100 bytes through one node.
func (f fixture) read(client *tier2.Client, handle tier2.Handle, offset int64) (string, error) {
	buffer := make([]byte, 100)
	n, err := client.Read(f.ctx, handle, offset, buffer)
	return string(buffer[:n]), err
}

// refuse makes nodes answer the messages of one type as unavailable.
func refuse[Message any](nodes ...*inproc.Node) {
	for _, n := range nodes {
		n.SetHook(inproc.On(func(context.Context, Message) error { return status.Error(codes.Unavailable, "not here") }))
	}
}

func TestReadsOfAnUnchangedHeadReadNoMetadata(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 20}, strings.Repeat("-", 20), "a")
		sealed := f.sealed("sealed", "closed")
		want := strings.Repeat("-", 20) + "a"
		for node, client := range f.clients[:2] {
			gets := f.Nodes[node].Metadata.CountGets(string(cluster.Segments), string(cluster.Ledgers), cluster.SegmentNames)
			// The first round fills the cache. A later one may fall back on the metadata if the bookies are very slow.
			harness.Await(f.t, "a round of reads needs no metadata", func() bool {
				before := gets.Load()
				got, err := f.read(client, handle, 0)
				f.NoError(err)
				f.Equal(want, got)
				_, err = client.Read(f.ctx, sealed, 1, make([]byte, 5))
				f.NoError(err)
				return gets.Load() == before
			})
			f.append(0, handle, "b")
			want += "b"
		}
	})
}

func TestFencedHolderHidesNothingThatALaterOwnerWrote(t *testing.T) {
	f := start(t)
	f.Nodes[0].Metadata.Deaf.Store(true)
	f.Nodes[2].Metadata.Deaf.Store(true)
	old := f.create("s", tier2.CreateOptions{}, "old")
	f.holds(0, old, "old")
	f.holds(2, old, "old")
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.append(1, owner, "new")

	// Without the metadata store the old holder cannot tell where the segment ends, and must not guess.
	f.Nodes[0].Metadata.Down.Store(true)
	stream, err := storagev1.NewStorageServiceClient(f.Nodes[0].Conn()).Read(f.ctx, &storagev1.ReadRequest{
		Handle: &storagev1.Handle{Name: "s", Incarnation: old.Incarnation}, Offset: 3,
	})
	f.NoError(err)
	_, err = stream.Recv()
	f.Equal(codes.Unavailable, status.Code(err))

	f.Nodes[0].Metadata.Heal()
	for _, client := range []int{2, 0} {
		got, err := f.read(f.clients[client], old, 0)
		f.NoError(err)
		f.Equal("oldnew", got)
	}
}

func TestCachedHeadWithoutATailHidesNothing(t *testing.T) {
	f := start(t)
	f.Nodes[1].Metadata.Deaf.Store(true)
	handle := f.sealed("s", "old")
	f.holds(1, handle, "old")
	f.NoError(f.clients[0].Unseal(f.ctx, handle))
	f.append(0, handle, "new")
	got, err := f.read(f.clients[1], handle, 0)
	f.NoError(err)
	f.Equal("oldnew", got)
}

func TestGatewaySeesItsOwnChangesBeforeItsWatchDoes(t *testing.T) {
	f := start(t)
	f.Nodes[0].Metadata.Deaf.Store(true)
	handle := f.sealed("s", "abcdef")
	readFirst := func(offset int64) error {
		_, err := f.dial(tier2.Options{}, f.Nodes[0].Config.Address).Read(f.ctx, handle, offset, make([]byte, 1))
		return err
	}
	f.NoError(readFirst(0))
	f.NoError(f.clients[0].Truncate(f.ctx, handle, 3))
	f.ErrorIs(readFirst(0), tier2.ErrTruncated)
	f.NoError(readFirst(3))
	f.NoError(f.clients[0].Delete(f.ctx, handle))
	f.ErrorIs(readFirst(3), tier2.ErrNotFound)
}

func TestClientSeesItsOwnChangesThroughAnyGateway(t *testing.T) {
	f := start(t)
	client := f.clients[0]
	f.Nodes[0].Metadata.Deaf.Store(true)
	truncated, deleted, source := f.sealed("truncated", "abc"), f.sealed("deleted", "abc"), f.sealed("source", "abc")
	target := f.create("target", tier2.CreateOptions{})
	readFirst := func(handle tier2.Handle) error {
		_, err := client.Read(f.ctx, handle, 0, make([]byte, 1))
		return err
	}
	for _, handle := range []tier2.Handle{truncated, deleted, source} {
		f.NoError(readFirst(handle))
	}

	// The client moves to another gateway for its changes, and back for its reads.
	refuse[*storagev1.TruncateRequest](f.Nodes[0])
	f.NoError(client.Truncate(f.ctx, truncated, 1))
	f.NoError(client.Delete(f.ctx, deleted))
	f.NoError(client.Concat(f.ctx, target, source))
	refuse[*storagev1.ReadRequest](f.Nodes[1:]...)
	f.ErrorIs(readFirst(truncated), tier2.ErrTruncated)
	f.ErrorIs(readFirst(deleted), tier2.ErrNotFound)
	f.ErrorIs(readFirst(source), tier2.ErrNotFound)
}

func TestAnotherClientsTruncationIsSeenSoon(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.sealed("s", "abc")
		f.holds(1, handle, "abc")
		f.NoError(f.clients[0].Truncate(f.ctx, handle, 1))
		harness.Await(f.t, "the read is refused", func() bool {
			_, err := f.clients[1].Read(f.ctx, handle, 0, make([]byte, 1))
			return errors.Is(err, tier2.ErrTruncated)
		})
	})
}

// After a salvage, a cached head may name other bytes at the same offsets. Here a rollback of the head stands in for that.
func TestMergeCopiesNothingByACachedHead(t *testing.T) {
	f := start(t)
	f.Nodes[1].Metadata.Deaf.Store(true)
	handle := f.create("s", tier2.CreateOptions{})
	path := cluster.Segments.Path(handle.Incarnation)
	empty, err := f.Metadata.Get(f.ctx, path)
	f.NoError(err)
	f.append(0, handle, "dropped!")
	f.NoError(f.clients[0].Seal(f.ctx, handle))
	f.holds(1, handle, "dropped!")
	_, err = f.Metadata.Commit(f.ctx, metadata.Set(path, empty.Data, metadata.AnyVersion))
	f.NoError(err)

	for _, data := range strings.Split("abcdefgh", "") {
		f.append(0, handle, data)
		f.NoError(errors.Join(f.clients[0].Seal(f.ctx, handle), f.clients[0].Unseal(f.ctx, handle)))
	}
	f.NoError(f.Nodes[1].Tidy())
	f.EqualValues(1, f.info(2, "s").Extents)
	f.holds(2, handle, "abcdefgh")
}

func TestPiecesThatAreNotReleasedStayTheCallers(t *testing.T) {
	f := start(t)
	data := strings.Repeat("a", 60<<10)
	handle := f.create("s", tier2.CreateOptions{}, data)
	store := f.newGateway()
	defer store.Close(f.ctx)
	cursor, err := store.NewCursor(f.ctx, handle, 0, storageledger.ToEnd)
	f.NoError(err)
	kept, err := cursor.Peek(f.ctx, storageledger.ToEnd)
	f.NoError(errors.Join(err, cursor.Discard(int64(len(data)))))
	_, err = cursor.Peek(f.ctx, 1)
	f.ErrorIs(err, io.EOF)
	cursor.Release() // a race build wipes what is released
	f.Equal(data, string(bytes.Join(kept, nil)))
}

// A gateway paces a read by what is available, so a small read or a follower at the end must not seem larger.
func TestCursorKnowsWhatIsAvailable(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "abcdef")
	store := f.newGateway()
	defer store.Close(f.ctx)
	for _, c := range []struct{ offset, length, want int64 }{{1, 2, 2}, {1, storageledger.ToEnd, 5}, {6, storageledger.ToEnd, 0}} {
		cursor, err := store.NewCursor(f.ctx, handle, c.offset, c.length)
		f.NoError(err)
		f.NoError(cursor.Prepare(f.ctx))
		f.Equal(c.want, cursor.Available(), "%+v", c)
	}
}

func TestReadsThatWaitForTheMetadataHoldUpNoOthers(t *testing.T) {
	f := start(t)
	handle := f.sealed("s", "abc")
	f.holds(0, handle, "abc")
	const waiters = 60
	var waiting atomic.Int64
	release := make(chan struct{})
	defer close(release)
	f.Nodes[0].Metadata.BeforeGet(func(path string) {
		if path == cluster.Segments.Path(handle.Incarnation) {
			waiting.Add(1)
			<-release
		}
	})
	for range waiters {
		go func() { _, _ = f.read(f.clients[0], handle, 3) }()
	}
	harness.Await(t, "the reads at the end all wait", func() bool { return waiting.Load() >= waiters })
	_, err := f.clients[0].Read(f.ctx, handle, 0, make([]byte, 3))
	f.NoError(err)
}

func TestFollowerLeavesAFencedHolderWhileItsHeadIsSlowToLoad(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "a")
	follower := f.follow(2, old, 0)
	f.sees(follower, "a")
	f.append(0, old, "b")
	f.sees(follower, "ab")

	// Only the reload that the watch sets off is held up.
	var held atomic.Bool
	release := make(chan struct{})
	defer close(release)
	f.Nodes[2].Metadata.BeforeGet(func(path string) {
		if path == cluster.Segments.Path(old.Incarnation) && !held.Swap(true) {
			<-release
		}
	})
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.append(1, owner, "c")
	f.sees(follower, "abc")
}
