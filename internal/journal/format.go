package journal

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// planFormatUpgrade reports whether the cluster may have a journal, which needs format 2. A cluster at format
// 1 may move up once every bookie that is not decommissioned, running or not, allows format 2. ops must then
// be committed in the transaction that begins the first generation.
func planFormatUpgrade(ctx context.Context, s *Store, state State) (ops []metadata.Op, allowed bool, err error) {
	if state.FormatVersion >= cluster.Format2 {
		return nil, true, nil
	}
	if state.Restoring {
		return nil, false, nil
	}

	names, err := s.Children(ctx, cluster.BookiesPath)
	if err != nil {
		return nil, false, err
	}
	for _, name := range names {
		path := cluster.BookiesPath + "/" + name
		record := &recordsv1.Bookie{}
		version, err := cluster.Get(ctx, s, path, record)
		if err != nil || record.Mode != cluster.Decommissioned && record.MaxFormat < cluster.Format2 {
			return nil, false, err
		}
		// The upgrade must fail if the bookie is restarted with an older release before the commit.
		ops = append(ops, metadata.Check(path, version))
	}

	// A running program of an older release reads the id counter before it takes an id, and the backups'
	// snapshot flag (see package snapshot) before it changes a head. Raising the format of both stops it from
	// making changes that bypass the journal.
	counter := &recordsv1.IdCounter{}
	counterVersion, err := cluster.Get(ctx, s, cluster.CounterPath, counter)
	if err != nil {
		return nil, false, err
	}
	flag := &recordsv1.CutMarker{}
	flagVersion, err := cluster.Get(ctx, s, cluster.SnapshotFlagPath, flag)
	// While the flag is open a backup is being taken, which would fail if the flag were rewritten.
	if err != nil || flag.Open {
		return nil, false, err
	}
	counter.FormatVersion = cluster.Format2
	flag.FormatVersion = cluster.Format2
	return append(ops,
		metadata.Set(cluster.CounterPath, cluster.Encode(counter), counterVersion),
		metadata.Set(cluster.SnapshotFlagPath, cluster.Encode(flag), flagVersion),
	), true, nil
}
