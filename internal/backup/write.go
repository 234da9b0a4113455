package backup

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/backup/bulk"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// formatOf returns the cluster's format version: the highest that the source or any bookie has, since a
// backup may predate an upgrade.
func formatOf(from source, present *participants) uint32 {
	format := max(from.format, from.nodes.cluster().FormatVersion)
	for _, description := range present.descriptions {
		format = max(format, description.Format)
	}
	return format
}

// write puts the source's records in the store, and begins the new era. The servers stay halted until its
// last commit. They then refuse clients until they have put the metadata in a new journal, and free nothing
// until Confirm gives the permit back.
func (r *restore) write(ctx context.Context, from source, present *participants, era uint64) error {
	record := &recordsv1.Cluster{FormatVersion: formatOf(from, present), Id: r.clusterID, Era: era, Restoring: true, Rewriting: true}
	counter := &recordsv1.IdCounter{}
	from.nodes.decode(cluster.CounterPath, counter)
	counter.FormatVersion = record.FormatVersion
	counter.Next = max(counter.Next, era)
	from.nodes[cluster.CounterPath] = cluster.Encode(counter)

	out := bulk.NewWriter(r.store, r.hold.Check())
	if from.inPlace {
		out.Add(ctx, metadata.Set(cluster.CounterPath, cluster.Encode(counter), metadata.AnyVersion))
	} else if err := r.rewrite(ctx, record, from.nodes); err != nil {
		return err
	}

	record.Rewriting = false
	// The servers clear Restoring when the new journal has its snapshot. Format 1 has no journal to wait for.
	record.Restoring = record.FormatVersion >= cluster.Format2
	if record.Restoring {
		record.AbsentBookieIds = present.absent()
	}
	// A bookie in ConsultedBookieIds may assume that a ledger from before the restore was deleted if it has no
	// record (see cluster.IsAccountedFor). That is safe only with an exact source. If the cluster has been
	// restored before, that restore may have missed ledgers, so its list is kept.
	if before := from.nodes.cluster(); from.exact && before.Era == 0 {
		record.ConsultedBookieIds = slices.Sorted(maps.Keys(present.known))
	} else if from.exact {
		record.ConsultedBookieIds = before.ConsultedBookieIds
	}

	if err := out.RemoveTree(ctx, cluster.PermitPath(r.clusterID)); err != nil {
		return err
	}
	out.Add(ctx,
		metadata.Set(cluster.RecordPath, cluster.Encode(record), metadata.AnyVersion),
		metadata.Delete(journal.HaltPath, metadata.AnyVersion))
	return out.Flush(ctx)
}

// rewrite replaces every journalled record in the store with those in nodes, and rebuilds the name indexes.
// It first writes record, the cluster's record, whose Rewriting field tells a later restore that the store is
// half written.
func (r *restore) rewrite(ctx context.Context, record *recordsv1.Cluster, nodes records) error {
	out := bulk.NewWriter(r.store, r.hold.Check())
	out.KeepDir(cluster.RecordPath)
	if r.found == nil {
		out.Add(ctx, metadata.Create(cluster.RecordPath, cluster.Encode(record)), journal.CreateHalt(restoreBegun))
	} else {
		out.Add(ctx, metadata.Set(cluster.RecordPath, cluster.Encode(record), metadata.AnyVersion))
	}
	if err := out.Flush(ctx); err != nil {
		return err
	}

	for _, root := range append(journal.Roots(), cluster.SnapshotFlagPath) {
		if err := out.RemoveTree(ctx, root); err != nil {
			return err
		}
	}

	// The parent of the Kafka view also holds the brokers' coord group, so it was not removed and may exist.
	if _, err := r.store.Get(ctx, path.Dir(cluster.BrokerViewPath)); err == nil {
		out.KeepDir(path.Dir(cluster.BrokerViewPath))
	} else if !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	out.Add(ctx, cluster.CreateSnapshotFlag(record.FormatVersion))
	out.MakeDir(ctx, cluster.BookiesPath)
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		if journal.IsJournalled(node) {
			out.Add(ctx, metadata.Create(node, nodes[node]))
		}
	}
	// Flush before building the indexes, whose pages take their ids from the counter that is among these
	// nodes.
	if err := out.Flush(ctx); err != nil {
		return err
	}

	ids := cluster.NewIDs(r.store)
	for root, names := range map[string]map[string]uint64{
		cluster.SegmentNames: namesOf[*recordsv1.SegmentHead](nodes, cluster.Segments),
		cluster.LogNames:     namesOf[*recordsv1.LogHead](nodes, cluster.Logs),
	} {
		ops, err := nameindex.Index{IDs: ids, Root: root}.Build(ctx, names)
		if err != nil {
			return err
		}
		out.Add(ctx, ops...)
	}
	return out.Flush(ctx)
}

// namesOf maps the name of each head in a tree to its id.
func namesOf[R catalog.Record](nodes records, tree cluster.Tree) map[string]uint64 {
	names := map[string]uint64{}
	for id, head := range recordsOf[R](nodes, tree) {
		names[head.GetName()] = id
	}
	return names
}
