package ledger_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestEveryQuorumWritesReadsAndRecovers(t *testing.T) {
	f := start(t, 5, ledger.Options{})
	for _, quorum := range []string{"1/1/1", "2/2/2", "3/3/2", "3/2/2", "4/2/2", "5/3/2", "5/1/1", "5/5/1"} {
		closed, abandoned := f.create(quorum), f.create(quorum)
		id, err := closed.Append(f.ctx, payload(0))
		f.NoError(err)
		f.Zero(id)
		f.write(closed, 1, 999)
		f.NoError(closed.Close(f.ctx))
		reader := f.open(closed)
		f.readsThrough(reader, 999)
		for offset := int64(0); offset < reader.Info().Length; offset += 99991 {
			entries, err := reader.ReadBytes(f.ctx, offset, 1)
			f.NoError(err)
			f.Len(entries, 1)
			f.True(entries[0].Offset <= offset && offset < entries[0].Offset+int64(len(entries[0].Payload)), quorum)
		}
		_, err = closed.Append(f.ctx, nil)
		f.ErrorIs(err, ledger.ErrWriterClosed)

		f.write(abandoned, 0, 200)
		f.readsThrough(f.recover(abandoned), 200)
		_, err = abandoned.Append(f.ctx, nil)
		f.ErrorIs(err, ledger.ErrFenced, quorum)
	}
}

func TestEnsembleChange(t *testing.T) {
	for _, quorum := range []string{"3/3/2", "3/2/2"} {
		t.Run(quorum, func(t *testing.T) {
			f := start(t, 4, ledger.Options{})
			writer := f.create(quorum)
			f.write(writer, 0, 99)
			before := f.ensemble(writer)
			before[1].Stop()
			f.write(writer, 100, 199)
			harness.Await(t, "the bookie is replaced", func() bool { return f.ensemble(writer)[1] != before[1] })
			f.write(writer, 200, 299)
			f.NoError(writer.Close(f.ctx))
			after := f.ensemble(writer)
			f.True(before[0] == after[0] && before[2] == after[2])
			f.readsThrough(f.open(writer), 299)
		})
	}
}

func TestMetadataWritesSurviveLostRepliesAndRequests(t *testing.T) {
	for name, fault := range map[string]func(func() error) error{"Reply": inproc.LoseReply, "Request": inproc.LoseRequest} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 4, ledger.Options{})
			f.create("3/3/3") // makes the directories, so that the next create is one commit
			fired := f.store.Once(metadata.OpCreate, "/ledgers", fault)
			writer := f.create("3/3/3")
			f.True(fired.Load())
			f.write(writer, 0, 9)

			fired = f.store.Once(metadata.OpSet, "/ledgers", fault)
			f.ensemble(writer)[0].Stop()
			f.write(writer, 10, 19)
			f.True(fired.Load())

			fired = f.store.Once(metadata.OpSet, "/ledgers", fault)
			f.NoError(writer.Close(f.ctx))
			f.True(fired.Load())
			f.Len(f.info(writer).Fragments, 2)
			f.readsThrough(f.open(writer), 19)
		})
	}
}

func TestWriterCannotOverwriteARecovery(t *testing.T) {
	f := start(t, 4, ledger.Options{})
	writer := f.create("3/3/3")
	f.write(writer, 0, 9)
	for _, node := range f.ensemble(writer) {
		node.SetHook(inproc.On(func(_ context.Context, request *bookiev1.AddRequest) error {
			if len(request.Adds) > 0 && !request.Adds[0].Recovery {
				return context.Canceled // the writer sees failures, and never a fence
			}
			return nil
		}))
	}
	f.recover(writer)
	f.ErrorIs(harness.Receive(t, "the append", f.appendAsync(writer, 10, 10)), ledger.ErrFenced)
	f.Equal(ledger.Closed, f.info(writer).State)
}

func TestThreeBookiesWithOneDownKeepWorking(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	down := f.Nodes[0]
	earlier := f.create("3/3/2")
	f.write(earlier, 0, 9)
	down.Stop()
	f.write(earlier, 10, 19)
	f.NoError(earlier.Close(f.ctx))
	f.readsThrough(f.open(earlier), 19)
	gaps := f.info(earlier).Gaps
	f.Len(gaps, 1)
	f.Equal(down.Config.Address, gaps[0].Member.ID)
	f.LessOrEqual(gaps[0].FirstEntry, int64(10))

	created := f.create("3/3/2")
	f.write(created, 0, 9)
	f.readsThrough(f.recover(created), 9)
}

