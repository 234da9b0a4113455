package inproc

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// StartAtFormat1 is Start for a cluster that was upgraded, and has not moved up yet.
func StartAtFormat1(t testing.TB, n int) *Cluster {
	c := Start(t, 0)
	_, err := cluster.Initialize(t.Context(), c.Metadata, cluster.LatestFormat)
	require.NoError(t, err)
	c.SetFormat(cluster.FormatVersion)
	for range n {
		c.Add().Start()
	}
	return c
}

// SetFormat changes the cluster's format version.
func (c *Cluster) SetFormat(format uint32) {
	record, err := cluster.Read(c.t.Context(), c.Metadata)
	require.NoError(c.t, err)
	record.FormatVersion = format
	_, err = c.Metadata.Commit(c.t.Context(), metadata.Set(cluster.IdentityPath, cluster.Encode(record), metadata.AnyVersion))
	require.NoError(c.t, err)
}

// SaveRecords returns a function that takes the id counter, the names and the trees of records back to how they are now,
// under the running nodes. It leaves all else alone, so that nothing shows the nodes what has happened.
func (c *Cluster) SaveRecords() (rollBack func()) {
	saved := c.records()
	return func() {
		var ops []metadata.Op
		for _, now := range slices.Backward(c.records()) {
			ops = append(ops, metadata.Delete(now.Path, metadata.AnyVersion))
		}
		for _, batch := range [][]metadata.Op{ops, saved} {
			_, err := c.Metadata.Commit(c.t.Context(), batch...)
			require.NoError(c.t, err)
		}
	}
}

// records returns the operations that create those nodes, each parent before its children.
func (c *Cluster) records() (creations []metadata.Op) {
	paths := []string{cluster.CounterPath, cluster.SegmentNames, cluster.LogNames}
	for _, tree := range cluster.Trees {
		paths = append(paths, string(tree))
	}
	for i := 0; i < len(paths); i++ {
		node, err := c.Metadata.Get(c.t.Context(), paths[i])
		if errors.Is(err, metadata.ErrNotFound) {
			continue
		}
		require.NoError(c.t, err)
		creations = append(creations, metadata.Create(paths[i], node.Data))
		children, err := c.Metadata.Children(c.t.Context(), paths[i])
		require.NoError(c.t, err)
		for _, child := range children {
			paths = append(paths, paths[i]+"/"+child)
		}
	}
	return creations
}
