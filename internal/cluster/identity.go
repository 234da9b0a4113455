package cluster

import (
	"context"
	"errors"

	"github.com/google/uuid"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// The cluster's single records.
const (
	IdentityPath = "/cluster"
	CounterPath  = "/ids"
	// CutPath has the marker of package cut.
	CutPath = "/cut"
	// EpochFloorPath keeps logs' epochs ascending across a deletion, since callers pass them on to tier-2.
	EpochFloorPath = "/log-epoch-floor"
	// BrokerViewPath has the view that decides the leaders and epochs of Kafka's partitions.
	BrokerViewPath = "/kafka/view"
	// SettingsPath has a node for each setting that was ever set.
	SettingsPath = "/settings"
)

// CreateCutMarker makes a closed one.
func CreateCutMarker(format uint32) metadata.Op {
	return metadata.Create(CutPath, Encode(&recordsv1.CutMarker{FormatVersion: format}))
}

// ErrNoCluster means that the metadata store holds no cluster.
var ErrNoCluster = errors.New("no Daybook cluster at this metadata path; check the path, or start a bookie on it")

// ErrHeld means that nothing may be deleted.
var ErrHeld = errors.New("collection is on hold: the metadata store lacks this cluster's permit; after a restore, run `ledgerctl metadata confirm`")

// PermitPath is an empty node without which nothing is collected. It is named
// after the cluster, so that no other cluster's store has it.
func PermitPath(clusterID string) string { return IdentityPath + "/" + clusterID }

// MayCollect makes check in one transaction with a check of the permit. Unlike a
// read's, its verdict is up to date and known to come from this cluster's store.
func MayCollect(ctx context.Context, store metadata.Store, clusterID string, check metadata.Op) error {
	_, err := store.Commit(ctx, metadata.Check(PermitPath(clusterID), metadata.AnyVersion), check)
	if failed, ok := errors.AsType[*metadata.OpError](err); ok && failed.Index == 0 {
		return ErrHeld
	}
	return err
}

// Read returns the cluster's latest record.
func Read(ctx context.Context, store metadata.Store) (*recordsv1.Cluster, error) {
	record := &recordsv1.Cluster{}
	if _, err := GetLatest(ctx, store, IdentityPath, record); errors.Is(err, metadata.ErrNotFound) {
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, err
	}
	return record, nil
}

// ID returns the cluster's identity.
func ID(ctx context.Context, store metadata.Store) (string, error) {
	record, err := Read(ctx, store)
	return record.GetId(), err
}

// Initialize returns the cluster's identity, creating the cluster at a format
// version if there is none. Callers may race.
func Initialize(ctx context.Context, store metadata.Store, format uint32) (string, error) {
	return Retry(ctx, func() (string, error) {
		if id, err := ID(ctx, store); !errors.Is(err, ErrNoCluster) {
			return id, err
		}
		id := uuid.NewString()
		_, err := store.Commit(ctx,
			metadata.Create(IdentityPath, Encode(&recordsv1.Cluster{FormatVersion: format, Id: id})),
			metadata.Create(PermitPath(id), nil),
			metadata.Create(CounterPath, Encode(&recordsv1.IdCounter{FormatVersion: format, Next: 1})),
			metadata.Create(BookiesPath, nil), CreateCutMarker(format))
		if err != nil && !errors.Is(err, metadata.ErrExists) {
			return "", err
		}
		return ID(ctx, store)
	})
}
