package format1

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// confirmed stands for the copies of an entry that is known to be part of its ledger.
const confirmed = math.MaxInt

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
	// from is the first place that is held and wanted. What precedes it was trimmed, or else is lost.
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
	return l.record.GetCustom()[ledgerref.SegmentTag] != nil || l.record.GetCustom()[ledgerref.LogTag] != nil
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
	l.from = mark{entries: l.record.GetFirstEntry(), bytes: l.record.GetFirstOffset()}
	kept, held := l.from.entries, int64(math.MaxInt64)
	for _, h := range l.holders {
		kept, held = max(kept, h.trimmedBefore), min(held, h.firstEntry)
	}
	if l.incomplete = l.lacksAWriteSet(kept); len(l.holders) == 0 || settled && max(kept, held) == l.from.entries {
		return nil
	}
	if err := l.readStart(ctx, kept); err != nil || settled {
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
func (l *remains) lacksAWriteSet(first int64) bool {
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
		span := fragment[0].Within(first, math.MaxInt64)
		for e := span.First; e <= min(span.Last, span.First+int64(quorum.Ensemble)); e++ {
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
