package backup

import (
	"cmp"
	"maps"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// renewHeads prepares records that may be out of date, and so may lack a change of owner. It moves each head to
// a new id, which invalidates every earlier handle, and makes logs' epochs and automatic epochs continue from
// era, so that none is handed out twice.
func renewHeads(nodes records, era uint64) {
	// Drop the work lists, which are keyed by the old head ids. The retention list is rebuilt below.
	maps.DeleteFunc(nodes, func(node string, _ []byte) bool {
		_, unmerged := cluster.Unmerged.ID(node)
		_, retained := cluster.Retained.ID(node)
		return unmerged || retained
	})
	lastID := era
	move := func(tree cluster.Tree, id uint64, head cluster.Record) {
		lastID++
		delete(nodes, tree.Path(id))
		nodes[tree.Path(lastID)] = cluster.Encode(head)
	}

	for id, h := range recordsOf[*recordsv1.SegmentHead](nodes, cluster.Segments) {
		h.Restoration = &recordsv1.Restoration{Era: int64(era), End: h.ChainOffset + chain.Length(h.Chain)}
		h.Origin = cmp.Or(h.Origin, id)
		h.Tails = int64(era)
		h.ExtentsSeen = h.ExtentsAdded
		h.CreateToken, h.ClaimToken = nil, nil
		move(cluster.Segments, id, h)
		if h.Policy.GetRetentionBytes() > 0 || h.Policy.GetRetentionAgeMs() > 0 {
			nodes[cluster.Retained.Path(lastID)] = nil
		}
	}
	for id, h := range recordsOf[*recordsv1.LogHead](nodes, cluster.Logs) {
		h.Restoration = &recordsv1.Restoration{Era: int64(era), End: h.ChainAddress + chain.Length(h.Chain)}
		h.Origin = cmp.Or(h.Origin, id)
		h.Tails = int64(era)
		h.Epoch = int64(era)
		h.ClaimToken = nil
		move(cluster.Logs, id, h)
	}

	nodes[cluster.EpochFloorPath] = cluster.Encode(&recordsv1.EpochFloor{FormatVersion: cluster.Format1, Epoch: int64(era)})
	nodes[cluster.CounterPath] = cluster.Encode(&recordsv1.IdCounter{FormatVersion: cluster.Format1, Next: lastID + 1})
}
