// Package batch reads Kafka's record batches, of format 2, where they lie.
package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// HeaderBytes come before the records.
	HeaderBytes = 61
	// MaxBytes bounds what any topic accepts.
	MaxBytes = 8 << 20

	lengthEnd, magicAt, checksumAt, checkedFrom = 12, 16, 17, 21
	maxTimestampAt                              = 35
	codecMask, appendTimeFlag, transactionFlags = 0x07, 0x08, 0x30
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch has at least HeaderBytes. Its fields are read in place, since a decoded one would have to be encoded again.
type Batch []byte

func (b Batch) int16At(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) attributes() int16     { return b.int16At(21) }
func (b Batch) firstTimestamp() int64 { return b.int64At(27) }

// Offset is that of the first record.
func (b Batch) Offset() int64 { return b.int64At(0) }

// Count is the number of records.
func (b Batch) Count() int64 { return int64(b.int32At(57)) }

// Size is the length of the whole batch, as its header gives it.
func (b Batch) Size() int { return lengthEnd + int(b.int32At(8)) }

// MaxTimestamp is the latest of its records.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// Checksum covers all but the offset and the leader's epoch.
func (b Batch) Checksum() uint32 { return uint32(b.int32At(checksumAt)) }

// Producer has a negative id unless the producer is idempotent.
func (b Batch) Producer() (id int64, epoch int16, sequence int32) {
	return b.int64At(43), b.int16At(51), b.int32At(53)
}

// Place sets the two fields that are the leader's, which the checksum leaves out.
func (b Batch) Place(offset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b, uint64(offset))
	binary.BigEndian.PutUint32(b[lengthEnd:], uint32(leaderEpoch))
}

// Check accepts exactly one whole batch that is no part of a transaction, and leaves its records to CheckRecords. Its errors wrap a *kerr.Error.
func Check(data []byte) (Batch, error) {
	b := Batch(data)
	switch {
	case len(b) > magicAt && b[magicAt] != 2:
		return nil, fmt.Errorf("%w: message format %d is not supported; use a client for Kafka 0.11 or later", kerr.UnsupportedForMessageFormat, b[magicAt])
	case len(b) < HeaderBytes || b.Size() != len(b):
		return nil, fmt.Errorf("%w: a partition takes exactly one whole batch in each request", kerr.InvalidRecord)
	case crc32.Checksum(b[checkedFrom:], castagnoli) != b.Checksum():
		return nil, fmt.Errorf("%w: the batch does not match its checksum", kerr.CorruptMessage)
	case b.attributes()&transactionFlags != 0:
		return nil, fmt.Errorf("%w: Daybook does not support transactions", kerr.InvalidRecord)
	case b.attributes()&codecMask > zstdCodec:
		return nil, fmt.Errorf("%w: unknown codec %d", kerr.UnsupportedCompressionType, b.attributes()&codecMask)
	case b.Count() < 1 || b.Count() != int64(b.int32At(23))+1:
		return nil, fmt.Errorf("%w: the batch's count of records does not match its last offset", kerr.InvalidRecord)
	}
	if id, epoch, sequence := b.Producer(); id >= 0 && (epoch < 0 || sequence < 0) {
		return nil, fmt.Errorf("%w: a producer id needs an epoch and a sequence", kerr.InvalidRecord)
	}
	return b, nil
}
