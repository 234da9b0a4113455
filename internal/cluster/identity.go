package cluster

import (
	"context"
	"errors"

	"github.com/google/uuid"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

const identityPath = "/cluster"

// ErrNoCluster means that the metadata store holds no cluster.
var ErrNoCluster = errors.New("no Daybook cluster at this metadata path; check the path, or start a bookie on it")

// ID returns the cluster's identity.
func ID(ctx context.Context, store metadata.Store) (string, error) {
	record := &recordsv1.Cluster{}
	_, err := GetLatest(ctx, store, identityPath, record)
	if errors.Is(err, metadata.ErrNotFound) {
		return "", ErrNoCluster
	}
	return record.Id, err
}

// Initialize returns the cluster's identity, creating the cluster if there is
// none. Callers may race.
func Initialize(ctx context.Context, store metadata.Store) (string, error) {
	return Retry(ctx, func() (string, error) {
		if id, err := ID(ctx, store); !errors.Is(err, ErrNoCluster) {
			return id, err
		}
		_, err := store.Commit(ctx,
			metadata.Create(identityPath, Encode(&recordsv1.Cluster{FormatVersion: FormatVersion, Id: uuid.NewString()})),
			metadata.Create(counterPath, Encode(&recordsv1.IdCounter{FormatVersion: FormatVersion, Next: 1})),
			metadata.Create(bookiesPath, nil),
			metadata.Create(livePath, nil))
		if err != nil && !errors.Is(err, metadata.ErrExists) {
			return "", err
		}
		return ID(ctx, store)
	})
}
