package cluster_test

import (
	"math"
	"path"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestRacingInitialisersAgree(t *testing.T) {
	store := inproc.Start(t, 0).Metadata
	_, err := cluster.ID(t.Context(), store)
	require.ErrorIs(t, err, cluster.ErrNoCluster)
	ids := make([]string, 4)
	var group sync.WaitGroup
	for i := range ids {
		group.Go(func() {
			var err error
			ids[i], err = cluster.Initialize(t.Context(), store, cluster.LatestFormat)
			assert.NoError(t, err)
		})
	}
	group.Wait()
	require.NotEmpty(t, ids[0])
	require.Equal(t, []string{ids[0], ids[0], ids[0], ids[0]}, ids)
}

func TestIDsAreNeverReused(t *testing.T) {
	store := inproc.Start(t, 0).Metadata
	_, err := cluster.Initialize(t.Context(), store, cluster.LatestFormat)
	require.NoError(t, err)
	seen := map[uint64]bool{0: true}
	take := func(ids *cluster.IDs) {
		for range 50 {
			id, err := ids.Next(t.Context())
			require.NoError(t, err)
			require.False(t, seen[id], "id %d again", id)
			seen[id] = true
		}
	}
	// Another allocator gets in between the read and the write, whose outcome is then lost or not.
	for _, fault := range []func(func() error) error{inproc.LoseReply, inproc.LoseRequest, func(apply func() error) error { return apply() }} {
		faulty := &inproc.Store{Store: store}
		faulty.Once(metadata.OpSet, "/", func(apply func() error) error {
			take(cluster.NewIDs(store))
			return fault(apply)
		})
		take(cluster.NewIDs(faulty))
	}
}

func TestMissingIDCounterIsDamage(t *testing.T) {
	_, err := cluster.NewIDs(inproc.Start(t, 0).Metadata).Next(t.Context())
	require.ErrorIs(t, err, cluster.ErrBadRecord)
}

func TestTreeListsInOrderFromSmallDirectories(t *testing.T) {
	store := inproc.Start(t, 0).Metadata
	ids := []uint64{1, 2, 4095, 4096, 1 << 24, 1<<24 + 1, 1 << 40, math.MaxUint64}
	for _, id := range ids {
		require.NoError(t, cluster.Commit(t.Context(), store, metadata.Create(cluster.Ledgers.Path(id), nil)))
	}
	require.NotEqual(t, path.Dir(cluster.Ledgers.Path(4095)), path.Dir(cluster.Ledgers.Path(4096)))
	for i, after := range append([]uint64{0}, ids...) {
		listed, err := cluster.Ledgers.List(t.Context(), store, after, 3)
		require.NoError(t, err)
		require.Equal(t, ids[i:min(i+3, len(ids))], append([]uint64{}, listed...))
	}
}

func TestUnknownFormatVersionIsRefused(t *testing.T) {
	for _, data := range [][]byte{nil, {0xff}, cluster.Encode(&recordsv1.Cluster{FormatVersion: cluster.LatestFormat + 1})} {
		require.ErrorIs(t, cluster.Decode(data, &recordsv1.Cluster{}), cluster.ErrBadRecord)
	}
}
