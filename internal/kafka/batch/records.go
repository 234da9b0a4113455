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

// CheckRecords refuses a batch whose records are not those that its header announces, since consumers would
// repeat offsets or stop at it. Like Kafka it corrects the header's latest timestamp, which some clients leave unset.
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

// HadChecksum reports whether the batch has a checksum, or had it with its latest timestamp unset.
// Its first copy may be stored that way, by a server from before CheckRecords.
func (b Batch) HadChecksum(checksum uint32) bool {
	if b.Checksum() == checksum {
		return true
	}
	unset := crc32.Checksum(b[checkedFrom:maxTimestampAt], castagnoli)
	unset = crc32.Update(unset, castagnoli, binary.BigEndian.AppendUint64(nil, math.MaxUint64))
	return crc32.Update(unset, castagnoli, b[maxTimestampAt+8:]) == checksum
}

// FirstSince returns the first record at or after offset from whose timestamp is at least timestamp, or -1 for both.
//
// A stored batch may be from before CheckRecords, with its latest timestamp unset or its records
// unreadable. For the latter the answer is the earliest that could be right, so that a seek skips nothing.
func (b Batch) FirstSince(ctx context.Context, timestamp, from int64) (offset, at int64, _ error) {
	offset, at = -1, -1
	if latest := b.MaxTimestamp(); latest >= 0 && latest < timestamp || from >= b.Offset()+b.Count() {
		return offset, at, nil
	}
	err := b.eachRecord(ctx, func(index, its int64) {
		if offset < 0 && its >= timestamp && b.Offset()+index >= from {
			offset, at = b.Offset()+index, its
		}
	})
	if _, unreadable := errors.AsType[*kerr.Error](err); !unreadable {
		return offset, at, err
	}
	if offset < 0 {
		offset, at = max(b.Offset(), from), max(b.MaxTimestamp(), timestamp)
	}
	return offset, at, nil
}

// eachRecord visits the records up to the first that is malformed. Unless ctx ends, its errors wrap a *kerr.Error.
func (b Batch) eachRecord(ctx context.Context, visit func(index, timestamp int64)) error {
	return b.withRecords(ctx, func(records []byte) error {
		rest := kbin.Reader{Src: records}
		for index := range b.Count() {
			offsetDelta, timestampDelta, ok := parseRecord(rest.Span(int(rest.Varint())))
			switch {
			case !ok:
				return fmt.Errorf("%w: the batch announces %d records, and record %d is missing or malformed", kerr.InvalidRecord, b.Count(), index)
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

// parseRecord reports whether the fields of a record fill it exactly.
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
		fields.Span(int(fields.Varint()))
		skipNullable()
	}
	return offsetDelta, timestampDelta, fields.Ok() && headers == 0 && len(fields.Src) == 0
}
