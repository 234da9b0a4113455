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

// Report is what a restore has found.
type Report struct {
	// Bookies are those that were asked.
	Bookies  []string `json:"bookies"`
	Segments int      `json:"segments"`
	Logs     int      `json:"logs"`
	Ledgers  int      `json:"ledgers"`
	// Of the ledgers, these are not in the backup, or are on other bookies than it says.
	NewLedgers   int       `json:"new_ledgers"`
	MovedLedgers int       `json:"moved_ledgers"`
	Findings     []Finding `json:"findings"`
}

// Finding is a way in which a segment, log or ledger differs from the backup, besides having grown.
type Finding struct {
	Verdict string `json:"verdict"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Detail  string `json:"detail"`
}

// The verdicts.
const (
	Found     = "found"
	Truncated = "truncated"
	Deleted   = "deleted"
	Doubtful  = "doubtful"
	Lost      = "lost"
)

// rebuilder writes all that follows from a backup and a census.
type rebuilder struct {
	*restore
	*census
	out    *bulk.Writer
	ids    *cluster.IDs
	chains *chain.Pages
	// left has the ledgers without a record so far.
	left   map[uint64]*remains
	later  map[uint64][]placed
	names  map[string]map[string]uint64
	report Report
	now    int64
}

// linked is the ledgers in the backup's chains.
func (s *saved) linked() map[uint64]bool {
	ids := map[uint64]bool{}
	for _, o := range s.owners {
		for _, link := range o.extents {
			ids[link.GetExtent().GetLedgerId()] = true
		}
	}
	return ids
}

func (r *restore) rebuild(ctx context.Context, out *bulk.Writer, found *census, ledgers map[uint64]*remains) (*Report, error) {
	ids := cluster.NewIDs(r.store)
	b := &rebuilder{
		restore: r, census: found, out: out, ids: ids, chains: chain.NewPages(r.store, ids), left: ledgers, now: time.Now().UnixMilli(),
		names: map[string]map[string]uint64{ledgerref.SegmentTag: {}, ledgerref.LogTag: {}}, report: Report{Findings: []Finding{}},
	}
	// The backup's come first, and keep their names.
	for _, o := range slices.Concat(r.owners, b.readLabels()) {
		b.restoreOwner(ctx, o)
	}
	for _, l := range b.left {
		b.restoreLoose(ctx, l)
	}
	for _, id := range found.absent {
		b.add(Doubtful, "bookie", id, "it was not asked, or has lost its disk; a newer ledger that only such bookies had leaves no trace")
	}
	for _, path := range r.unreadable {
		b.add(Doubtful, "record", path, "it was unreadable when the backup was taken, so every ledger is kept")
	}
	for kind, root := range map[string]string{ledgerref.SegmentTag: cluster.SegmentNames, ledgerref.LogTag: cluster.LogNames} {
		ops, err := nameindex.Index{IDs: ids, Root: root}.Build(ctx, b.names[kind])
		out.Fail(err)
		out.Add(ctx, ops...)
	}
	for path, data := range r.settings {
		out.Add(ctx, metadata.Create(path, data))
	}
	out.Create(ctx, cluster.EpochFloorPath, &recordsv1.EpochFloor{FormatVersion: cluster.FormatVersion, Epoch: int64(r.era)})
	b.report.Segments, b.report.Logs = len(b.names[ledgerref.SegmentTag]), len(b.names[ledgerref.LogTag])
	slices.SortStableFunc(b.report.Findings, func(x, y Finding) int { return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Name, y.Name)) })
	return &b.report, out.Flush(ctx)
}

// readLabels gives each owner the ledgers made for it since the backup, and returns the owners that the backup lacks.
func (b *rebuilder) readLabels() (added []*owner) {
	known, taken := map[uint64]*owner{}, b.linked()
	for _, o := range b.owners {
		known[o.origin], taken[o.tail.GetLedgerId()] = o, true
	}
	b.later = map[uint64][]placed{}
	for id, l := range b.left {
		if l.label == nil || taken[id] || b.condemned[id] {
			continue
		}
		switch o := known[l.label.Owner]; {
		case o != nil && l.label.Restoration.GetEra() < o.era():
			// An earlier restore did not ask its bookies, and others may have its offsets by now.
			l.aside = l.record == nil
		case o == nil || l.label.TailNumber == 0 || l.label.TailNumber > o.tails:
			b.later[l.label.Owner] = append(b.later[l.label.Owner], placed{l, l.label.Offset, l.label.TailNumber})
		}
	}
	for _, origin := range slices.Sorted(maps.Keys(b.later)) {
		if known[origin] == nil {
			added = append(added, newOwner(b.later[origin], b.now))
		}
	}
	return added
}

func (b *rebuilder) note(o *owner, verdict, format string, args ...any) {
	b.add(verdict, o.kind(), o.name, fmt.Sprintf(format, args...))
}

func (b *rebuilder) add(verdict, kind, name, detail string) {
	b.report.Findings = append(b.report.Findings, Finding{verdict, kind, name, detail})
}

func (b *rebuilder) restoreOwner(ctx context.Context, o *owner) {
	known := o.survey(b.census, b.left, b.later[o.origin])
	tail := o.tail.GetLedgerId()
	if known.kept == noOffset && len(b.later[o.origin]) == 0 && (b.deleted[tail] || tail == 0 && len(o.extents) > 0) {
		b.note(o, Deleted, "left out, as all its ledgers are deleted: it was removed, wholly truncated, or joined to another")
		return
	}
	b.name(o)
	now := b.lay(ctx, o, known)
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

// name finds one for an owner that is new.
func (b *rebuilder) name(o *owner) {
	if !o.isNew {
		return
	}
	detail := "it was made after the backup, and is as its ledgers have it"
	if own := o.name; b.names[o.kind()][own] != 0 || failure.Segment(own).ValidateName() != nil {
		o.name = fmt.Sprintf("lost+found/%d/%s", o.origin, strings.ToValidUTF8(own[:min(len(own), 900)], ""))
		detail += "; its own name is taken or unknown"
	}
	b.note(o, Found, "%s", detail)
}

// lay writes an owner's chain and its ledgers.
func (b *rebuilder) lay(ctx context.Context, o *owner, known layout) (now restored) {
	if l := b.left[o.tail.GetLedgerId()]; known.stranded {
		l.ends = nil
		now.tail, known.start = &recordsv1.Tail{LedgerId: l.id, Epoch: o.tail.Epoch}, min(known.start, known.end)
		b.writeLedger(ctx, l, o)
	}
	var stretches []piece
	now.chainStart, stretches = known.cover()
	now.start, now.end = max(o.start, now.chainStart), max(known.end, now.chainStart)
	if now.start > o.start {
		b.note(o, Truncated, "%s are deleted, so it starts after them", o.span(o.start, now.start))
	}
	edit := b.chains.Edit(ctx, nil)
	for _, p := range stretches {
		var holeID uint64
		if p.ledger == 0 {
			var err error
			holeID, err = b.ids.Next(ctx)
			b.out.Fail(err)
			b.note(o, Lost, "%s are in no ledger that names it, and reading them fails; if a concat brought them, they are in its source", o.span(p.from, p.to))
		} else if b.writeLedger(ctx, b.left[p.ledger], o); p.damaged {
			b.note(o, Lost, "%s are in ledger %d, of which the bookies that were asked lack entries", o.span(p.from, p.to), p.ledger)
		}
		now.hasHoles = now.hasHoles || p.damaged
		edit.Append(p.link(holeID, b.now))
	}
	for _, p := range known.superseded {
		b.note(o, Lost, "an earlier restore ended it before %s in ledger %d, which are no part of it now", o.span(p.from, p.to), p.ledger)
	}
	if known.doubtful {
		b.note(o, Doubtful, "it may go on past %d: its last ledger is deleted, damaged, or on bookies that are absent", now.end)
	}
	links, ops, err := edit.Finish()
	b.out.Fail(err)
	b.out.Add(ctx, ops...)
	now.chain = links
	return now
}

func (b *rebuilder) writeLedger(ctx context.Context, l *remains, o *owner) {
	var custom map[string][]byte
	if o.name != "" {
		custom = map[string][]byte{o.kind(): []byte(o.name)}
	}
	record, moved := b.recordOf(l, o.quorum(), o.pool(), custom)
	b.out.Create(ctx, cluster.Ledgers.Path(l.id), record)
	delete(b.left, l.id)
	if b.report.Ledgers++; moved {
		b.report.MovedLedgers++
	} else if l.record == nil {
		b.report.NewLedgers++
	}
}

// restoreLoose keeps a ledger that a program made for itself. One whose data a chain has no need of, or
// has from another, gets no record, so its bookies free it once the restore is confirmed.
func (b *rebuilder) restoreLoose(ctx context.Context, l *remains) {
	name := fmt.Sprint(l.id)
	switch {
	case (l.label != nil || l.isTagged()) && !l.aside && len(b.unreadable) == 0:
		return
	case l.record == nil && len(l.ends) == 0:
		b.add(Lost, "ledger", name, "it was made after the backup, and its copies are damaged")
		return
	case l.label != nil:
		b.add(Found, "ledger", name, fmt.Sprintf("it had a part of %q from %d on, and cannot be joined to it; `ledgerctl ledger read` shows it", l.label.Name, l.label.Offset))
	case l.record == nil:
		b.add(Found, "ledger", name, "it was made after the backup, and names no segment or log; it is closed, without custom metadata")
	case l.incomplete || l.short:
		b.add(Lost, "ledger", name, "the bookies that were asked lack entries of it")
	}
	if l.record != nil && !l.isClosed() && !l.hasMoved() && !b.canVouch(l.record) {
		l.ends = nil // it is recovered as usual once its bookies are back
	}
	b.writeLedger(ctx, l, &owner{})
}
