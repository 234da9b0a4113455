package partition

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/tier2"
)

func TestTheMostProducersOfACheckpointFitItAndSequencesWrap(t *testing.T) {
	from := func(id int64, sequence int32) batch.Batch {
		return batchtest.New(kmsg.RecordBatch{ProducerID: id, ProducerEpoch: math.MaxInt16, FirstSequence: sequence}, nil, nil)
	}
	var table producers
	for id := range int64(checkpointProducers) {
		for n := range int32(rememberedBatches + 1) {
			b := from(math.MaxInt64-id, math.MaxInt32-11+2*n)
			b.Assign(math.MaxInt64/2, 0)
			table.put(table.get(math.MaxInt64-id).with(b, time.Now()))
		}
	}
	records := recordsOf(table.since(0))
	require.Len(t, records, checkpointProducers)
	// A count of records can take four bytes more.
	require.Less(t, len(segment.Encode(&recordsv1.PartitionCheckpoint{Producers: records}))+checkpointProducers*rememberedBatches*4+100, tier2.MaxAttributeBytes)
	offset, err := producerOf(records[1], time.Now()).check(from(math.MaxInt64-1, 0))
	require.NoError(t, err)
	require.EqualValues(t, -1, offset)
}

func TestProducersAreForgottenByAgeAndPastTheLimit(t *testing.T) {
	var table producers
	began := time.Now()
	hear := func(id int64, after time.Duration) {
		table.put(&producer{id: id, lastBatchMs: began.Add(after).UnixMilli()})
	}
	hear(1, 0)
	hear(2, 0)
	hear(1, time.Hour)
	table.forgetQuiet(began.Add(producerAge))
	require.NotNil(t, table.get(2))
	table.forgetQuiet(began.Add(producerAge + time.Minute))
	require.Nil(t, table.get(2))
	for id := int64(2); id <= maxProducers; id++ {
		if hear(id, time.Hour); id == 100_001 {
			require.NotNil(t, table.get(1))
		}
	}
	hear(0, time.Hour)
	require.Nil(t, table.get(1))
	require.Len(t, table.byID, maxProducers)
}
