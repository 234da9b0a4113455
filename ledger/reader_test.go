package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/peer"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerhook"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

var dropLACUpdates = inproc.On(func(_ context.Context, request *bookiev1.AddRequest) error {
	request.LacUpdates = nil
	return nil
})

// edit changes a ledger's record as another client would.
func (f fixture) edit(writer *ledger.Writer, change func(*recordsv1.Ledger)) {
	path, record := cluster.Ledgers.Path(writer.ID()), &recordsv1.Ledger{}
	version, err := cluster.Get(f.ctx, f.Metadata, path, record)
	f.NoError(err)
	change(record)
	_, err = f.Metadata.Commit(f.ctx, metadata.Set(path, cluster.Encode(record), version))
	f.NoError(err)
}

func TestReadsStopAtTheLACAndAtTheClosedEnd(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	f.Nodes[0].SetHook(dropLACUpdates)
	writer := f.create("1/1/1")
	f.write(writer, 0, 4)
	f.write(writer, 5, 5)
	reader := f.open(writer)
	f.readsThrough(reader, 4)
	_, err := reader.ReadBytes(f.ctx, 370, 10)
	f.ErrorIs(err, io.EOF)
	f.write(writer, 6, 6) // it was not disturbed

	f.edit(writer, func(record *recordsv1.Ledger) {
		record.State, record.LastEntry, record.Length = protocol.Closed, 2, 111
	})
	f.readsThrough(f.open(writer), 2)
}

func TestReaderVerifiesChecksumsAndNeedsOneGoodCopy(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("3/3/3")
	f.write(writer, 0, 9)
	f.NoError(writer.Close(f.ctx))
	damage := inproc.On(func(_ context.Context, response *bookiev1.ReadResponse) error {
		response.Entries[len(response.Entries)-1]++
		return nil
	})
	nodes := f.ensemble(writer)
	nodes[0].SetHook(damage)
	nodes[1].SetHook(damage)
	f.readsThrough(f.open(writer), 9)

	nodes[2].SetHook(damage)
	_, err := f.open(writer).Read(f.ctx, 9, 9)
	f.ErrorIs(err, ledger.ErrCorrupt)
	nodes[2].Stop()
	_, err = f.open(writer).Read(f.ctx, 9, 9)
	f.ErrorIs(err, ledger.ErrUnavailable)
}

func TestScanYieldsItsRangeAndEndsAfterAnError(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	writer := f.create("1/1/1")
	f.write(writer, 0, 2999)
	f.NoError(writer.Close(f.ctx))
	reader := f.open(writer)
	scan := func(first, last, stopAt int64) (count int64, failures []error) {
		for entry, err := range reader.Scan(f.ctx, first, last) {
			if err != nil {
				failures = append(failures, err)
				continue
			}
			if entry.ID%500 == 0 {
				// Another scan must not take the memory of this one.
				for _, err := range reader.Scan(f.ctx, 1, 999) {
					f.NoError(err)
					break
				}
			}
			f.True(entry.ID == first+count && bytes.Equal(payload(entry.ID), entry.Payload), "entry %d", entry.ID)
			if count++; entry.ID == stopAt {
				break
			}
		}
		return count, failures
	}
	for _, c := range [][4]int64{{5, 2500, -1, 2496}, {7, 7, -1, 1}, {2990, 9999, -1, 10}, {3000, 9999, -1, 0}, {0, 2999, 1000, 1001}} {
		count, failures := scan(c[0], c[1], c[2])
		f.Empty(failures)
		f.Equal(c[3], count, c)
	}
	for _, c := range [][2]int64{{-1, 5}, {5, 4}} {
		_, failures := scan(c[0], c[1], -1)
		f.Len(failures, 1)
		f.ErrorIs(failures[0], ledger.ErrInvalid)
	}

	f.Nodes[0].SetHook(inproc.On(func(_ context.Context, response *bookiev1.ReadResponse) error {
		response.Entries[len(response.Entries)-1]++
		return nil
	}))
	count, failures := scan(10, 19, -1)
	f.EqualValues(9, count)
	f.Len(failures, 1)
	f.ErrorIs(failures[0], ledger.ErrCorrupt)
}

