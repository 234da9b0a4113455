// Package batchtest makes record batches for tests.
package batchtest

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Anonymous is the header of a producer that is not idempotent.
var Anonymous = kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}

// New completes header with a record for each value. Their timestamps ascend by 10 from the header's first.
func New(header kmsg.RecordBatch, values ...[]byte) []byte {
	header.Magic, header.NumRecords, header.LastOffsetDelta = 2, int32(len(values)), int32(len(values)-1)
	for i, value := range values {
		record := kmsg.Record{TimestampDelta64: int64(10 * i), OffsetDelta: int32(i), Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		header.Records, header.MaxTimestamp = record.AppendTo(header.Records), header.FirstTimestamp+record.TimestampDelta64
	}
	header.Length = int32(49 + len(header.Records))
	return Sign(header.AppendTo(nil))
}

// Sign sets the checksum.
func Sign(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// WithMaxTimestamp sets the header's latest timestamp, whatever the records have.
func WithMaxTimestamp(batch []byte, timestamp int64) []byte {
	binary.BigEndian.PutUint64(batch[35:], uint64(timestamp))
	return Sign(batch)
}
