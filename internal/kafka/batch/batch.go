// Package batch parses and validates Kafka's record batches, of format 2, in place. The broker checks each
// produced batch with it, and package partition reads the headers of stored batches. batch.go has the header,
// records.go the records, and inflate.go decompression.
package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// HeaderBytes is the size of a batch's header, which comes before its records.
	HeaderBytes = 61
	// MaxBytes is the size of the largest batch that any topic can accept.
	MaxBytes = 8 << 20
)

// Positions in the header.
const (
	lengthEnd      = 12 // the length field counts the bytes from here on; the leader epoch is here
	magicAt        = 16
	checksumAt     = 17
	checkedFrom    = 21 // the checksum covers the bytes from here on
	maxTimestampAt = 35
)

// Bits of the header's attributes.
const (
	codecMask        = 0x07
	appendTimeFlag   = 0x08 // every record's timestamp is the header's max timestamp
	transactionFlags = 0x30 // a transactional batch or a control batch
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is an encoded record batch, of at least HeaderBytes. Its methods use the header's fields in place,
// because a decoded batch would have to be encoded again to be stored.
type Batch []byte

func (b Batch) int16At(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) attributes() int16      { return b.int16At(21) }
func (b Batch) lastOffsetDelta() int32 { return b.int32At(23) }
func (b Batch) firstTimestamp() int64  { return b.int64At(27) }

// Offset returns the base offset, which is the offset of the first record.
func (b Batch) Offset() int64 { return b.int64At(0) }

// Count is the number of records.
func (b Batch) Count() int64 { return int64(b.int32At(57)) }

// Size is the length of the whole batch, as its header gives it.
func (b Batch) Size() int { return lengthEnd + int(b.int32At(8)) }

// MaxTimestamp returns the latest timestamp of the records, as the header gives it. Some clients leave it at
// -1.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// Checksum returns the header's CRC-32C, which covers the bytes that follow it.
func (b Batch) Checksum() uint32 { return uint32(b.int32At(checksumAt)) }

// Producer returns the producer's id and epoch, and the sequence number of the first record. The id is
// negative unless the producer is idempotent.
func (b Batch) Producer() (id int64, epoch int16, sequence int32) {
	return b.int64At(43), b.int16At(51), b.int32At(53)
}

// Assign sets the base offset and the leader epoch. The checksum does not cover them, and so stays valid.
func (b Batch) Assign(offset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b, uint64(offset))
	binary.BigEndian.PutUint32(b[lengthEnd:], uint32(leaderEpoch))
}

// Check returns data as a Batch if it is exactly one whole batch, with a valid header and checksum, that is not
// part of a transaction. It does not parse the records; CheckRecords does. Its errors wrap a *kerr.Error.
// A new leader also runs it on stored batches, so it must go on accepting all that it once did.
func Check(data []byte) (Batch, error) {
	b := Batch(data)
	switch {
	case len(b) > magicAt && b[magicAt] != 2:
		return nil, fmt.Errorf("%w: message format %d is not supported; use a client for Kafka 0.11 or later",
			kerr.UnsupportedForMessageFormat, b[magicAt])
	case len(b) < HeaderBytes || b.Size() != len(b):
		return nil, fmt.Errorf("%w: a partition takes exactly one whole batch in each request", kerr.InvalidRecord)
	case crc32.Checksum(b[checkedFrom:], castagnoli) != b.Checksum():
		return nil, fmt.Errorf("%w: the batch does not match its checksum", kerr.CorruptMessage)
	case b.attributes()&transactionFlags != 0:
		return nil, fmt.Errorf("%w: Daybook does not support transactions", kerr.InvalidRecord)
	case b.attributes()&codecMask > zstdCodec:
		return nil, fmt.Errorf("%w: unknown codec %d", kerr.UnsupportedCompressionType, b.attributes()&codecMask)
	case b.Count() < 1 || b.Count() != int64(b.lastOffsetDelta())+1:
		return nil, fmt.Errorf("%w: the batch's count of records does not match its last offset", kerr.InvalidRecord)
	}
	if id, epoch, sequence := b.Producer(); id >= 0 && (epoch < 0 || sequence < 0) {
		return nil, fmt.Errorf("%w: a producer id needs an epoch and a sequence", kerr.InvalidRecord)
	}
	return b, nil
}
