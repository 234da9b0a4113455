package partition_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
	"github.com/daybook-storage/daybook/internal/kafka/partition"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

var forever = partition.Retention{Ms: -1, Bytes: -1}

// fixture opens a partition's successive leaders on two gateways in alternation.
type fixture struct {
	*require.Assertions
	ctx      context.Context
	stores   [2]*storageledger.Store
	metadata [2]*inproc.Store
	epoch    int64
	format   uint32
	cluster  *inproc.Cluster
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Assertions: require.New(t), ctx: harness.Context(t), format: segment.Format2, cluster: inproc.Start(t, 3)}
	for i := range f.stores {
		ledgers, metadata := f.cluster.Ledgers(ledger.Options{})
		f.metadata[i] = metadata
		f.stores[i] = storageledger.New(storageledger.Config{Ledgers: ledgers})
		t.Cleanup(func() { f.stores[i].Close(t.Context()) })
	}
	return f
}

func (f *fixture) lead() *partition.Partition {
	f.epoch++
	p, err := partition.Open(f.ctx, f.ctx, partition.Config{
		Store: f.stores[f.epoch%2], Name: "p", Options: tier2.CreateOptions{Epoch: f.epoch},
		Created:   func(context.Context, segment.Segment) error { return nil },
		Format:    func(context.Context) (uint32, error) { return f.format, nil },
		ReadAhead: partition.NewReadAheadBudget(),
	})
	f.NoError(err)
	return p
}

func (f *fixture) store(p *partition.Partition, data []byte) (int64, error) {
	b, err := batch.Check(data)
	f.NoError(err)
	offset, err := p.Append(f.ctx, b, false)
	if err == nil {
		err = p.Await(f.ctx, offset+b.Count()-1)
	}
	return offset, err
}

func (f *fixture) mustStore(p *partition.Partition, data []byte) int64 {
	offset, err := f.store(p, data)
	f.NoError(err)
	return offset
}

func (f *fixture) remove(name string) {
	handle, err := f.stores[0].Open(f.ctx, name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: f.epoch})
	f.NoError(err)
	f.NoError(f.stores[0].Delete(f.ctx, handle))
}

// large returns a batch that is large enough to get an index entry.
func large() []byte { return batchtest.New(batchtest.Anonymous, make([]byte, partition.IndexInterval)) }

func (f *fixture) storeIndexed(batches int) {
	p := f.lead()
	for range batches {
		f.mustStore(p, large())
	}
	f.NoError(p.Maintain(f.ctx, forever))
}

// appendBroken stores bytes that are not a valid batch.
func (f *fixture) appendBroken(p *partition.Partition) {
	broken := batch.Batch(batchtest.New(batchtest.Anonymous, []byte("x")))
	broken[8] = 0x7f
	_, err := p.Append(f.ctx, broken, false)
	f.NoError(err)
}

func from(producer int64, epoch int16, sequence int32) []byte {
	return batchtest.New(kmsg.RecordBatch{ProducerID: producer, ProducerEpoch: epoch, FirstSequence: sequence}, []byte("a"), []byte("b"))
}

func TestAPartitionFollowsItsModel(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 0))
	p := f.lead()
	var stored []batch.Batch
	var timestamps []int64
	var start int64
	for step := range 200 {
		end := int64(len(timestamps))
		switch choice := random.IntN(30); {
		case choice < 20 || start == end:
			header := kmsg.RecordBatch{ProducerID: 7, FirstSequence: int32(end), FirstTimestamp: int64(20*step + random.IntN(200))}
			values := slices.Repeat([][]byte{harness.RandomBytes(byte(step), random.IntN(30_000))}, 1+random.IntN(4))
			stored = append(stored, batchtest.New(header, values...))
			f.Equal(end, f.mustStore(p, stored[len(stored)-1]))
			for i := range values {
				timestamps = append(timestamps, header.FirstTimestamp+int64(10*i))
			}
		case choice < 23:
			f.NoError(p.Maintain(f.ctx, forever))
		case choice < 25:
			p = f.lead()
		case choice < 26:
			start += random.Int64N(min(40, end-start) + 1)
			f.NoError(p.DeleteBefore(f.ctx, start))
		default:
			again := stored[max(0, len(stored)-1-random.IntN(partition.RememberedBatches))]
			f.Equal(again.Offset(), f.mustStore(p, slices.Clone(again)))
		}
		first, next := p.Bounds()
		f.Equal([]int64{start, int64(len(timestamps))}, []int64{first, next}, "step %d", step)
		if first == next || step%3 != 0 {
			continue
		}
		offset, since := first+random.Int64N(next-first), random.Int64N(int64(20*step+300))
		read, err := batchesOf(p.Read(f.ctx, offset, 150_000))
		f.NoError(err)
		at := slices.IndexFunc(stored, func(b batch.Batch) bool { return b.Offset()+b.Count() > offset })
		f.True(len(read) > 0 && slices.EqualFunc(read, stored[at:at+len(read)], slices.Equal), "step %d", step)
		found, _, err := p.FirstSince(f.ctx, since)
		f.NoError(err)
		want := int64(slices.IndexFunc(timestamps[first:], func(at int64) bool { return at >= since }))
		f.True(want < 0 && found < 0 || found == first+want, "step %d: %d", step, found)
	}
}

