package tier2_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// follower collects what Follow yields.
type follower struct {
	mu    sync.Mutex
	data  []byte
	ended chan error
}

func (f fixture) follow(client int, handle tier2.Handle, offset int64) *follower {
	w := &follower{ended: make(chan error, 1)}
	go func() {
		defer close(w.ended)
		for data, err := range f.clients[client].Follow(f.ctx, handle, offset) {
			if err != nil {
				w.ended <- err
			}
			w.mu.Lock()
			w.data = append(w.data, data...)
			w.mu.Unlock()
		}
	}()
	return w
}

func (f fixture) sees(w *follower, want string) {
	f.t.Helper()
	var got string
	harness.Await(f.t, "the follower has "+want, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		got = string(w.data)
		return len(got) >= len(want)
	})
	f.Equal(want, got)
}

func TestFollowerSeesAnIdleWritersLastByteWithoutFencing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{})
		var fences atomic.Int64
		for _, node := range f.Nodes {
			node.SetHook(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { fences.Add(1); return nil }))
		}
		observer, err := f.clients[1].Observe(f.ctx, "s")
		f.NoError(err)
		followers, want := []*follower{f.follow(0, observer, 0), f.follow(1, observer, 0)}, ""
		for _, data := range []string{"a", "bc", "d"} {
			f.append(0, handle, data)
			want += data
			for _, w := range followers {
				f.sees(w, want)
			}
		}
		info := f.info(2, "s")
		f.Equal([]any{handle.Epoch, int64(1), int64(0)}, []any{info.Epoch, info.Extents, fences.Load()})
		f.NoError(f.clients[2].Seal(f.ctx, handle))
		for _, w := range followers {
			f.NoError(harness.Receive(f.t, "the follower's end", w.ended))
		}
	})
}

func TestFollowerGoesOnThroughEveryChange(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 4}, "xa")
		w := f.follow(2, handle, 1)
		f.append(0, handle, "bc")
		f.append(0, handle, "d")
		f.sees(w, "abcd")
		owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		f.append(1, owner, "e")
		f.NoError(f.clients[0].Concat(f.ctx, owner, f.sealed("source", "f")))
		f.sees(w, "abcdef")
		f.NoError(f.clients[0].Truncate(f.ctx, owner, 7))
		f.Nodes[2].Stop()
		f.append(1, owner, "g")
		f.sees(w, "abcdefg")

		f.failure(harness.Receive(f.t, "a follower's end", f.follow(1, owner, 6).ended), tier2.ErrTruncated, "s")
		f.failure(harness.Receive(f.t, "a follower's end", f.follow(1, owner, 9).ended), tier2.ErrOutOfRange, "s")
		f.NoError(f.clients[1].Delete(f.ctx, owner))
		f.failure(harness.Receive(f.t, "the follower's end", w.ended), tier2.ErrNotFound, "s")
	})
}

func TestThousandsOfFollowersHoldUpNoCallAndShareTheirReads(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	var followers []*follower
	for range 4200 {
		followers = append(followers, f.follow(1, handle, 0))
	}
	for _, w := range followers {
		f.sees(w, "a")
	}
	f.holds(1, handle, "a")

	var reads, polls atomic.Int64
	for _, node := range f.Nodes {
		node.SetHook(func(_ context.Context, message any) error {
			switch message.(type) {
			case *bookiev1.ReadRequest:
				reads.Add(1)
			case *gatewayv1.TailRequest:
				polls.Add(1)
			}
			return nil
		})
	}
	f.append(0, handle, "b")
	for _, w := range followers {
		f.sees(w, "ab")
	}
	f.Contains([]int64{1, 2, 3}, reads.Load(), "one read, which may be hedged")
	f.Less(polls.Load(), int64(len(followers)/20), "followers that wait together share their calls to the holder")
}

func TestFollowersOfDifferentRangesShareABatch(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{})
	store := f.newGateway()
	defer store.Close(f.ctx)
	var cursors []*storageledger.Cursor
	for _, length := range []int64{storageledger.ToEnd, 2} {
		cursor, err := store.NewCursor(f.ctx, handle, 0, length)
		f.NoError(err)
		f.NoError(cursor.Prepare(f.ctx))
		cursors = append(cursors, cursor)
	}
	f.append(0, handle, "abcd")

	var got []string
	for _, cursor := range cursors {
		f.NoError(cursor.Wait(f.ctx))
		data, err := cursor.Next(f.ctx)
		f.NoError(err)
		got = append(got, string(data))
		f.ErrorIs(cursor.Discard(1), tier2.ErrInvalidArgument)
		f.ErrorIs(cursor.Discard(-1), tier2.ErrInvalidArgument)
	}
	f.Equal([]string{"abcd", "ab"}, got)
}
