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

// recordOf returns a ledger's record as it is now, and whether it differs from the backup's in its
// bookies. quorum, pool and custom are for one that the backup lacks. Repair checks whatever has changed.
func (c *census) recordOf(l *remains, quorum *recordsv1.Quorum, pool string, custom map[string][]byte) (_ *recordsv1.Ledger, moved bool) {
	record := proto.CloneOf(l.record)
	if record == nil {
		record = &recordsv1.Ledger{
			FormatVersion: cluster.FormatVersion, Id: l.id, Quorum: quorum, Pool: cmp.Or(pool, placement.DefaultPool), Custom: custom, CreatedUnixMs: time.Now().UnixMilli(),
		}
	}
	if n := len(l.ends); n > 0 && !l.isClosed() {
		record.State, record.LastEntry, record.Length, record.NeedsInspection = protocol.Closed, l.ends[n-1].entries-1, l.ends[n-1].bytes, true
	}
	if l.from.entries > record.FirstEntry && l.trimmed {
		record.FirstEntry, record.FirstOffset = l.from.entries, l.from.bytes
	}
	var members, ensemble []protocol.Member
	for _, h := range l.holders {
		ensemble = append(ensemble, h.Member)
	}
	deserted := false
	for _, share := range protocol.Shares(record) {
		members, deserted = append(members, share.Member), deserted || !l.isHeldBy(share.Member)
		// It may come back with what no one else has.
		if l.incomplete && c.witnesses[share.Member.ID] == nil && !slices.Contains(ensemble, share.Member) {
			ensemble = append(ensemble, share.Member)
		}
	}
	moved = l.hasMoved() && (deserted || !l.isClosed()) || deserted && len(record.Fragments) > 1
	if moved = moved && record.State == protocol.Closed && len(l.holders) > 0; moved {
		c.seat(record, ensemble, members)
	}
	record.NeedsInspection = record.State == protocol.Closed && (record.NeedsInspection || moved || deserted)
	return record, moved && l.record != nil
}

// seat names every holder for every entry, since which had which is not known. Reads ask
// them all, and repair fills each. Former members, and then any bookies, make up the write quorum.
func (c *census) seat(record *recordsv1.Ledger, holders, former []protocol.Member) {
	quorum, ensemble := cluster.QuorumOf(record.Quorum), holders[:min(len(holders), fencing.MaxEnsemble)]
	for _, id := range slices.Sorted(maps.Keys(c.witnesses)) {
		if w := c.witnesses[id]; w.pool == record.Pool {
			former = append(former, w.Member)
		}
	}
	for _, member := range former {
		if len(ensemble) < quorum.Write && !slices.ContainsFunc(ensemble, func(m protocol.Member) bool { return m.ID == member.ID }) {
			ensemble = append(ensemble, member)
		}
	}
	size := len(ensemble)
	record.Quorum = cluster.QuorumRecord(fencing.Quorum{Ensemble: size, Write: size, Ack: min(size, cmp.Or(quorum.Ack, size/2+1))})
	record.Fragments, record.Gaps = []*recordsv1.Fragment{protocol.NewFragment(0, 0, ensemble)}, nil
}
