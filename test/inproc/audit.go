package inproc

import (
	"context"
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// IDs returns the ids of all records in a tree of the metadata, such as cluster.Ledgers.
func (c *Cluster) IDs(tree cluster.Tree) []uint64 {
	require.NoError(c.t, c.Metadata.Sync(c.t.Context()))
	ids, err := tree.List(c.t.Context(), c.Metadata, 0, math.MaxInt)
	require.NoError(c.t, err)
	return ids
}

// Get reads a record that must exist.
func (c *Cluster) Get(tree cluster.Tree, id uint64, record cluster.Record) {
	c.t.Helper()
	_, err := cluster.GetLatest(c.t.Context(), c.Metadata, tree.Path(id), record)
	require.NoError(c.t, err)
}

// reachable is the ids of the ledgers and chain pages that can be reached from the heads.
type reachable struct {
	ledgers, pages []uint64
}

func (r *reachable) add(ctx context.Context, c *Cluster, links []*chain.Link, tail *recordsv1.Tail) {
	if tail != nil {
		r.ledgers = append(r.ledgers, tail.LedgerId)
	}
	for _, link := range links {
		if page := link.GetPage(); page != nil {
			below, err := chain.NewPages(c.Metadata, nil).Load(ctx, link)
			require.NoError(c.t, err)
			r.pages = append(r.pages, page.PageId)
			r.add(ctx, c, below, nil)
		} else {
			r.ledgers = append(r.ledgers, link.GetExtent().LedgerId)
		}
	}
}

// tidy has the last node do the background work, and returns the ids of the ledgers and intents that are left.
// An idle owner may still be creating a spare ledger for its next rollover. If that appears meanwhile, a second pass gives it up.
// A deletion must be done in the first pass.
func (c *Cluster) tidy() (ledgers, intents []uint64) {
	for range 2 {
		require.NoError(c.t, c.Nodes[len(c.Nodes)-1].Tidy())
		// A ledger is created together with its intent, so in this order no spare is listed without one.
		ledgers, intents = c.IDs(cluster.Ledgers), c.IDs(cluster.Intents)
		if len(intents) == 0 || slices.ContainsFunc(intents, c.isDeletion) {
			break
		}
	}
	return ledgers, intents
}

func (c *Cluster) isDeletion(intentID uint64) bool {
	intent := &recordsv1.Intent{}
	c.Get(cluster.Intents, intentID, intent)
	return intent.GetDeletion() != nil
}

// Audit checks that nothing has leaked. Call it when no client is active. It has the last node do the
// background work, and then requires that every ledger and page is in exactly one chain, that the indexes of
// names and the work list for retention match the heads, and that no intent or merge is pending.
func (c *Cluster) Audit() {
	c.t.Helper()
	ctx := c.t.Context()
	ledgers, intents := c.tidy()
	var found reachable
	var retained []uint64
	names := map[string]map[string]uint64{"/segment-names": {}, "/log-names": {}}
	for _, id := range c.IDs(cluster.Segments) {
		head := &recordsv1.SegmentHead{}
		c.Get(cluster.Segments, id, head)
		found.add(ctx, c, head.Chain, head.Tail)
		names["/segment-names"][head.Name] = id
		if head.Policy.RetentionBytes+head.Policy.RetentionAgeMs > 0 {
			retained = append(retained, id)
		}
	}
	for _, id := range c.IDs(cluster.Logs) {
		head := &recordsv1.LogHead{}
		c.Get(cluster.Logs, id, head)
		found.add(ctx, c, head.Chain, head.Tail)
		names["/log-names"][head.Name] = id
	}
	require.ElementsMatch(c.t, found.ledgers, ledgers, "ledgers in chains, and ledgers")
	require.ElementsMatch(c.t, found.pages, c.IDs(cluster.ChainPages), "pages in chains, and pages")
	require.ElementsMatch(c.t, retained, c.IDs(cluster.Retained))
	require.Empty(c.t, intents)
	require.Empty(c.t, c.IDs(cluster.Unmerged))
	for root, heads := range names {
		entries, err := nameindex.Index{Store: c.Metadata, Root: root}.List(ctx, "", "", math.MaxInt)
		require.NoError(c.t, err)
		indexed := map[string]uint64{}
		for _, entry := range entries {
			indexed[string(entry.Key)] = entry.Id
		}
		require.Equal(c.t, heads, indexed)
	}
}