func TestAReplacedLeaderAcknowledgesNothingAndTellsNoConsumerToStartOver(t *testing.T) {
	f := newFixture(t)
	old := f.lead()
	f.mustStore(old, from(1, 0, 0))
	reading, checking := f.lead(), f.lead()
	p := f.lead()
	f.EqualValues(2, f.mustStore(p, from(1, 0, 2)))
	_, err := f.store(old, from(2, 0, 0))
	f.ErrorIs(err, tier2.ErrNotOwner)
	_, err = f.store(checking, from(1, 0, 4))
	f.ErrorIs(err, tier2.ErrNotOwner)
	_, err = reading.Read(f.ctx, 4, 1)
	f.ErrorIs(err, tier2.ErrNotOwner)
	f.Error(reading.Err())
	_, err = p.Read(f.ctx, 5, 1)
	f.ErrorIs(err, kerr.OffsetOutOfRange)
	_, end := f.lead().Bounds()
	f.EqualValues(4, end)
}

func TestSequencesAreCheckedAcrossTakeoversAndDeletion(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	for sequence := int32(0); sequence < 12; sequence += 2 {
		f.mustStore(p, from(1, 1, sequence))
	}
	f.NoError(p.DeleteBefore(f.ctx, 12))
	p = f.lead()
	f.EqualValues(2, f.mustStore(p, from(1, 1, 2)))
	for _, c := range []struct {
		batch []byte
		want  error
	}{
		{from(1, 1, 0), kerr.OutOfOrderSequenceNumber},
		{batchtest.New(kmsg.RecordBatch{ProducerID: 1, ProducerEpoch: 1, FirstSequence: 10}, []byte("not"), []byte("those")), kerr.OutOfOrderSequenceNumber},
		{from(1, 1, 14), kerr.OutOfOrderSequenceNumber},
		{from(1, 2, 12), kerr.OutOfOrderSequenceNumber},
		{from(1, 0, 12), kerr.InvalidProducerEpoch},
	} {
		_, err := f.store(p, c.batch)
		f.ErrorIs(err, c.want)
	}
	f.EqualValues(12, f.mustStore(p, from(1, 2, 0)))
	f.EqualValues(14, f.mustStore(p, from(2, 0, 6)), "an unknown producer begins at any sequence")
}

// The segment has invalid bytes near its start, so any scan from the start would fail.
func TestNeitherATakeoverNorASeekScans(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	f.appendBroken(p)
	for n := range int64(20) {
		f.mustStore(p, batchtest.New(kmsg.RecordBatch{ProducerID: -1, FirstTimestamp: n + 1}, make([]byte, 100<<10)))
	}
	f.NoError(p.Maintain(f.ctx, forever))
	p = f.lead()
	_, err := p.Read(f.ctx, 1, 1)
	f.ErrorIs(err, tier2.ErrCorrupt)
	read, err := batchesOf(p.Read(f.ctx, 8, 1))
	f.NoError(err)
	f.EqualValues(8, read[0].Offset())
	offset, _, err := p.FirstSince(f.ctx, 12)
	f.NoError(err)
	f.EqualValues(12, offset)
}

