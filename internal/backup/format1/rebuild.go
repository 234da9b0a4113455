package format1

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/backup/bulk"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// Report says what a restore has brought back, and what differs from the backup.
type Report struct {
	// Bookies has the ids of the bookies that were asked.
	Bookies  []string `json:"bookies"`
	Segments int      `json:"segments"`
	Logs     int      `json:"logs"`
	Ledgers  int      `json:"ledgers"`
	// Of the Ledgers, NewLedgers are not in the backup, and MovedLedgers are on other bookies than it names.
	NewLedgers   int       `json:"new_ledgers"`
	MovedLedgers int       `json:"moved_ledgers"`
	Findings     []Finding `json:"findings"`
}

// Finding is one way in which a segment, log or ledger differs, or may differ, from the backup. Mere growth
// is no finding.
type Finding struct {
	Verdict string `json:"verdict"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Detail  string `json:"detail"`
}

// The values of Finding.Verdict, which the report shows to the operator. docs/backup.md explains them.
const (
	verdictFound     = "found"
	verdictTruncated = "truncated"
	verdictDeleted   = "deleted"
	verdictDoubtful  = "doubtful"
	verdictLost      = "lost"
)

// rebuilder writes the records that follow from a backup and an inventory. It passes its errors to out, whose
// final Flush returns the first.
type rebuilder struct {
	*restore
	*inventory
	out    *bulk.Writer
	ids    *cluster.IDs
	chains *chain.Pages
	// left has the ledgers whose records have not been written yet.
	left map[uint64]*foundLedger
	// later has the ledgers made for each object since the backup, by the object's origin.
	later map[uint64][]placedLedger
	// names has the new head id of each object, by kind and then by name.
	names  map[string]map[string]uint64
	report Report
	// now is the time of the restore in Unix milliseconds.
	now int64
}

// linked returns the ids of the ledgers in the backup's chains.
func (s *saved) linked() map[uint64]bool {
	ids := map[uint64]bool{}
	for _, o := range s.objects {
		for _, link := range o.extents {
			ids[link.GetExtent().GetLedgerId()] = true
		}
	}
	return ids
}

// rebuild writes the heads, chains, ledger records, name indexes and settings, and returns the report.
func (r *restore) rebuild(ctx context.Context, out *bulk.Writer, found *inventory, ledgers map[uint64]*foundLedger) (*Report, error) {
	ids := cluster.NewIDs(r.store)
	b := &rebuilder{
		restore: r, inventory: found, out: out, ids: ids, chains: chain.NewPages(r.store, ids), left: ledgers,
		now:    time.Now().UnixMilli(),
		names:  map[string]map[string]uint64{ledgerref.SegmentTag: {}, ledgerref.LogTag: {}},
		report: Report{Findings: []Finding{}},
	}

	added := b.readLabels()
	// The backup's objects come first, so that they keep their names if a newer object has the same name.
	for _, o := range slices.Concat(r.objects, added) {
		b.restoreObject(ctx, o)
	}
	for _, l := range b.left {
		b.restoreUnlinked(ctx, l)
	}
	for _, id := range found.absent {
		b.add(verdictDoubtful, "bookie", id, "it was not asked, or has lost its disk; a newer ledger that only such bookies had leaves no trace")
	}
	for _, path := range r.unreadable {
		b.add(verdictDoubtful, "record", path, "it was unreadable when the backup was taken, so every ledger is kept")
	}

	for kind, root := range map[string]string{ledgerref.SegmentTag: cluster.SegmentNames, ledgerref.LogTag: cluster.LogNames} {
		ops, err := nameindex.Index{IDs: ids, Root: root}.Build(ctx, b.names[kind])
		out.Fail(err)
		out.Add(ctx, ops...)
	}
	for path, data := range r.settings {
		out.Add(ctx, metadata.Create(path, data))
	}
	out.Create(ctx, cluster.EpochFloorPath, &recordsv1.EpochFloor{FormatVersion: cluster.Format1, Epoch: int64(r.era)})

	b.report.Segments = len(b.names[ledgerref.SegmentTag])
	b.report.Logs = len(b.names[ledgerref.LogTag])
	slices.SortStableFunc(b.report.Findings, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Name, y.Name))
	})
	return &b.report, out.Flush(ctx)
}

// readLabels fills b.later from the ledgers' labels, and returns the objects that labels name but the backup
// lacks.
func (b *rebuilder) readLabels() (added []*object) {
	known := map[uint64]*object{}
	inBackup := b.linked()
	for _, o := range b.objects {
		known[o.origin] = o
		inBackup[o.tail.GetLedgerId()] = true
	}
	b.later = map[uint64][]placedLedger{}
	for id, l := range b.left {
		if l.label == nil || inBackup[id] || b.toDelete[id] {
			continue
		}
		o := known[l.label.Owner]
		switch {
		case o != nil && l.label.Restoration.GetEra() < o.era():
			// The ledger predates an earlier restore that left it out of the chain, as when its bookies were
			// not asked. Other ledgers may have its offsets by now.
			l.unplaceable = l.record == nil
		case o == nil || l.label.TailNumber == 0 || l.label.TailNumber > o.tails:
			b.later[l.label.Owner] = append(b.later[l.label.Owner], placedLedger{l, l.label.Offset, l.label.TailNumber})
		}
	}

	for _, origin := range slices.Sorted(maps.Keys(b.later)) {
		if known[origin] == nil {
			added = append(added, objectFromLabels(b.later[origin], b.now))
		}
	}
	return added
}

// note adds a finding about an object to the report.
func (b *rebuilder) note(o *object, verdict, format string, args ...any) {
	b.add(verdict, o.kind(), o.name, fmt.Sprintf(format, args...))
}

func (b *rebuilder) add(verdict, kind, name, detail string) {
	b.report.Findings = append(b.report.Findings, Finding{verdict, kind, name, detail})
}

// restoreObject writes an object's head, chain and ledger records, unless all its ledgers have been deleted.
func (b *rebuilder) restoreObject(ctx context.Context, o *object) {
	known := o.layOut(b.inventory, b.left, b.later[o.origin])
	tail := o.tail.GetLedgerId()
	if known.kept == noOffset && len(b.later[o.origin]) == 0 && (b.deleted[tail] || tail == 0 && len(o.extents) > 0) {
		b.note(o, verdictDeleted, "left out, as all its ledgers are deleted: it was removed, wholly truncated, or joined to another")
		return
	}

	b.nameIfNew(o)
	now := b.writeChain(ctx, o, known)
	id, err := b.ids.Next(ctx)
	b.out.Fail(err)
	tree := cluster.Segments
	if o.log != nil {
		tree = cluster.Logs
	}
	b.names[o.kind()][o.name] = id
	b.out.Create(ctx, tree.Path(id), o.head(now, b.later[o.origin], int64(b.era)))
	if policy := o.segment.GetPolicy(); policy.GetRetentionBytes() > 0 || policy.GetRetentionAgeMs() > 0 {
		b.out.Add(ctx, metadata.Create(cluster.Retained.Path(id), nil))
	}
}

// nameIfNew adds a "found" finding for an object that the backup lacks. If the object's own name is taken or
// unknown, it gets a name under lost+found/.
func (b *rebuilder) nameIfNew(o *object) {
	if !o.isNew {
		return
	}
	detail := "it was made after the backup, and is as its ledgers have it"
	if own := o.name; b.names[o.kind()][own] != 0 || failure.Segment(own).ValidateName() != nil {
		// The old name is cut so that the new one stays within failure.MaxNameBytes.
		o.name = fmt.Sprintf("lost+found/%d/%s", o.origin, strings.ToValidUTF8(own[:min(len(own), 900)], ""))
		detail += "; its own name is taken or unknown"
	}
	b.note(o, verdictFound, "%s", detail)
}

// writeChain writes an object's chain pages and ledger records, reports the ranges that are truncated or
// lost, and returns what the head needs.
func (b *rebuilder) writeChain(ctx context.Context, o *object, known layout) restoredChain {
	var now restoredChain
	if known.tailStaysOpen {
		l := b.left[o.tail.GetLedgerId()]
		l.ends = nil // This keeps its record open.
		now.tail = &recordsv1.Tail{LedgerId: l.id, Epoch: o.tail.Epoch}
		known.start = min(known.start, known.end)
		b.writeLedger(ctx, l, o)
	}

	chainStart, pieces := known.cover()
	now.chainStart = chainStart
	now.start = max(o.start, chainStart)
	now.end = max(known.end, chainStart)
	if now.start > o.start {
		b.note(o, verdictTruncated, "%s are deleted, so it starts after them", o.describeRange(o.start, now.start))
	}

	edit := b.chains.Edit(ctx, nil)
	for _, p := range pieces {
		var holeID uint64
		if p.ledger == 0 {
			var err error
			holeID, err = b.ids.Next(ctx)
			b.out.Fail(err)
			b.note(o, verdictLost, "%s are in no ledger that names it, and reading them fails; if a concat brought them, they are in its source",
				o.describeRange(p.from, p.to))
		} else {
			b.writeLedger(ctx, b.left[p.ledger], o)
			if p.damaged {
				b.note(o, verdictLost, "%s are in ledger %d, of which the bookies that were asked lack entries",
					o.describeRange(p.from, p.to), p.ledger)
			}
		}
		now.hasHoles = now.hasHoles || p.damaged
		edit.Append(p.link(holeID, b.now))
	}
	for _, p := range known.superseded {
		b.note(o, verdictLost, "an earlier restore ended it before %s in ledger %d, which are no part of it now",
			o.describeRange(p.from, p.to), p.ledger)
	}
	if known.mayBeLonger {
		b.note(o, verdictDoubtful, "it may go on past %d: its last ledger is deleted, damaged, or on bookies that are absent", now.end)
	}

	links, ops, err := edit.Finish()
	b.out.Fail(err)
	b.out.Add(ctx, ops...)
	now.chain = links
	return now
}

// writeLedger writes the record of a ledger of o, and removes the ledger from b.left. o is empty for a ledger
// in no chain.
func (b *rebuilder) writeLedger(ctx context.Context, l *foundLedger, o *object) {
	var custom map[string][]byte
	if o.name != "" {
		custom = map[string][]byte{o.kind(): []byte(o.name)}
	}
	record, moved := b.recordOf(l, o.quorum(), o.pool(), custom)
	b.out.Create(ctx, cluster.Ledgers.Path(l.id), record)
	delete(b.left, l.id)

	b.report.Ledgers++
	if moved {
		b.report.MovedLedgers++
	} else if l.record == nil {
		b.report.NewLedgers++
	}
}

// restoreUnlinked deals with a ledger that is in no restored chain. It keeps the ledger if a program created it
// with the ledger API, if its data could not be placed, or if the backup has unreadable records that may link
// it. Any other ledger's data is no longer needed, or is also in a ledger of the chain. Such a ledger gets no
// record, so its bookies free it once the restore is confirmed.
func (b *rebuilder) restoreUnlinked(ctx context.Context, l *foundLedger) {
	name := fmt.Sprint(l.id)
	switch {
	case (l.label != nil || l.isTagged()) && !l.unplaceable && len(b.unreadable) == 0:
		return
	case l.record == nil && len(l.ends) == 0:
		b.add(verdictLost, "ledger", name, "it was made after the backup, and its copies are damaged")
		return
	case l.label != nil:
		b.add(verdictFound, "ledger", name,
			fmt.Sprintf("it had a part of %q from %d on, and cannot be joined to it; `ledgerctl ledger read` shows it", l.label.Name, l.label.Offset))
	case l.record == nil:
		b.add(verdictFound, "ledger", name, "it was made after the backup, and names no segment or log; it is closed, without custom metadata")
	case l.incomplete || l.endsEarly:
		b.add(verdictLost, "ledger", name, "the bookies that were asked lack entries of it")
	}
	if l.record != nil && !l.isClosed() && !l.hasMoved() && !b.covers(l.record) {
		l.ends = nil // The ledger stays open, and is recovered as usual once its bookies are back.
	}
	b.writeLedger(ctx, l, &object{})
}
