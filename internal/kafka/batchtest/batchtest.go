// Package batchtest makes record batches for tests.
package batchtest

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Anonymous is the header of a producer that is not idempotent.
var Anonymous = kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}

// New returns an encoded batch that has the given header and a record for each value. The records' timestamps
// start at header.FirstTimestamp, and go up by 10.
func New(header kmsg.RecordBatch, values ...[]byte) []byte {
	header.Magic = 2
	header.NumRecords = int32(len(values))
	header.LastOffsetDelta = int32(len(values) - 1)
	for i, value := range values {
		record := kmsg.Record{TimestampDelta64: int64(10 * i), OffsetDelta: int32(i), Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		header.Records = record.AppendTo(header.Records)
		header.MaxTimestamp = header.FirstTimestamp + record.TimestampDelta64
	}
	header.Length = int32(49 + len(header.Records))
	return Sign(header.AppendTo(nil))
}

// Sign sets the checksum of batch in place, and returns batch.
func Sign(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// WithMaxTimestamp sets the header's max timestamp in place, whatever the records' timestamps are, and
// returns batch.
func WithMaxTimestamp(batch []byte, timestamp int64) []byte {
	binary.BigEndian.PutUint64(batch[35:], uint64(timestamp))
	return Sign(batch)
}
