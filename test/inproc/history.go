package inproc

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

// StartAtFormat1 is like Start, but the nodes allow only format 1, as with --max-format 1.
func StartAtFormat1(t testing.TB, n int) *Cluster {
	c := Start(t, 0)
	c.AddAtFormat1(n)
	return c
}

// AddAtFormat1 starts n nodes that hold the cluster at format 1.
func (c *Cluster) AddAtFormat1(n int) {
	for range n {
		added := c.Add()
		added.Config.MaxFormat = cluster.Format1
		added.Start()
	}
}

// MoveToLatestFormat moves a cluster at format 1 to the latest format without restarting its nodes. That is
// what running servers see when the last server is upgraded.
func (c *Cluster) MoveToLatestFormat() {
	for _, n := range c.Nodes {
		n.Config.MaxFormat = 0
		require.NoError(c.t, roster.Update(c.t.Context(), c.Metadata, n.Config.Address, func(record *recordsv1.Bookie) bool {
			record.MaxFormat = cluster.LatestFormat
			return true
		}))
	}
	harness.Await(c.t, "the cluster moves up", func() bool {
		c.Nodes[0].RenewJournal()
		record, err := cluster.Read(c.t.Context(), c.Metadata)
		return err == nil && record.FormatVersion == cluster.LatestFormat
	})
}

// SaveRecords saves the id counter, the indexes of names and the trees of records, and returns a function
// that puts them back while the nodes run. That is a rollback which the nodes cannot notice, because their
// sessions, the cluster's record and the journal's markers stay as they are.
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

// records returns operations that would create the metadata that SaveRecords saves, each parent before its
// children.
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
