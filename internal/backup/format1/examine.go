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

// confirmed is the value of boundary.copies for an entry that is known to be part of its ledger, however few
// bookies have it.
const confirmed = math.MaxInt

// boundary is a place between two entries of a ledger.
type boundary struct {
	// entries and bytes count what the ledger has before this place.
	entries, bytes int64
	// complete is the byte offset at which the last complete write before this place ends. Only segments use
	// it.
	complete int64
	// copies is how many bookies have the entry just before this place.
	copies int
}

// foundLedger is what the backup and the bookies show of a ledger that has not been deleted.
type foundLedger struct {
	id uint64
	// record is the ledger's record in the backup, or nil if the backup has none.
	record   *recordsv1.Ledger
	replicas []replica
	// label is nil if no entry that was read has one.
	label *recordsv1.Label
	// from is where the entries begin that are untrimmed and on some bookie.
	from boundary
	// trimmed is set if readStart has found the first untrimmed entry on a bookie, which shows that the entries
	// before it were trimmed and not lost.
	trimmed bool
	// ends are the places at which the ledger may have been closed, in ascending order. It is empty if no
	// bookie can tell, or if the backup has the end and the entries were not examined.
	ends []boundary
	// endsEarly is set if there were entries after the last of ends that are known to have been confirmed, or
	// that are damaged.
	endsEarly bool
	// metDamage is set if a bookie has reported damage in the ledger, or returned a damaged entry.
	metDamage bool
	// incomplete is set if some of the ledger's entries are on none of the bookies that were asked.
	incomplete bool
	// unplaceable is set if the ledger has data that cannot go into any chain. It is then kept as a plain
	// ledger.
	unplaceable bool
}

// isClosed reports whether the ledger was closed at the time of the backup.
func (l *foundLedger) isClosed() bool { return l.record.GetState() == protocol.Closed }

// isTagged reports whether the ledger's record in the backup says that it belongs to a segment or log.
func (l *foundLedger) isTagged() bool {
	return l.record.GetCustom()[ledgerref.SegmentTag] != nil || l.record.GetCustom()[ledgerref.LogTag] != nil
}

// examineAll examines every ledger in the backup or on a bookie, except those that were deleted. records has
// the backup's ledger records. linked has the ids of the ledgers in the backup's chains.
func (inv *inventory) examineAll(ctx context.Context, records map[uint64]*recordsv1.Ledger, linked map[uint64]bool,
) (map[uint64]*foundLedger, error) {
	ledgers := map[uint64]*foundLedger{}
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(records)), maps.Keys(inv.held)) {
		if !inv.deleted[id] {
			ledgers[id] = &foundLedger{id: id, record: records[id], replicas: inv.held[id]}
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for id, l := range ledgers {
		endKnown := l.isClosed() && (linked[id] || !l.isTagged())
		group.Go(func() error { return inv.examine(ctx, l, endKnown) })
	}
	return ledgers, group.Wait()
}

// examine finds a ledger's label, start and possible ends. endKnown is set if the backup has the ledger's end,
// and also its place in a chain if it needs one. Such a ledger's entries are read only if its first entries
// have been trimmed or lost since the backup.
func (inv *inventory) examine(ctx context.Context, l *foundLedger, endKnown bool) error {
	closedEmpty := l.isClosed() && l.record.LastEntry < 0
	neverWritten := !l.isClosed() && len(l.replicas) == 0 && len(l.record.Fragments) == 1 && inv.covers(l.record)
	if closedEmpty || neverWritten {
		l.ends = []boundary{{copies: confirmed}}
		return nil
	}

	l.from = boundary{entries: l.record.GetFirstEntry(), bytes: l.record.GetFirstOffset()}
	firstUntrimmed := l.from.entries
	firstHeld := int64(math.MaxInt64)
	for _, r := range l.replicas {
		firstUntrimmed = max(firstUntrimmed, r.trimmedBefore)
		firstHeld = min(firstHeld, r.firstEntry)
	}
	l.incomplete = l.lacksAWriteSet(firstUntrimmed)
	if len(l.replicas) == 0 || endKnown && max(firstUntrimmed, firstHeld) == l.from.entries {
		return nil
	}

	if err := l.readStart(ctx, firstUntrimmed); err != nil || endKnown {
		return err
	}
	return l.findEnds(ctx)
}

func (l *foundLedger) isHeldBy(member protocol.Member) bool {
	return slices.ContainsFunc(l.replicas, func(r replica) bool { return r.Member == member })
}

// hasMoved reports whether the ledger has a replica on a member that its record in the backup does not name.
func (l *foundLedger) hasMoved() bool {
	shares := protocol.Shares(cmp.Or(l.record, &recordsv1.Ledger{}))
	return slices.ContainsFunc(l.replicas, func(r replica) bool {
		return !slices.ContainsFunc(shares, func(s protocol.Share) bool { return s.Member == r.Member })
	})
}

// lacksAWriteSet reports whether some entry from first on has no replica in its write set. The backup's
// record gives the write sets only for a closed ledger that has not moved. For any other ledger, it reports
// whether there is no replica at all.
func (l *foundLedger) lacksAWriteSet(first int64) bool {
	if !l.isClosed() || l.hasMoved() {
		return len(l.replicas) == 0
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

// covers reports whether so many of each fragment's members are present that every acknowledged entry of the
// ledger must be on one of them.
func (inv *inventory) covers(record *recordsv1.Ledger) bool {
	return !slices.ContainsFunc(record.Fragments, func(fragment *recordsv1.Fragment) bool {
		var present fencing.Slots
		for slot, member := range protocol.Ensemble(fragment) {
			if inv.isPresent(member) {
				present |= fencing.Slot(slot)
			}
		}
		return !cluster.QuorumOf(record.Quorum).Covered(present)
	})
}
