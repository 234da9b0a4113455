package journal

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// formatChange reports whether the cluster may have a journal, and returns what to commit with the cluster's record if
// that takes a new format. Every bookie that is not decommissioned must allow it, running or not.
func formatChange(ctx context.Context, s *Store, state State) (ops []metadata.Op, allowed bool, _ error) {
	if state.FormatVersion >= cluster.Format2 {
		return nil, true, nil
	} else if state.Restoring {
		return nil, false, nil
	}
	names, err := s.Children(ctx, cluster.BookiesPath)
	if err != nil {
		return nil, false, err
	}
	for _, name := range names {
		path, record := cluster.BookiesPath+"/"+name, &recordsv1.Bookie{}
		version, err := cluster.Get(ctx, s, path, record)
		if err != nil || record.Mode != cluster.Decommissioned && record.MaxFormat < cluster.Format2 {
			return nil, false, err
		}
		// It could be started with an older program meanwhile.
		ops = append(ops, metadata.Check(path, version))
	}
	// An older program that is running reads these before it takes an id or changes a head, and so stops there.
	counter, cut := &recordsv1.IdCounter{}, &recordsv1.CutMarker{}
	counterVersion, err := cluster.Get(ctx, s, cluster.CounterPath, counter)
	if err != nil {
		return nil, false, err
	}
	cutVersion, err := cluster.Get(ctx, s, cluster.CutPath, cut)
	// The change would fail a backup that is being taken.
	if err != nil || cut.Open {
		return nil, false, err
	}
	counter.FormatVersion, cut.FormatVersion = cluster.Format2, cluster.Format2
	return append(ops,
		metadata.Set(cluster.CounterPath, cluster.Encode(counter), counterVersion),
		metadata.Set(cluster.CutPath, cluster.Encode(cut), cutVersion),
	), true, nil
}