func TestEncodedEntriesAreVerifiedAndKeptUntilTheirRelease(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("3/2/2")
	f.write(writer, 0, 99)
	f.NoError(writer.Close(f.ctx))
	// Damage the replies of the replica that is asked first, whose reply decides how far a batch reaches.
	f.ensemble(writer)[1].SetHook(inproc.On(func(_ context.Context, response *bookiev1.ReadResponse) error {
		if n := len(response.Entries); n > 0 {
			response.Entries[n-1]++
		}
		return nil
	}))
	reader := f.open(writer)
	var kept [][]byte
	for next := int64(0); next <= 99; next = int64(len(kept)) {
		encoded, _, err := ledgerhook.ReadEncoded(f.ctx, reader, next, 99)
		f.NoError(err)
		kept = append(kept, encoded...)
		for other := range int64(3) {
			_, release, err := ledgerhook.ReadEncoded(f.ctx, reader, other, 99)
			f.NoError(err)
			release()
		}
	}
	for id, encoded := range kept {
		decoded, err := entry.DecodeAll(nil, encoded, writer.ID())
		f.NoError(err)
		f.Len(decoded, 1)
		f.Equal(payload(int64(id)), decoded[0].Payload)
	}
}

func TestSlowReplicaIsHedged(t *testing.T) {
	f := start(t, 2, patient)
	writer := f.create("2/2/2")
	f.write(writer, 0, 9)
	f.NoError(writer.Close(f.ctx))
	var reads atomic.Int64
	for _, node := range f.Nodes {
		node.SetHook(inproc.On(func(ctx context.Context, request *bookiev1.ReadRequest) error {
			if reads.Add(1) > 1 {
				return nil
			}
			return inproc.Hold[any](nil)(ctx, request)
		}))
	}
	done := make(chan error, 1)
	reader := f.open(writer)
	go func() {
		_, err := reader.Read(f.ctx, 0, 9)
		done <- err
	}()
	f.NoError(harness.Receive(t, "the read", done))
}

func TestReadsAreBatchedAndSeekInOneRoundTrip(t *testing.T) {
	f := start(t, 3, ledger.Options{HedgeDelay: time.Hour})
	var reads atomic.Int64
	for _, node := range f.Nodes {
		node.SetHook(inproc.On(func(context.Context, *bookiev1.ReadRequest) error {
			reads.Add(1)
			return nil
		}))
	}
	for quorum, most := range map[string]int64{"3/3/3": 1, "3/2/2": 2} {
		writer := f.create(quorum)
		f.write(writer, 0, 299)
		f.NoError(writer.Close(f.ctx))
		reads.Store(0)
		entries, err := f.open(writer).Read(f.ctx, 0, 298)
		f.NoError(err)
		f.Len(entries, 299)
		f.Equal(most, reads.Swap(0))
		_, err = f.open(writer).ReadBytes(f.ctx, 200_000, 1)
		f.NoError(err)
		f.LessOrEqual(reads.Load(), most)
	}
}

func TestReaderOfAClosedLedgerRereadsMetadata(t *testing.T) {
	f := start(t, 2, ledger.Options{})
	writer := f.create("2/2/2")
	f.write(writer, 0, 9)
	f.NoError(writer.Close(f.ctx))
	var original *recordsv1.Fragment
	f.edit(writer, func(record *recordsv1.Ledger) {
		original, record.Fragments[0] = record.Fragments[0], protocol.NewFragment(0, 0, []protocol.Member{{ID: "gone"}, {ID: "lost"}})
	})
	reader := f.open(writer)
	f.edit(writer, func(record *recordsv1.Ledger) { record.Fragments[0] = original })
	f.readsThrough(reader, 9)
}

