// Package cluster defines how a Daybook cluster is laid out in the metadata store: the path of each record,
// how records are encoded and versioned, and how ids are allocated. It rests on package metadata, and every
// server package that reads or writes a record uses it.
//
// cluster.go has the cluster's own record and the other fixed paths, record.go the encoding, and tree.go the
// directories of records by id. retry.go and reads.go have the rules for changing a record safely.
package cluster

import (
	"context"
	"errors"

	"github.com/google/uuid"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// The fixed paths of a cluster.
const (
	// RecordPath holds the cluster's own record: its id, format version and era, and the journal's current
	// generation. The era is 0 until the first restore, and each restore raises it above every id used so
	// far.
	RecordPath = "/cluster"
	// CounterPath holds the counter from which IDs reserves ids.
	CounterPath = "/ids"
	// SnapshotFlagPath holds the snapshot flag, which is open while a backup reads the heads (see package snapshot).
	// The stored names call a snapshot a "cut".
	SnapshotFlagPath = "/cut"
	// EpochFloorPath holds the number above which a new log's epochs start. It keeps epochs ascending when a
	// log is deleted and created again, which matters because callers also use a log's epoch to own tier-2
	// segments.
	EpochFloorPath = "/log-epoch-floor"
	// BrokerViewPath holds the Kafka brokers' shared view, which decides each partition's leader and epoch.
	BrokerViewPath = "/kafka/view"
	// SettingsPath has a node for each setting that was ever set.
	SettingsPath = "/settings"
)

// CreateSnapshotFlag returns the operation that creates the snapshot flag, closed.
func CreateSnapshotFlag(format uint32) metadata.Op {
	return metadata.Create(SnapshotFlagPath, Encode(&recordsv1.CutMarker{FormatVersion: format}))
}

// ErrNoCluster means that the metadata store holds no cluster.
var ErrNoCluster = errors.New("no Daybook cluster at this metadata path; check the path, or start a bookie on it")

// ErrCollectionOnHold means that no data may be garbage-collected, because the node at PermitPath is missing.
var ErrCollectionOnHold = errors.New("collection is on hold: the metadata store lacks this cluster's permit; " +
	"after a restore, run `ledgerctl metadata confirm`")

// PermitPath returns the path of the permit: an empty node that must exist for any data to be
// garbage-collected. A restore removes it until the operator confirms the result. It is named after the
// cluster's id, so a server that is pointed at another cluster's metadata finds no permit.
func PermitPath(clusterID string) string { return RecordPath + "/" + clusterID }

// MayCollect runs the caller's check in a transaction that also requires the permit. It returns
// ErrCollectionOnHold if the permit is missing, and otherwise the outcome of the check. Call it before deleting
// data: unlike a read, a transaction is never stale, and the permit proves that the answer comes from this
// cluster's metadata.
func MayCollect(ctx context.Context, store metadata.Store, clusterID string, check metadata.Op) error {
	_, err := store.Commit(ctx, metadata.Check(PermitPath(clusterID), metadata.AnyVersion), check)
	if failed, ok := errors.AsType[*metadata.OpError](err); ok && failed.Index == 0 {
		return ErrCollectionOnHold
	}
	return err
}

// Read returns the latest version of the cluster's record, or ErrNoCluster.
func Read(ctx context.Context, store metadata.Store) (*recordsv1.Cluster, error) {
	record := &recordsv1.Cluster{}
	if _, err := GetLatest(ctx, store, RecordPath, record); errors.Is(err, metadata.ErrNotFound) {
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, err
	}
	return record, nil
}

// ID returns the cluster's id, or ErrNoCluster.
func ID(ctx context.Context, store metadata.Store) (string, error) {
	record, err := Read(ctx, store)
	return record.GetId(), err
}

// Initialize returns the cluster's id. If the store has no cluster, it first creates one at the given format
// version. Concurrent callers all get the same id.
func Initialize(ctx context.Context, store metadata.Store, format uint32) (string, error) {
	return Retry(ctx, func() (string, error) {
		if id, err := ID(ctx, store); !errors.Is(err, ErrNoCluster) {
			return id, err
		}
		id := uuid.NewString()
		_, err := store.Commit(ctx,
			metadata.Create(RecordPath, Encode(&recordsv1.Cluster{FormatVersion: format, Id: id})),
			metadata.Create(PermitPath(id), nil),
			metadata.Create(CounterPath, Encode(&recordsv1.IdCounter{FormatVersion: format, Next: 1})),
			metadata.Create(BookiesPath, nil),
			CreateSnapshotFlag(format))
		if err != nil && !errors.Is(err, metadata.ErrExists) {
			return "", err
		}
		return ID(ctx, store)
	})
}
