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

// labelDistance is above the longest batch of a log, whose last record has a label.
const labelDistance = 8192

// scan visits a bookie's entries from first to last, until visit returns false. It takes damage for their end.
func (l *remains) scan(ctx context.Context, h holding, first, last int64, visit func(*entry.Entry) bool) error {
	for maxBytes := uint32(4 << 10); first <= last; maxBytes = rpc.FrameBytes {
		response, err := ask(ctx, h.witness, bookiev1.BookieServiceClient.Read, &bookiev1.ReadRequest{
			LedgerId: l.id, Incarnation: h.Incarnation, FirstEntry: first, LastEntry: last, MaxBytes: maxBytes,
		})
		if err != nil && status.Code(err) != codes.DataLoss {
			return err
		}
		entries, damage := entry.DecodeAll(nil, response.GetEntries(), l.id)
		if l.metDamage = l.metDamage || err != nil || damage != nil; len(entries) == 0 || entries[0].ID < first {
			return nil
		}
		for i := range entries {
			if first = entries[i].ID + 1; !visit(&entries[i]) {
				return nil
			}
		}
	}
	return nil
}

// headerOf also reads a log's, which has the same label, and is empty for any other.
func headerOf(e *entry.Entry) *recordsv1.SegmentEntryHeader {
	header := &recordsv1.SegmentEntryHeader{}
	if cluster.Decode(e.Header, header) != nil {
		return &recordsv1.SegmentEntryHeader{}
	}
	return header
}

// noteLabel reports whether the entry has none.
func (l *remains) noteLabel(e *entry.Entry) bool {
	label := headerOf(e).Label
	if label.GetOwner() != 0 && l.label.GetName() == "" {
		l.label = label
	}
	return label == nil
}

// readStart finds the first entry that can be read, from one on, and the label.
func (l *remains) readStart(ctx context.Context, first int64) error {
	l.from.entries = math.MaxInt64
	for _, h := range l.holders {
		err := l.scan(ctx, h, first, max(first, h.firstEntry)+labelDistance, func(e *entry.Entry) bool {
			if e.ID < l.from.entries {
				l.from = mark{entries: e.ID, bytes: e.Start()}
			}
			return l.noteLabel(e)
		})
		// A trim leaves some entries, of which the very first has the owner's name.
		if err == nil && first > 0 && h.firstEntry == 0 {
			err = l.scan(ctx, h, 0, 0, l.noteLabel)
		}
		if err != nil {
			return err
		}
	}
	if l.from.entries == math.MaxInt64 {
		l.from, l.holders, l.incomplete = mark{}, nil, true
	}
	l.trimmed = l.from.entries == first
	return nil
}

// findEnds fences a ledger that may be open, and goes on from its last confirmed entry while anyone has the next.
func (l *remains) findEnds(ctx context.Context) error {
	lac, last := int64(-1), int64(-1)
	for _, h := range l.holders {
		switch fenced, err := h.fence(ctx, l.id); {
		case status.Code(err) == codes.DataLoss:
			l.metDamage, last = true, math.MaxInt64-1
		case err != nil:
			return err
		default:
			lac, last = max(lac, fenced.Lac), max(last, fenced.LastEntry)
		}
	}
	if l.isClosed() {
		lac, last = l.record.LastEntry, min(last, l.record.LastEntry)
	} else if l.record != nil {
		lac = max(lac, protocol.LastFragment(l.record).FirstEntry-1)
	}
	next := max(l.from.entries, min(lac, last))
	marks, err := l.marksOf(ctx, next, last)
	// Without that entry, the ledger is taken as far as it can be read from its start.
	if err == nil && marks[next].copies == 0 {
		next = l.from.entries
		marks, err = l.marksOf(ctx, next, last)
	}
	if lac < 0 && next == 0 && len(marks) > 0 {
		l.ends = []mark{{copies: confirmed}}
	}
	for ; marks[next].copies > 0; next++ {
		end := marks[next]
		if len(l.ends) == 0 || next <= lac {
			end.copies, l.ends = confirmed, nil
		}
		l.ends = append(l.ends, end)
	}
	l.short = next <= lac || l.metDamage && next <= last
	return err
}

// marksOf has the place after each entry that anyone has.
func (l *remains) marksOf(ctx context.Context, first, last int64) (map[int64]mark, error) {
	marks := map[int64]mark{}
	for _, h := range l.holders {
		err := l.scan(ctx, h, first, last, func(e *entry.Entry) bool {
			marks[e.ID] = mark{entries: e.ID + 1, bytes: e.End, complete: headerOf(e).CompleteLength, copies: marks[e.ID].copies + 1}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return marks, nil
}