func TestStaleMetadataIsNotTakenForTheLedgersState(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	writer := f.create("1/1/1")
	lagging, store := f.Ledgers(ledger.Options{})
	// A client's first read checks for a rollback, and that check's barrier would end the lag by itself.
	_, err := lagging.Info(f.ctx, writer.ID())
	f.NoError(err)
	f.NoError(store.Lag(f.ctx, cluster.Ledgers.Path(writer.ID())))
	f.NoError(writer.Close(f.ctx))
	info, err := lagging.Info(f.ctx, writer.ID())
	f.NoError(err)
	f.Equal(ledger.Closed, info.State)
}

// follow sends each entry's id, and closes the channel at the ledger's end.
func (f fixture) follow(writer *ledger.Writer) <-chan int64 {
	ids, reader := make(chan int64, 100), f.open(writer)
	go func() {
		for next := int64(0); ; {
			entries, err := reader.Follow(f.ctx, next)
			if errors.Is(err, io.EOF) {
				close(ids)
			}
			if err != nil {
				return
			}
			for _, entry := range entries {
				ids <- entry.ID
				next++
			}
		}
	}()
	return ids
}

func TestFollowerSeesAnIdleWritersLastEntryAcrossEnsembles(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("1/1/1")
	ids := f.follow(writer)
	for id := range int64(4) {
		if id == 2 {
			f.ensemble(writer)[0].Stop()
		}
		f.write(writer, id, id)
		f.Equal(id, harness.Receive(t, "the next entry", ids))
	}
	f.NoError(writer.Close(f.ctx))
	f.Zero(harness.Receive(t, "the end", ids))
}

func TestFollowerLongPollsALedgerInRecovery(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	writer := f.create("1/1/1")
	f.edit(writer, func(record *recordsv1.Ledger) { record.State = protocol.InRecovery })
	var polls atomic.Int64
	f.Nodes[0].SetHook(inproc.On(func(_ context.Context, request *bookiev1.ReadLacRequest) error {
		if request.WaitMs > 0 {
			polls.Add(1)
		}
		return nil
	}))
	ids := f.follow(writer)
	harness.Await(t, "the follower long-polls", func() bool { return polls.Load() > 0 })
	f.write(writer, 0, 1)
	harness.Receive(t, "the first entry", ids)
	f.EqualValues(1, harness.Receive(t, "the second entry", ids))
	f.Less(polls.Load(), int64(10))
}

func TestFollowersOfOneReaderAllSeeTheEnd(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	for range 30 {
		writer := f.create("1/1/1")
		reader, ends := f.open(writer), make(chan error, 8)
		for range cap(ends) {
			go func() {
				_, err := reader.Follow(f.ctx, 0)
				ends <- err
			}()
		}
		f.NoError(writer.Close(f.ctx))
		for range cap(ends) {
			f.ErrorIs(harness.Receive(t, "the end", ends), io.EOF)
		}
	}
}

// Streams per connection are limited, and a long poll occupies a stream while it waits.
func TestLongPollsHaveAConnectionOfTheirOwn(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	writer := f.create("1/1/1")
	var polledFrom, fencedFrom atomic.Value
	f.Nodes[0].SetHook(func(ctx context.Context, message any) error {
		from, _ := peer.FromContext(ctx)
		if request, ok := message.(*bookiev1.ReadLacRequest); ok && request.WaitMs > 0 {
			polledFrom.Store(from.Addr.String())
		} else if _, ok := message.(*bookiev1.FenceRequest); ok {
			fencedFrom.Store(from.Addr.String())
		}
		return nil
	})
	f.follow(writer)
	harness.Await(t, "the follower long-polls", func() bool { return polledFrom.Load() != nil })
	f.recover(writer)
	f.NotEqual(polledFrom.Load(), fencedFrom.Load())
}
