package backup

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/intents"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// labelDistance is above the longest batch of a log, whose last record has a label.
	labelDistance = 8192
	// confirmed stands for the copies of an entry that is known to be part of its ledger.
	confirmed = math.MaxInt
)

// mark is a place between two entries of a ledger.
type mark struct {
	entries, bytes int64
	// complete is where the last whole write of a segment ends.
	complete int64
	// copies is how many bookies have the entry before it.
	copies int
}

// remains is what is left of a ledger that was not deleted.
type remains struct {
	id uint64
	// record is the backup's, or nil.
	record  *recordsv1.Ledger
	holders []holding
	label   *recordsv1.Label
	// from is the first place that is held. It is due to a trim if the members who would know are present.
	from    mark
	trimmed bool
	// ends are the places at which it may have been closed, ascending. There are none if no bookie can tell,
	// or if the record has the end and no one needs more.
	ends []mark
	// short is set if entries past those are known to have been confirmed, or are damaged.
	short, metDamage bool
	// incomplete is set if no bookie has some part of it.
	incomplete bool
	// aside is set if it has data that no chain can take.
	aside bool
}

func (l *remains) isClosed() bool { return l.record.GetState() == protocol.Closed }

// isTagged reports whether the backup knows it as a segment's or a log's.
func (l *remains) isTagged() bool {
	return l.record.GetCustom()[intents.SegmentTag] != nil || l.record.GetCustom()[intents.LogTag] != nil
}

// examineAll reads entries only of ledgers that have changed since the backup, or that are tails in it.
func (c *census) examineAll(ctx context.Context, records map[uint64]*recordsv1.Ledger, linked map[uint64]bool) (map[uint64]*remains, error) {
	ledgers := map[uint64]*remains{}
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(records)), maps.Keys(c.held)) {
		if !c.deleted[id] {
			ledgers[id] = &remains{id: id, record: records[id], holders: c.held[id]}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for id, l := range ledgers {
		group.Go(func() error { return c.examine(ctx, l, l.isClosed() && (linked[id] || !l.isTagged())) })
	}
	return ledgers, group.Wait()
}

// examine takes a ledger as settled if the backup has its place and its end.
func (c *census) examine(ctx context.Context, l *remains, settled bool) error {
	if l.isClosed() && l.record.LastEntry < 0 || !l.isClosed() && len(l.holders) == 0 && len(l.record.Fragments) == 1 && c.canVouch(l.record) {
		l.ends = []mark{{copies: confirmed}}
		return nil
	}
	if l.incomplete = l.lacksAWriteSet(); len(l.holders) == 0 {
		return nil
	}
	first := slices.MinFunc(l.holders, func(a, b holding) int { return cmp.Compare(a.firstEntry, b.firstEntry) }).firstEntry
	l.from, l.trimmed = mark{entries: l.record.GetFirstEntry(), bytes: l.record.GetFirstOffset()}, l.record == nil || c.canVouch(l.record)
	if settled && first <= l.from.entries {
		return nil
	}
	if err := l.readStart(ctx, max(first, l.from.entries)); err != nil || settled {
		return err
	}
	return l.findEnds(ctx)
}

func (l *remains) isHeldBy(member protocol.Member) bool {
	return slices.ContainsFunc(l.holders, func(h holding) bool { return h.Member == member })
}

// hasMoved reports whether a bookie that the backup does not name for it has a part of it.
func (l *remains) hasMoved() bool {
	shares := protocol.Shares(cmp.Or(l.record, &recordsv1.Ledger{}))
	return slices.ContainsFunc(l.holders, func(h holding) bool {
		return !slices.ContainsFunc(shares, func(s protocol.Share) bool { return s.Member == h.Member })
	})
}

// lacksAWriteSet goes by the backup's record, so it knows nothing of a ledger that has moved.
func (l *remains) lacksAWriteSet() bool {
	if !l.isClosed() || l.hasMoved() {
		return len(l.holders) == 0
	}
	quorum := cluster.QuorumOf(l.record.Quorum)
	for fragment := range slices.Chunk(protocol.Shares(l.record), quorum.Ensemble) {
		var held fencing.Slots
		for _, share := range fragment {
			if l.isHeldBy(share.Member) {
				held |= fencing.Slot(share.Slot)
			}
		}
		for e := fragment[0].First; e <= min(fragment[0].Last, fragment[0].First+int64(quorum.Ensemble)); e++ {
			if quorum.WriteSet(e)&held == 0 {
				return true
			}
		}
	}
	return false
}

// canVouch reports whether every acknowledged entry of a ledger would be on one of its members who are present.
func (c *census) canVouch(record *recordsv1.Ledger) bool {
	return !slices.ContainsFunc(record.Fragments, func(fragment *recordsv1.Fragment) bool {
		var present fencing.Slots
		for slot, member := range protocol.Ensemble(fragment) {
			if c.isPresent(member) {
				present |= fencing.Slot(slot)
			}
		}
		return !cluster.QuorumOf(record.Quorum).Covered(present)
	})
}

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

// readStart finds the first entry that can be read, from one on, and the label.
func (l *remains) readStart(ctx context.Context, first int64) error {
	l.from.entries = math.MaxInt64
	for _, h := range l.holders {
		err := l.scan(ctx, h, first, max(first, h.firstEntry)+labelDistance, func(e *entry.Entry) bool {
			if e.ID < l.from.entries {
				l.from = mark{entries: e.ID, bytes: e.Start()}
			}
			label := headerOf(e).Label
			if label.GetOwner() != 0 && l.label.GetName() == "" {
				l.label = label
			}
			return label == nil
		})
		if err != nil {
			return err
		}
	}
	if l.from.entries == math.MaxInt64 {
		l.from, l.holders, l.incomplete = mark{}, nil, true
	}
	// What a bookie lists and cannot read was not trimmed.
	l.trimmed = l.trimmed && l.from.entries == first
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
