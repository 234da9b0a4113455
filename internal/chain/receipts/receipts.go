// Package receipts remembers recent writes by writer id and sequence, in bounded
// space, so that a write that is sent again is stored once.
package receipts

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// maxReceipts keeps a table small enough for an entry's header.
const maxReceipts = 1280

// Match is what a table knows of a write.
type Match int

// The verdicts.
const (
	New Match = iota
	Duplicate
	// Forgotten writes may or may not be stored.
	Forgotten
	// Reused means that something else was stored under the same writer id and sequence, or token.
	Reused
)

// Digest tells the bytes of one write from another's.
func Digest(data [][]byte) uint64 {
	digest := xxhash.New()
	for _, piece := range data {
		_, _ = digest.Write(piece) // it cannot fail
	}
	return digest.Sum64()
}

// Table is not safe for concurrent use.
type Table struct {
	record   *recordsv1.WriterTable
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

// find searches from the most recent writer.
func (t *Table) find(writer []byte) int {
	for i, history := range slices.Backward(t.record.Writers) {
		if bytes.Equal(history.WriterId, writer) {
			return i
		}
	}
	return -1
}

// Check judges a write that cannot have been stored before offset notBefore.
func (t *Table) Check(writer []byte, sequence uint64, notBefore int64) (Match, *recordsv1.Receipt) {
	i := t.find(writer)
	if i < 0 {
		if notBefore < t.record.ForgottenBefore {
			return Forgotten, nil
		}
		return New, nil
	}
	for age, receipt := range slices.Backward(t.record.Writers[i].Receipts) {
		switch {
		case receipt.Sequence == sequence:
			return Duplicate, receipt
		case receipt.Sequence < sequence && age == len(t.record.Writers[i].Receipts)-1:
			return New, nil
		}
	}
	return Forgotten, nil
}

// Add remembers a write that Check found New.
func (t *Table) Add(writer []byte, receipt *recordsv1.Receipt) {
	writers, history := t.record.Writers, &recordsv1.WriterHistory{}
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
		writers[i].Receipts, t.receipts = writers[i].Receipts[excess:], t.receipts-excess
	}
	t.record.Writers = writers
}
