package batch

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// CheckRecords returns an error unless the batch holds exactly the records that its header announces. If it
// held others, consumers would see offsets twice, or get stuck at the batch. Like Kafka, CheckRecords also
// corrects the header's max timestamp, which some clients leave unset, and then updates the checksum.
func (b Batch) CheckRecords(ctx context.Context) error {
	latest := int64(math.MinInt64)
	if err := b.eachRecord(ctx, func(_, timestamp int64) { latest = max(latest, timestamp) }); err != nil {
		return err
	}
	if latest != b.MaxTimestamp() {
		binary.BigEndian.PutUint64(b[maxTimestampAt:], uint64(latest))
		binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[checkedFrom:], castagnoli))
	}
	return nil
}

// HadChecksum reports whether checksum is the batch's checksum, either now or with the max timestamp unset.
// The second case recognizes the retry of a batch that an older server stored without correcting that
// timestamp.
func (b Batch) HadChecksum(checksum uint32) bool {
	if b.Checksum() == checksum {
		return true
	}
	unset := crc32.Checksum(b[checkedFrom:maxTimestampAt], castagnoli)
	unset = crc32.Update(unset, castagnoli, binary.BigEndian.AppendUint64(nil, math.MaxUint64))
	return crc32.Update(unset, castagnoli, b[maxTimestampAt+8:]) == checksum
}

// FirstSince returns the offset and the timestamp of the first record whose offset is at least from and whose
// timestamp is at least timestamp. Both are -1 if there is no such record.
//
// Older servers stored batches without CheckRecords, so the max timestamp may be unset and the records may be
// malformed. For malformed records, FirstSince returns the earliest offset that could be right, so that a
// seek skips nothing.
func (b Batch) FirstSince(ctx context.Context, timestamp, from int64) (offset, at int64, err error) {
	offset, at = -1, -1
	if latest := b.MaxTimestamp(); latest >= 0 && latest < timestamp || from >= b.Offset()+b.Count() {
		return offset, at, nil
	}

	err = b.eachRecord(ctx, func(index, recordTimestamp int64) {
		if offset < 0 && recordTimestamp >= timestamp && b.Offset()+index >= from {
			offset = b.Offset() + index
			at = recordTimestamp
		}
	})
	if _, unreadable := errors.AsType[*kerr.Error](err); !unreadable {
		return offset, at, err
	}
	if offset < 0 {
		offset = max(b.Offset(), from)
		at = max(b.MaxTimestamp(), timestamp)
	}
	return offset, at, nil
}

// eachRecord calls visit with the index and the timestamp of each record, and fails at the first malformed
// record. Unless ctx has ended, its errors wrap a *kerr.Error.
func (b Batch) eachRecord(ctx context.Context, visit func(index, timestamp int64)) error {
	return b.withRecords(ctx, func(records []byte) error {
		rest := kbin.Reader{Src: records}
		for index := range b.Count() {
			size := int(rest.Varint())
			offsetDelta, timestampDelta, ok := parseRecord(rest.Span(size))
			switch {
			case !ok:
				return fmt.Errorf("%w: the batch announces %d records, and record %d is missing or malformed",
					kerr.InvalidRecord, b.Count(), index)
			case offsetDelta != index:
				return fmt.Errorf("%w: record %d of the batch calls itself record %d", kerr.InvalidRecord, index, offsetDelta)
			case b.attributes()&appendTimeFlag != 0:
				visit(index, b.MaxTimestamp())
			default:
				visit(index, b.firstTimestamp()+timestampDelta)
			}
		}
		if len(rest.Src) > 0 {
			return fmt.Errorf("%w: the batch goes on after the %d records that it announces", kerr.InvalidRecord, b.Count())
		}
		return nil
	})
}

// parseRecord returns a record's offset and timestamp, relative to the batch's first. ok is false unless the
// record's fields fill it exactly.
func parseRecord(record []byte) (offsetDelta, timestampDelta int64, ok bool) {
	fields := kbin.Reader{Src: record}
	skipNullable := func() {
		if length := fields.Varint(); length != -1 {
			fields.Span(int(length))
		}
	}
	fields.Int8() // attributes
	timestampDelta = fields.Varlong()
	offsetDelta = int64(fields.Varint())
	skipNullable() // the key
	skipNullable() // the value
	headers := fields.Varint()
	for ; headers > 0 && fields.Ok(); headers-- {
		fields.Span(int(fields.Varint())) // a header's key
		skipNullable()                    // its value
	}
	return offsetDelta, timestampDelta, fields.Ok() && headers == 0 && len(fields.Src) == 0
}
