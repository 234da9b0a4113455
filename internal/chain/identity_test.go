package chain_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/test/inproc"
)

// foldedPage stores a page of extents that differ from another call's only in their identities.
func foldedPage(t *testing.T, c *inproc.Cluster, identity uint64) []*chain.Link {
	edit := chain.NewPages(c.Metadata, cluster.NewIDs(c.Metadata)).Edit(t.Context(), nil)
	for id := range uint64(chain.Fanout) {
		edit.Append(chain.Extent(ledgerref.Ref{ID: id + 1, Identity: identity}, 1, 0))
	}
	links, ops, err := edit.Finish()
	require.NoError(t, err)
	require.NoError(t, cluster.Commit(t.Context(), c.Metadata, ops...))
	return links
}

func TestPageIsNotTakenForAnotherWithItsID(t *testing.T) {
	c := inproc.Start(t, 1)
	rollBack, pages := c.SaveRecords(), chain.NewPages(c.Metadata, nil)
	old := foldedPage(t, c, 7)
	_, err := pages.Find(t.Context(), old, 0)
	require.NoError(t, err)
	rollBack()
	reused := foldedPage(t, c, 8)
	require.Equal(t, old[0].GetPage().PageId, reused[0].GetPage().PageId)

	at, err := pages.Find(t.Context(), reused, 0)
	require.NoError(t, err)
	require.EqualValues(t, 8, at.Ledger.Identity)
	_, err = chain.NewPages(c.Metadata, nil).Find(t.Context(), old, 0)
	require.ErrorIs(t, err, cluster.ErrBadRecord)
}

func TestRecordsHaveFormat2OnlyWithAnIdentity(t *testing.T) {
	c := inproc.Start(t, 1)
	for identity, format := range map[uint64]uint32{0: cluster.Format1, 7: cluster.Format2} {
		links, page := foldedPage(t, c, identity), &recordsv1.ChainPage{}
		c.Get(cluster.ChainPages, links[0].GetPage().PageId, page)
		require.Equal(t, format, page.FormatVersion)
		require.Equal(t, format, chain.Format(links, nil))
		trim := &recordsv1.Deletion_BeforeEntry{BeforeEntry: page.Links[0].GetExtent()}
		for _, deletion := range []*recordsv1.Deletion{{Links: links}, {Trim: trim}} {
			intent := &recordsv1.Intent{}
			require.NoError(t, cluster.Decode(chain.DeletionIntent(deletion), intent))
			require.Equal(t, format, intent.FormatVersion)
		}
	}
}