func TestSearchFindsEveryEntryOfALargeIndex(t *testing.T) {
	f := newFixture(t)
	search, err := f.lead().SearchNumbers(f.ctx, 5*partition.SearchBlockEntries)
	f.NoError(err)
	for _, n := range []int64{0, 1, partition.SearchBlockEntries, 2560, 2561, 5*partition.SearchBlockEntries - 1} {
		found, err := search(n)
		f.NoError(err)
		f.Equal([]int64{n, n, n + 1}, found)
	}
}

func TestRetentionKeepsWhatItPromises(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	for range 10 {
		f.mustStore(p, large())
	}
	startUnder := func(keep partition.Retention) int64 {
		f.NoError(p.Maintain(f.ctx, keep))
		start, _ := p.Bounds()
		return start
	}
	f.Zero(startUnder(partition.Retention{Ms: 3_600_000, Bytes: -1}), "records from 1970 have only just arrived")
	f.EqualValues(6, startUnder(partition.Retention{Ms: -1, Bytes: 4 * partition.IndexInterval}))
	f.mustStore(p, from(1, 0, 0))
	for startUnder(partition.Retention{Ms: 0, Bytes: -1}) < 12 {
		f.NoError(f.ctx.Err())
	}
	info, err := f.stores[0].Info(f.ctx, "p", 0)
	f.NoError(err)
	f.Equal(info.Length, info.StartOffset)
	f.EqualValues(12, f.mustStore(f.lead(), from(1, 0, 2)))
}

func TestAnIndexThatOutlivesItsBatchesHidesNoNewOnes(t *testing.T) {
	f := newFixture(t)
	f.storeIndexed(3)
	f.remove("p")
	p := f.lead()
	f.EqualValues(3, f.mustStore(p, large()))
	f.NoError(p.Maintain(f.ctx, partition.Retention{Ms: -1, Bytes: 1}))
	read, err := batchesOf(f.lead().Read(f.ctx, 3, 1))
	f.NoError(err)
	f.EqualValues(3, read[0].Offset())
}

func TestOffsetsOfDeletedRecordsAreNotUsedAgainWithoutTheirSegment(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	f.mustStore(p, from(1, 0, 0))
	f.NoError(p.DeleteBefore(f.ctx, 2))
	f.remove("p")
	f.EqualValues(2, f.mustStore(f.lead(), from(2, 0, 0)))
}

func TestADeletedIndexHidesNothing(t *testing.T) {
	f := newFixture(t)
	f.storeIndexed(4)
	p := f.lead()
	f.remove("p" + partition.IndexSuffix)
	read, err := batchesOf(p.Read(f.ctx, 2, 1))
	f.NoError(err)
	f.EqualValues(2, read[0].Offset())
	f.mustStore(p, large())
	f.NoError(p.Maintain(f.ctx, forever))
}

func TestASeekThatFailsKeepsItsProgress(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	f.mustStore(p, large())
	f.appendBroken(p)
	f.mustStore(p, from(1, 0, 0))
	f.NoError(p.Maintain(f.ctx, forever))
	f.remove("p" + partition.IndexSuffix)
	p = f.lead()
	f.Greater(p.Backlog(2), int64(partition.IndexInterval))
	_, err := p.Read(f.ctx, 2, 1)
	f.ErrorIs(err, tier2.ErrCorrupt)
	f.Less(p.Backlog(2), int64(partition.IndexInterval))
}

func TestACheckpointOlderThanATruncationDoesNotHideTheRest(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	for sequence := int32(0); sequence < 6; sequence += 2 {
		f.mustStore(p, from(1, 0, sequence))
	}
	handle, err := f.stores[0].Open(f.ctx, "p", storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: f.epoch})
	f.NoError(err)
	f.NoError(f.stores[0].Truncate(f.ctx, handle, int64(len(from(1, 0, 0))), nil))
	start, end := f.lead().Bounds()
	f.Equal([]int64{2, 6}, []int64{start, end})
}

// Older servers stored such batches, because they did not check the records against the header.
func TestASeekFindsStoredRecordsWhoseHeadersHaveNoTimestamp(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	for n := range int64(4) {
		header := kmsg.RecordBatch{ProducerID: -1, FirstTimestamp: 1000 * (n + 1)}
		f.mustStore(p, batchtest.WithMaxTimestamp(batchtest.New(header, make([]byte, partition.IndexInterval)), -1))
	}
	f.NoError(p.Maintain(f.ctx, forever))
	offset, at, err := f.lead().FirstSince(f.ctx, 2500)
	f.NoError(err)
	f.Equal([]int64{2, 3000}, []int64{offset, at})
}

