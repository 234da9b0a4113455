package storageledger

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// Every entry of a segment's ledger has a header, which tail.go writes and this file reads back.
// The headers let any gateway take over a tail without help from its holder:
//
//   - CompleteLength is where the last complete write ended. A write that a crash cut short lies past it.
//   - The last entry of a write has the write's receipt, by which a second copy of the write is recognised.
//   - Now and then an entry has the whole table of receipts. ReplayFrom names the latest such entry.

// ending is what a closed tail adds to its segment.
type ending = lifecycle.Ending[*recordsv1.SegmentHead]

// newEnding returns the ending of a tail whose complete writes end at state. table has the segment's receipts, with
// those of this tail.
func newEnding(state tails.State, table *receipts.Table) ending {
	return ending{State: state, Apply: func(r *recordsv1.SegmentHead) {
		r.Writers = table.Record()
		if state.Length > 0 {
			r.ExtentsAdded++
		}
	}}
}

// readEnding rebuilds the length and the receipts of a recovered tail from its headers.
func readEnding(ctx context.Context, record *recordsv1.SegmentHead, reader ledgerapi.Reader) (ending, error) {
	table := receipts.NewTable(record.Writers)
	state := tails.State{LastEntry: reader.LastConfirmed()}
	if state.LastEntry < 0 {
		return newEnding(tails.Empty, table), nil
	}

	var replayFrom int64
	err := readHeaders(ctx, reader, state.LastEntry, func(last *recordsv1.SegmentEntryHeader) {
		state.Length = last.CompleteLength
		replayFrom = last.ReplayFrom
	})
	if err != nil {
		return ending{}, err
	}

	err = readHeaders(ctx, reader, replayFrom, func(header *recordsv1.SegmentEntryHeader) {
		if header.Writers != nil {
			table = receipts.NewTable(header.Writers)
		} else if header.Receipt != nil {
			table.Add(header.WriterId, header.Receipt)
		}
	})
	return newEnding(state, table), err
}

// readHeaders visits the headers of the entries from first to the ledger's end.
func readHeaders(ctx context.Context, reader ledgerapi.Reader, first int64, visit func(*recordsv1.SegmentEntryHeader)) error {
	last := reader.LastConfirmed()
	for first <= last {
		entries, err := reader.Read(ctx, first, last)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			header := &recordsv1.SegmentEntryHeader{}
			if err := cluster.Decode(entry.Header, header); err != nil {
				return err
			}
			visit(header)
		}
		first += int64(len(entries))
	}
	return nil
}

// labels say, in the headers, which segment a ledger belongs to and where. Only a cluster at format 1 needs
// them: it has no journal, so a restore has nothing else to go by. At format 2 both are nil.
type labels struct {
	// first is for the ledger's first entry. It also has the segment's name and policy.
	first, later *recordsv1.Label
}

// newLabels returns the labels of a ledger that starts at offset. tailNumber is 0 for a merged ledger.
func newLabels(h head, ledger ledgerref.Ref, offset, tailNumber int64) labels {
	if ledger.Identity != 0 {
		return labels{}
	}
	r := h.Record
	later := &recordsv1.Label{Owner: cmp.Or(r.Origin, h.ID), Offset: offset, TailNumber: tailNumber, Epoch: r.Epoch, Restoration: r.Restoration}
	first := proto.CloneOf(later)
	first.Name = r.Name
	first.Policy = r.Policy
	return labels{first: first, later: later}
}
