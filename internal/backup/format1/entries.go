package format1

import (
	"context"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// labelDistance is how many entries to search for a label. In a log only the last record of each batch is
// sure to have one, so this exceeds the longest batch.
const labelDistance = 8192

// scan visits one replica's entries from first to last, until visit returns false. At damage it sets
// l.metDamage, and stops without an error.
func (l *foundLedger) scan(ctx context.Context, r replica, first, last int64, visit func(*entry.Entry) bool) error {
	maxBytes := uint32(4 << 10) // The first read is small, since most scans need only one entry.
	for first <= last {
		response, err := ask(ctx, r.participant, bookiev1.BookieServiceClient.Read, &bookiev1.ReadRequest{
			LedgerId: l.id, Incarnation: r.Incarnation, FirstEntry: first, LastEntry: last, MaxBytes: maxBytes,
		})
		if err != nil && status.Code(err) != codes.DataLoss {
			return err
		}
		entries, damage := entry.DecodeAll(nil, response.GetEntries(), l.id)
		if err != nil || damage != nil {
			l.metDamage = true
		}
		if len(entries) == 0 || entries[0].ID < first {
			return nil
		}
		for i := range entries {
			first = entries[i].ID + 1
			if !visit(&entries[i]) {
				return nil
			}
		}
		maxBytes = rpc.FrameBytes
	}
	return nil
}

// headerOf decodes an entry's header as a segment's. That works for a log's entry too, whose header has its
// label in the same field. For any other entry the result is empty.
func headerOf(e *entry.Entry) *recordsv1.SegmentEntryHeader {
	header := &recordsv1.SegmentEntryHeader{}
	if cluster.Decode(e.Header, header) != nil {
		return &recordsv1.SegmentEntryHeader{}
	}
	return header
}

// noteLabel keeps the entry's label, unless l already has a label with a name. As a visitor for scan, it
// returns true, to go on, if the entry has no label.
func (l *foundLedger) noteLabel(e *entry.Entry) bool {
	label := headerOf(e).Label
	if label.GetOwner() != 0 && l.label.GetName() == "" {
		l.label = label
	}
	return label == nil
}

// readStart sets l.from to the first readable entry at or after first, and finds the ledger's label. If no
// replica has such an entry, the ledger counts as having no replicas.
func (l *foundLedger) readStart(ctx context.Context, first int64) error {
	l.from.entries = math.MaxInt64
	for _, r := range l.replicas {
		err := l.scan(ctx, r, first, max(first, r.firstEntry)+labelDistance, func(e *entry.Entry) bool {
			if e.ID < l.from.entries {
				l.from = boundary{entries: e.ID, bytes: e.Start()}
			}
			return l.noteLabel(e)
		})
		// A trim may leave entry 0 behind, and only that entry's label has the object's name.
		if err == nil && first > 0 && r.firstEntry == 0 {
			err = l.scan(ctx, r, 0, 0, l.noteLabel)
		}
		if err != nil {
			return err
		}
	}

	if l.from.entries == math.MaxInt64 {
		l.from = boundary{}
		l.replicas = nil
		l.incomplete = true
	}
	l.trimmed = l.from.entries == first
	return nil
}

// findEnds fences the ledger on every replica, and sets l.ends and l.endsEarly. The first possible end is
// after the last confirmed entry. Each consecutive later entry that any bookie has gives one more.
func (l *foundLedger) findEnds(ctx context.Context) error {
	lac := int64(-1)
	last := int64(-1) // No replica has an entry after this one.
	for _, r := range l.replicas {
		fenced, err := r.fence(ctx, l.id)
		switch {
		case status.Code(err) == codes.DataLoss:
			l.metDamage = true
			last = math.MaxInt64 - 1
		case err != nil:
			return err
		default:
			lac = max(lac, fenced.Lac)
			last = max(last, fenced.LastEntry)
		}
	}
	if l.isClosed() {
		lac = l.record.LastEntry
		last = min(last, l.record.LastEntry)
	} else if l.record != nil {
		lac = max(lac, protocol.LastFragment(l.record).FirstEntry-1)
	}

	next := max(l.from.entries, min(lac, last))
	boundaries, err := l.boundariesOf(ctx, next, last)
	// If no bookie has the last confirmed entry, take the ledger from its start for as far as it can be read.
	if err == nil && boundaries[next].copies == 0 {
		next = l.from.entries
		boundaries, err = l.boundariesOf(ctx, next, last)
	}

	// With no entry confirmed, the ledger may also have been closed empty.
	if lac < 0 && next == 0 && len(boundaries) > 0 {
		l.ends = []boundary{{copies: confirmed}}
	}
	for ; boundaries[next].copies > 0; next++ {
		end := boundaries[next]
		// The ledger cannot end before a confirmed entry.
		if len(l.ends) == 0 || next <= lac {
			end.copies = confirmed
			l.ends = nil
		}
		l.ends = append(l.ends, end)
	}
	l.endsEarly = next <= lac || l.metDamage && next <= last
	return err
}

// boundariesOf returns, by entry id, the boundary after each entry from first to last that any replica has.
func (l *foundLedger) boundariesOf(ctx context.Context, first, last int64) (map[int64]boundary, error) {
	boundaries := map[int64]boundary{}
	for _, r := range l.replicas {
		err := l.scan(ctx, r, first, last, func(e *entry.Entry) bool {
			boundaries[e.ID] = boundary{entries: e.ID + 1, bytes: e.End, complete: headerOf(e).CompleteLength, copies: boundaries[e.ID].copies + 1}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return boundaries, nil
}
