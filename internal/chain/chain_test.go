package chain_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestLongChainStaysSmallAndFindsEveryByte(t *testing.T) {
	const extents, size = chain.Fanout*chain.Fanout + chain.Fanout + 3, 3 << 30
	ctx, store := t.Context(), inproc.Start(t, 0).Metadata
	_, err := cluster.Initialize(ctx, store, cluster.LatestFormat)
	require.NoError(t, err)
	pages := chain.NewPages(store, cluster.NewIDs(store))
	var links []*recordsv1.Link
	for n := range uint64(extents) {
		edit := pages.Edit(ctx, links)
		edit.Append(chain.Extent(ledgerref.Ref{ID: n}, size, 0))
		grown, ops, err := edit.Finish()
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
			require.Equal(t, chain.Position{Ledger: ledgerref.Ref{ID: uint64(n)}, Offset: within, Remaining: size - within}, at)
		}
	}
}

// unit is one unit of a chain, as the model has it.
type unit struct {
	ledger uint64
	offset int64
}

// Random edits of a chain against a slice of its units. Each ledger ends up in the
// chain or under an intent, once, and so does each page that is left.
func TestEditsKeepEveryUnitAndAccountForEveryLedger(t *testing.T) {
	c := inproc.Start(t, 0)
	ctx, store := t.Context(), c.Metadata
	_, err := cluster.Initialize(ctx, store, cluster.LatestFormat)
	require.NoError(t, err)
	pages, random, ledgers := chain.NewPages(store, cluster.NewIDs(store)), rand.New(rand.NewPCG(1, 2)), uint64(0)
	apply := func(links []*chain.Link, change func(*chain.Edit)) []*chain.Link {
		edit := pages.Edit(ctx, links)
		change(edit)
		links, ops, err := edit.Finish()
		require.NoError(t, err)
		require.NoError(t, cluster.Commit(ctx, store, ops...))
		return links
	}
	fresh := func(length int64) (link *chain.Link, units []unit) {
		ledgers++
		for offset := range length {
			units = append(units, unit{ledgers, offset})
		}
		return chain.Extent(ledgerref.Ref{ID: ledgers, Identity: ^ledgers}, length, 0), units
	}
	var links []*chain.Link
	var model []unit
	for range 300 {
		var starts []int
		for i := range model {
			if i == 0 || model[i].ledger != model[i-1].ledger {
				starts = append(starts, i)
			}
		}
		switch choice := random.IntN(10); {
		case choice < 6 || len(starts) < 3:
			other := apply(nil, func(edit *chain.Edit) {
				for range 1 + random.IntN(1+choice*choice*8) {
					link, units := fresh(1 + random.Int64N(3))
					model = append(model, units...)
					edit.Append(link)
				}
			})
			links = apply(links, func(edit *chain.Edit) { edit.Append(other...) })
		case choice < 8:
			n := random.IntN(min(len(model), 400))
			links, model = apply(links, func(edit *chain.Edit) { edit.DropPrefix(int64(n), chain.Bytes) }), model[n:]
		default:
			first := random.IntN(len(starts) - 1)
			from, to := starts[first], starts[min(len(starts)-1, first+1+random.IntN(100))]
			link, units := fresh(int64(to - from))
			links, model = apply(links, func(edit *chain.Edit) { edit.Replace(int64(from), link) }), slices.Replace(model, from, to, units...)
		}
		var got []unit
		require.NoError(t, pages.Walk(ctx, links, 0, func(_ int64, link *chain.Link) bool {
			for offset := range link.Length {
				got = append(got, unit{link.GetExtent().LedgerId, link.GetExtent().Start + offset})
			}
			return true
		}))
		require.True(t, slices.Equal(model, got))
		require.Less(t, len(links), 4*chain.Fanout)
	}

	var ledgersFound, pagesFound []uint64
	var gather func([]*chain.Link)
	gather = func(links []*chain.Link) {
		for _, link := range links {
			if link.GetPage() == nil {
				ledgersFound = append(ledgersFound, link.GetExtent().LedgerId)
				continue
			}
			below, err := chain.NewPages(store, nil).Load(ctx, link)
			require.NoError(t, err)
			pagesFound = append(pagesFound, link.GetPage().PageId)
			gather(below)
		}
	}
	gather(links)
	for _, id := range c.IDs(cluster.Intents) {
		intent := &recordsv1.Intent{}
		c.Get(cluster.Intents, id, intent)
		gather(intent.GetDeletion().Links)
	}
	slices.Sort(ledgersFound)
	require.Len(t, ledgersFound, int(ledgers))
	require.Len(t, slices.Compact(ledgersFound), int(ledgers))
	require.ElementsMatch(t, c.IDs(cluster.ChainPages), pagesFound)
}
