package partition

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/stream/internal/batch"
	"github.com/daybook-storage/daybook/stream/internal/batchtest"
	"github.com/daybook-storage/daybook/stream/internal/segment"
)

func TestTheLargestTableOfProducersFitsACheckpointAndSequencesWrap(t *testing.T) {
	from := func(id int64, sequence int32) batch.Batch {
		return batchtest.New(kmsg.RecordBatch{ProducerID: id, ProducerEpoch: math.MaxInt16, FirstSequence: sequence}, nil, nil)
	}
	var table producers
	for id := range int64(maxProducers + 1) {
		for n := range int32(rememberedBatches + 1) {
			b := from(math.MaxInt64-id, math.MaxInt32-11+2*n)
			b.Place(math.MaxInt64/2, 0)
			table = table.with(b)
		}
	}
	require.Len(t, table, maxProducers)
	stored := segment.Encode(&recordsv1.PartitionCheckpoint{Producers: table.records()})
	// A count of records can take four bytes more.
	require.Less(t, len(stored)+maxProducers*rememberedBatches*4+100, storageledger.MaxAttributeBytes)
	offset, err := producersOf(table.records()).check(from(math.MaxInt64-1, 0))
	require.NoError(t, err)
	require.EqualValues(t, -1, offset)
}
