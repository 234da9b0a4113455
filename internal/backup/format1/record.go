package format1

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// recordOf returns the record that a ledger should have now, and whether the ledger has moved to other
// bookies than the backup names. quorum, pool and custom are used only if the backup has no record. Where
// copies may be missing, it sets NeedsInspection, so that repair checks the ledger.
func (inv *inventory) recordOf(l *foundLedger, quorum *recordsv1.Quorum, pool string, custom map[string][]byte) (*recordsv1.Ledger, bool) {
	record := proto.CloneOf(l.record)
	if record == nil {
		record = &recordsv1.Ledger{
			FormatVersion: cluster.Format1, Id: l.id, Quorum: quorum,
			Pool: cmp.Or(pool, placement.DefaultPool), Custom: custom, CreatedUnixMs: time.Now().UnixMilli(),
		}
	}
	if len(l.ends) > 0 && !l.isClosed() {
		end := l.ends[len(l.ends)-1]
		record.State = protocol.Closed
		record.LastEntry = end.entries - 1
		record.Length = end.bytes
		record.NeedsInspection = true
	}
	if l.from.entries > record.FirstEntry && l.trimmed {
		record.FirstEntry, record.FirstOffset = l.from.entries, l.from.bytes
	}

	// Collect the members that the backup names in former, and the bookies that may have the entries now in
	// ensemble.
	var former, ensemble []protocol.Member
	for _, r := range l.replicas {
		ensemble = append(ensemble, r.Member)
	}
	memberLacksCopy := false
	for _, share := range protocol.Shares(record) {
		former = append(former, share.Member)
		memberLacksCopy = memberLacksCopy || !l.isHeldBy(share.Member)
		// Keep an absent member, which may come back with entries that no other bookie has.
		if l.incomplete && inv.participants[share.Member.ID] == nil && !slices.Contains(ensemble, share.Member) {
			ensemble = append(ensemble, share.Member)
		}
	}

	ensemblesAreStale := l.hasMoved() && (memberLacksCopy || !l.isClosed()) || memberLacksCopy && len(record.Fragments) > 1
	moved := ensemblesAreStale && record.State == protocol.Closed && len(l.replicas) > 0
	if moved {
		inv.replaceEnsemble(record, ensemble, former)
	}
	record.NeedsInspection = record.State == protocol.Closed && (record.NeedsInspection || moved || memberLacksCopy)
	return record, moved && l.record != nil
}

// replaceEnsemble gives a record one fragment in which every bookie in replicas is in the write set of every
// entry, since it is not known which bookie has which entries. Reads then ask them all, and repair fills in
// what each lacks. If they are fewer than the write quorum, it adds former members, and then any bookies of
// the pool.
func (inv *inventory) replaceEnsemble(record *recordsv1.Ledger, replicas, former []protocol.Member) {
	quorum := cluster.QuorumOf(record.Quorum)
	ensemble := replicas[:min(len(replicas), fencing.MaxEnsemble)]
	for _, id := range slices.Sorted(maps.Keys(inv.participants)) {
		if p := inv.participants[id]; p.pool == record.Pool {
			former = append(former, p.Member)
		}
	}
	for _, member := range former {
		if len(ensemble) < quorum.Write && !slices.ContainsFunc(ensemble, func(m protocol.Member) bool { return m.ID == member.ID }) {
			ensemble = append(ensemble, member)
		}
	}

	size := len(ensemble)
	record.Quorum = cluster.QuorumRecord(fencing.Quorum{Ensemble: size, Write: size, Ack: min(size, cmp.Or(quorum.Ack, size/2+1))})
	record.Fragments = []*recordsv1.Fragment{protocol.NewFragment(0, 0, ensemble)}
	record.Gaps = nil
}
