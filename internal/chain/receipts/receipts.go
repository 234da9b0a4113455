// Package receipts lets a segment recognise a write or a change that a client sends again because the
// reply was lost, so that it takes effect once. A receipt says that a writer's write with some sequence
// number is stored at some offset. Only recent ones are kept, because they must fit in the segment's head.
package receipts

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// maxReceipts keeps a table small enough for an entry's header.
const maxReceipts = 1280

// Match is what a segment knows of a write or a change.
type Match int

// The outcomes of a check.
const (
	// New means that a write is certainly not stored yet, or that a change is not among those remembered.
	New Match = iota
	// Duplicate means that it is stored.
	Duplicate
	// Forgotten means that a write may be stored, with a receipt that has been dropped since.
	Forgotten
	// Reused means that something else was stored under the same writer id and sequence, or token.
	Reused
)

// Digest hashes the bytes of a write. It tells a repeated write from another with the same sequence number.
// The zero value is ready for use.
type Digest struct{ hasher xxh3.Hasher }

// Add takes the write's next bytes.
func (d *Digest) Add(data []byte) { _, _ = d.hasher.Write(data) } // it cannot fail

// Sum returns the hash of all that was added.
func (d *Digest) Sum() uint64 { return d.hasher.Sum64() }

// Table is the receipts of one segment. It is not safe for concurrent use.
type Table struct {
	// record has the writers in the order of their last writes, and each writer's receipts oldest first.
	record *recordsv1.WriterTable
	// receipts counts those of all writers.
	receipts int
}

// NewTable starts from a copy of record, which may be nil.
func NewTable(record *recordsv1.WriterTable) *Table {
	t := &Table{record: &recordsv1.WriterTable{}}
	proto.Merge(t.record, record)
	for _, history := range t.record.Writers {
		t.receipts += len(history.Receipts)
	}
	return t
}

// Record is the stored form. It is valid until the next Add.
func (t *Table) Record() *recordsv1.WriterTable { return t.record }

// find returns the index of a writer, or -1. The most recent writer is the likeliest, so it starts there.
func (t *Table) find(writer []byte) int {
	for i, history := range slices.Backward(t.record.Writers) {
		if bytes.Equal(history.WriterId, writer) {
			return i
		}
	}
	return -1
}

// Check says whether a write is New, Forgotten, or a Duplicate, for which it also returns the receipt.
// notBefore is the earliest offset at which the write could have been stored. So the write of an unknown
// writer is still New if all writers that the table has dropped wrote before that offset.
func (t *Table) Check(writer []byte, sequence uint64, notBefore int64) (Match, *recordsv1.Receipt) {
	i := t.find(writer)
	if i < 0 {
		if notBefore < t.record.ForgottenBefore {
			return Forgotten, nil
		}
		return New, nil
	}
	history := t.record.Writers[i].Receipts
	if len(history) > 0 && history[len(history)-1].Sequence < sequence {
		return New, nil
	}
	for _, receipt := range slices.Backward(history) {
		if receipt.Sequence == sequence {
			return Duplicate, receipt
		}
	}
	return Forgotten, nil
}

// Add remembers a write that Check found New. To stay within its bounds, it may drop older receipts or the idlest writer.
func (t *Table) Add(writer []byte, receipt *recordsv1.Receipt) {
	writers := t.record.Writers
	history := &recordsv1.WriterHistory{}
	if i := t.find(writer); i >= 0 {
		history = writers[i]
		writers = slices.Delete(writers, i, i+1)
	} else {
		history.WriterId = bytes.Clone(writer)
	}
	writers = append(writers, history)
	history.Receipts = append(history.Receipts, receipt)
	if len(history.Receipts) > wire.MaxUnanswered {
		history.Receipts = history.Receipts[1:]
	} else {
		t.receipts++
	}

	if len(writers) > wire.MaxWriters {
		dropped := writers[0].Receipts
		last := dropped[len(dropped)-1]
		t.record.ForgottenBefore = max(t.record.ForgottenBefore, last.Offset+last.Length)
		t.receipts -= len(dropped)
		writers = writers[1:]
	}
	// The idlest writers lose their older receipts first, but never their last.
	for i := 0; t.receipts > maxReceipts; i++ {
		excess := min(t.receipts-maxReceipts, len(writers[i].Receipts)-1)
		writers[i].Receipts = writers[i].Receipts[excess:]
		t.receipts -= excess
	}
	t.record.Writers = writers
}