func TestWritersShareTheirSearchForAMissingBookie(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writers := make([]*ledger.Writer, 40)
	for i := range writers {
		writers[i] = f.create("3/3/2")
	}
	f.Nodes[0].Stop()
	for _, writer := range writers {
		f.write(writer, 0, 0)
		harness.Await(t, "the gap is recorded", func() bool { return len(f.info(writer).Gaps) > 0 })
	}
	const callsPerSearch = 8
	began, calls := time.Now(), f.store.Calls.Load()
	for id := int64(1); f.store.Calls.Load() < calls+5*callsPerSearch; id++ {
		for _, writer := range writers {
			f.write(writer, id, id)
		}
	}
	searches := time.Since(began).Milliseconds()/200 + 3
	f.Less(f.store.Calls.Load()-calls, 2*searches*callsPerSearch)
}

func TestReturnedAndWipedBookiesRejoinAWriter(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("3/3/2")
	nodes := f.ensemble(writer)
	nodes[0].Stop()
	f.write(writer, 0, 9)
	nodes[0].Start()
	nodes[1].Stop()
	f.write(writer, 10, 19)
	f.Len(f.info(writer).Fragments, 1)

	nodes[1].Wipe()
	nodes[2].Stop()
	f.write(writer, 20, 29)
	fragments := f.info(writer).Fragments
	f.Equal(ledger.Member{ID: nodes[1].Config.Address, Incarnation: nodes[1].Probe().Incarnation}, fragments[len(fragments)-1].Ensemble[1])
	nodes[2].Start()
	f.readsThrough(f.recover(writer), 29)
}

func TestSlowBookieHoldsTheBudget(t *testing.T) {
	f := start(t, 3, ledger.Options{BookieTimeout: time.Hour, MaxBytesInFlight: 5 << 20})
	writer, release := f.create("3/3/2"), make(chan struct{})
	f.Nodes[0].SetHook(inproc.Hold[*bookiev1.AddRequest](release))
	large := make([]byte, 3<<20)
	_, err := writer.Append(f.ctx, large)
	f.NoError(err)
	ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
	defer cancel()
	f.ErrorIs(writer.AppendAsync(ctx, nil, large, nil), context.DeadlineExceeded)
	close(release)
	_, err = writer.Append(f.ctx, large)
	f.NoError(err)
}

func TestSilentBookieIsDroppedAndAppendsGoOn(t *testing.T) {
	f := start(t, 3, ledger.Options{BookieTimeout: 2 * time.Second, MaxBytesInFlight: 5 << 20})
	writer := f.create("3/3/2")
	f.Nodes[0].SetHook(inproc.Hold[any](nil))
	for range 3 {
		_, err := writer.Append(f.ctx, make([]byte, 3<<20))
		f.NoError(err)
	}
	f.NoError(writer.Close(f.ctx))
	f.Contains(f.info(writer).Gaps, ledger.Gap{Member: f.memberOf(f.Nodes[0]), FirstEntry: 0})
}

func (f fixture) memberOf(node *inproc.Node) ledger.Member {
	node.SetHook(nil)
	return ledger.Member{ID: node.Config.Address, Incarnation: node.Probe().Incarnation}
}

func TestOneStreamCarriesManyLedgersInFewFrames(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	var frames atomic.Int64
	release := make(chan struct{})
	writers := []*ledger.Writer{f.create("1/1/1"), f.create("1/1/1")}
	f.Nodes[0].SetHook(inproc.On(func(ctx context.Context, request *bookiev1.AddRequest) error {
		frames.Add(1)
		return inproc.Hold[any](release)(ctx, request)
	}))
	// These fill the stream's window, so that what follows has to queue.
	for range 3 {
		f.NoError(f.create("1/1/1").AppendAsync(f.ctx, nil, make([]byte, ledger.MaxEntryBytes), nil))
	}
	harness.Await(t, "the stream is held", func() bool { return frames.Load() > 0 })
	outcomes := []<-chan error{f.appendAsync(writers[0], 0, 299), f.appendAsync(writers[1], 0, 299)}
	close(release)
	for _, outcome := range outcomes {
		f.NoError(harness.Receive(t, "the appends", outcome))
	}
	f.Less(frames.Load(), int64(100))
}

