package chain_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestLongChainStaysSmallAndFindsEveryByte(t *testing.T) {
	const extents, size = chain.Fanout*chain.Fanout + chain.Fanout + 3, 3 << 30
	ctx, store := t.Context(), inproc.Start(t, 0).Metadata
	_, err := cluster.Initialize(ctx, store)
	require.NoError(t, err)
	pages := chain.NewPages(store, cluster.NewIDs(store))
	var links []*recordsv1.Link
	for n := range uint64(extents) {
		extent := &recordsv1.Link_Extent{Extent: &recordsv1.Extent{LedgerId: n, FirstByte: 7}}
		grown, ops, err := pages.Append(ctx, links, &recordsv1.Link{Length: size, Target: extent})
		require.NoError(t, err)
		require.NoError(t, cluster.Commit(ctx, store, ops...))
		links = grown
	}
	require.Len(t, links, 1+1+3)
	require.EqualValues(t, extents, chain.Extents(links))
	require.EqualValues(t, extents*size, chain.Length(links))

	cold := chain.NewPages(store, nil)
	for n := range int64(extents) {
		for _, within := range []int64{0, size - 1} {
			at, err := cold.Find(ctx, links, n*size+within)
			require.NoError(t, err)
			require.Equal(t, chain.Position{Ledger: uint64(n), Offset: 7 + within, Remaining: size - within}, at)
		}
	}
}