func TestAPartitionThatASalvageHasCutShortGoesOn(t *testing.T) {
	for _, left := range []int{1, 2, 3} {
		t.Run(fmt.Sprint(left, " batches are left"), func(t *testing.T) {
			f := newFixture(t)
			p := f.lead()
			var batches [][]byte
			for n := range int32(4) {
				batches = append(batches, batchtest.New(kmsg.RecordBatch{ProducerID: 1, FirstSequence: 2 * n}, make([]byte, partition.IndexInterval/2), nil))
				f.mustStore(p, batches[n])
			}
			f.NoError(p.DeleteBefore(f.ctx, 3))
			info, err := f.stores[0].Info(f.ctx, "p", 0)
			f.NoError(err)
			f.remove("p")
			short, err := segment.Own(f.ctx, f.stores[0], "p", tier2.CreateOptions{Epoch: f.epoch, Attributes: info.Attributes})
			f.NoError(err)
			f.NoError(short.Write(f.ctx, 0, slices.Concat(batches[:left]...)))
			f.NoError(f.stores[0].Truncate(f.ctx, short.Handle, info.StartOffset, nil))

			next := int64(max(3, 2*left))
			p = f.lead()
			f.Zero(f.mustStore(p, slices.Clone(batches[0])), "one that is left still is a duplicate")
			f.Equal(next, f.mustStore(p, batches[left]), "a lost batch is not")
			read, err := batchesOf(f.lead().Read(f.ctx, next, 1))
			f.NoError(err)
			f.Equal(next, read[0].Offset())
		})
	}
}

func batchesOf(records partition.Records, err error) (batches []batch.Batch, _ error) {
	for rest := batch.Batch(records.Bytes); len(rest) > 0; rest = rest[rest.Size():] {
		batches = append(batches, rest[:rest.Size()])
	}
	return batches, err
}

func TestProducingAndFetchingMakeNoMetadataCall(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	calls := &f.metadata[f.epoch%2].Calls
	var offset int64
	// The first round starts the tail, and sets a watch on the head.
	harness.Await(t, "a round needs no metadata", func() bool {
		before := calls.Load()
		for range 10 {
			f.mustStore(p, batchtest.New(batchtest.Anonymous, []byte("record")))
			read, err := batchesOf(p.Read(f.ctx, offset, 1<<20))
			f.NoError(err)
			f.Len(read, 1)
			offset++
		}
		return calls.Load() == before
	})
}

func TestConsumerThatCatchesUpIsReadAheadFor(t *testing.T) {
	f := newFixture(t)
	p := f.lead()
	const limit = 300 << 10
	var stored []batch.Batch
	for n := range 12 {
		data := batchtest.New(batchtest.Anonymous, harness.RandomBytes(byte(n), 100_000))
		f.mustStore(p, data)
		stored = append(stored, data)
	}
	var starts sync.Map
	for _, n := range f.cluster.Nodes {
		n.SetHook(inproc.On(func(_ context.Context, read *bookiev1.ReadRequest) error {
			starts.Store(read.Bytes.GetStart(), true)
			return nil
		}))
	}
	expect := func(offset int64, limit, count int) {
		read, err := batchesOf(p.Read(f.ctx, offset, limit))
		f.NoError(err)
		f.True(slices.EqualFunc(read, stored[offset:][:count], slices.Equal), "at offset %d", offset)
	}
	expect(0, limit, 3)
	harness.Await(t, "the next batches are read, without the part that has been read already", func() bool {
		_, found := starts.Load(int64(limit))
		return found
	})
	// Neither another offset nor another limit gets what was read ahead.
	expect(1, limit, 3)
	expect(3, limit/2, 1)
	for offset := int64(3); offset < 12; offset += 3 {
		expect(offset, limit, 3)
	}

	harness.Await(t, "a read takes the very records that were read ahead", func() bool {
		expect(0, limit, 3)
		return p.TakesReadAhead(f.ctx, int64(3*len(stored[0])), limit)
	})
}