func TestRefusals(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	create := func(options ledger.CreateOptions) error {
		_, err := f.client.Create(f.ctx, options)
		return err
	}
	f.ErrorIs(create(ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 2, Write: 3, Ack: 1}}), fencing.ErrInvalidQuorum)
	f.ErrorIs(create(ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 4, Write: 2, Ack: 1}}), ledger.ErrTooFewBookies)
	f.ErrorIs(create(ledger.CreateOptions{Custom: map[string][]byte{"k": make([]byte, ledger.MaxCustomBytes)}}), ledger.ErrTooLarge)
	f.ErrorIs(create(ledger.CreateOptions{Custom: map[string][]byte{"\xff": nil}}), ledger.ErrInvalid)
	_, err := f.client.Open(f.ctx, 12345)
	f.ErrorIs(err, ledger.ErrNotFound)

	writer := f.create("3/3/2")
	_, err = writer.Append(f.ctx, make([]byte, ledger.MaxEntryBytes+1))
	f.ErrorIs(err, ledger.ErrTooLarge)
	f.NoError(writer.AppendAsync(f.ctx, make([]byte, ledger.MaxHeaderBytes), make([]byte, ledger.MaxEntryBytes), nil))
	f.NoError(writer.Close(f.ctx))
	entries, err := f.open(writer).Read(f.ctx, 0, 0)
	f.NoError(err)
	f.Len(entries[0].Payload, ledger.MaxEntryBytes)

	f.Nodes[0].Stop()
	f.ErrorIs(create(ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 3, Write: 2, Ack: 2}}), ledger.ErrTooFewBookies)
	f.Nodes[1].Disk.Full.Store(true)
	harness.Await(t, "a bookie is read-only", func() bool { return f.Nodes[1].Probe().ReadOnly })
	f.ErrorIs(create(ledger.CreateOptions{}), ledger.ErrStorageFull)
	ids, err := f.client.List(f.ctx, 0, 10)
	f.NoError(err)
	f.Equal([]uint64{writer.ID()}, ids)

	f.store.Down.Store(true)
	_, err = f.client.Open(f.ctx, writer.ID())
	f.ErrorIs(err, metadata.ErrUnavailable)
	f.NotErrorIs(err, ledger.ErrNotFound)
}

func TestCustomMetadataListAndDelete(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	custom := map[string][]byte{"owner": {0, 255}}
	kept, err := f.client.Create(f.ctx, ledger.CreateOptions{Custom: custom})
	f.NoError(err)
	deleted := f.create("3/3/3")
	f.write(deleted, 0, 9)
	f.NoError(deleted.Close(f.ctx))
	reader := f.open(deleted)
	f.NoError(f.other.Delete(f.ctx, deleted.ID()))

	_, err = reader.Read(f.ctx, 0, 0)
	f.ErrorIs(err, ledger.ErrNotFound)
	f.ErrorIs(f.other.Delete(f.ctx, deleted.ID()), ledger.ErrNotFound)
	ids, err := f.other.List(f.ctx, 0, 10)
	f.NoError(err)
	f.Equal([]uint64{kept.ID()}, ids)
	f.Equal(custom, f.info(kept).Custom)
}

func TestDeletingAnOpenLedgerFencesItFirst(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("3/3/2")
	f.write(writer, 0, 9)
	for _, node := range f.Nodes {
		node.SetHook(inproc.On(func(context.Context, *bookiev1.DeleteRequest) error { return context.Canceled }))
	}
	f.NoError(f.other.Delete(f.ctx, writer.ID()))
	_, err := writer.Append(f.ctx, nil)
	f.ErrorIs(err, ledger.ErrFenced)
}

func TestClosingTheClientFailsItsAppends(t *testing.T) {
	f := start(t, 1, patient)
	writer := f.create("1/1/1")
	f.Nodes[0].SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	outcome := f.appendAsync(writer, 0, 0)
	f.client.Close()
	f.ErrorIs(harness.Receive(t, "the append", outcome), ledger.ErrClientClosed)
}

// An idle writer sends on its caller's goroutine. That must not wait for a bookie which takes nothing more, although gRPC's
// windows and queues hold only a few of these entries.
func TestAppendsDoNotWaitForABookieThatHasStoppedReceiving(t *testing.T) {
	f := start(t, 3, patient)
	writer := f.create("3/3/2")
	// The bookie stops at the LAC of another ledger, which needs all three answers. So it owes none when it stops.
	reached, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	stall := sync.OnceFunc(func() {
		close(reached)
		<-release
	})
	f.ensemble(writer)[2].SetHook(inproc.On(func(_ context.Context, frame *bookiev1.AddRequest) error {
		if len(frame.LacUpdates) > 0 {
			stall()
		}
		return nil
	}))
	f.write(f.create("3/3/3"), 0, 0)
	harness.Receive(t, "the LAC", reached)

	appended := make(chan error, 1)
	go func() {
		var err error
		large := make([]byte, ledger.MaxEntryBytes)
		for _, payload := range [][]byte{large, large, large[:10], large[:10]} {
			if err == nil {
				_, err = writer.Append(f.ctx, payload)
			}
		}
		appended <- err
	}()
	f.NoError(harness.Receive(t, "the appends", appended))
	f.Empty(f.info(writer).Gaps, "the writer has given the bookie up")
}

// A caller may hold a lock during AppendAsync that its callbacks take.
func TestAppendAsyncRunsNoCallback(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	writer := f.create("1/1/1")
	var mu sync.Mutex
	const appends = 2000
	reported := make(chan error, appends)
	for n := range appends {
		mu.Lock()
		f.NoError(writer.AppendAsync(f.ctx, nil, []byte{1}, func(_ int64, err error) {
			mu.Lock()
			defer mu.Unlock()
			reported <- err
		}))
		mu.Unlock()
		if n%3 == 0 {
			f.NoError(harness.Receive(t, "an outcome", reported))
		}
	}
	f.NoError(writer.Close(f.ctx))
}
