package nameindex_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/inproc"
)

// Three clients insert the same long names in different orders, losing some replies.
func TestEachNameGetsOneIDThroughSplitsAndJoins(t *testing.T) {
	const names = 400
	ctx, store := t.Context(), &inproc.Store{Store: inproc.Start(t, 0).Metadata}
	_, err := cluster.Initialize(ctx, store, cluster.LatestFormat)
	require.NoError(t, err)
	store.SetHook(func(_ []metadata.Op, apply func() error) error {
		if store.Calls.Load()%17 == 0 {
			return inproc.LoseReply(apply)
		}
		return apply()
	})
	name := func(n int) string { return fmt.Sprint(n, strings.Repeat("/", 1000)) }
	newIndex := func() nameindex.Index {
		return nameindex.Index{Store: store, IDs: cluster.NewIDs(store), Root: "/names"}
	}
	commit := func(ops []metadata.Op) error {
		err := cluster.Commit(ctx, store, ops...)
		if _, refused := errors.AsType[*metadata.OpError](err); refused {
			return metadata.ErrConflict
		}
		return err
	}
	var got [3][names]uint64
	var group sync.WaitGroup
	for client := range got {
		group.Go(func() {
			index := newIndex()
			for _, n := range rand.New(rand.NewPCG(uint64(client), 0)).Perm(names) {
				var err error
				got[client][n], err = cluster.Retry(ctx, func() (uint64, error) {
					id := uint64(1 + client*names + n)
					ops, taken, err := index.Insert(ctx, name(n), id)
					if err != nil || taken != 0 {
						return taken, err
					}
					return id, commit(ops)
				})
				assert.NoError(t, err)
			}
		})
	}
	group.Wait()
	for n := range names {
		id, err := newIndex().Lookup(ctx, name(n))
		require.NoError(t, err)
		require.Equal(t, []uint64{id, id, id, uint64(n)}, []uint64{got[0][n], got[1][n], got[2][n], (id - 1) % names})
		id, err = newIndex().Lookup(ctx, fmt.Sprint(n))
		require.NoError(t, err)
		require.Zero(t, id)
	}
	root := &recordsv1.IndexPage{}
	_, err = cluster.Get(ctx, store, "/names", root)
	require.NoError(t, err)
	require.EqualValues(t, 2, root.Height)

	// Two clients remove all names but each tenth, which a third keeps listing.
	var kept []string
	for n := 0; n < names; n += 10 {
		kept = append(kept, name(n))
	}
	slices.Sort(kept)
	list := func() (listed []string) {
		entries, err := newIndex().List(ctx, "", "", names)
		assert.NoError(t, err)
		for _, entry := range entries {
			listed = append(listed, string(entry.Key))
		}
		return listed
	}
	remove := func(n int) {
		_, err := cluster.Retry(ctx, func() (id uint64, err error) {
			if id, err = newIndex().Lookup(ctx, name(n)); id == 0 {
				return 0, err
			}
			ops, err := newIndex().Remove(ctx, name(n), id)
			if err != nil {
				return 0, err
			}
			return 0, commit(ops)
		})
		assert.NoError(t, err)
	}
	for client := range 2 {
		group.Go(func() {
			for _, n := range rand.New(rand.NewPCG(uint64(client), 1)).Perm(names) {
				if n%10 != 0 {
					remove(n)
				}
			}
		})
	}
	for listed := list(); len(listed) > len(kept) && !t.Failed(); listed = list() {
		assert.True(t, slices.IsSorted(listed))
		assert.Subset(t, listed, kept)
	}
	group.Wait()
	require.Equal(t, kept, list())
	for n := 0; n < names; n += 10 {
		remove(n)
	}
	pages, err := cluster.IndexPages.List(ctx, store, 0, names)
	require.NoError(t, err)
	require.LessOrEqual(t, len(pages), 2, "empty pages go")
}

// buildIndex stores an index of several pages, and returns it with the id of each name.
func buildIndex(t *testing.T, store metadata.Store) (nameindex.Index, map[string]uint64) {
	ctx := t.Context()
	_, err := cluster.Initialize(ctx, store, cluster.LatestFormat)
	require.NoError(t, err)
	index, ids := nameindex.Index{Store: store, IDs: cluster.NewIDs(store), Root: "/names"}, map[string]uint64{}
	for n := range uint64(200) {
		ids[fmt.Sprint(n, strings.Repeat("/", 1000))] = n + 1
	}
	ops, err := index.Build(ctx, ids)
	require.NoError(t, err)
	require.NoError(t, cluster.Commit(ctx, store, ops...))
	return index, ids
}

func TestBuiltIndexWorksLikeAGrownOne(t *testing.T) {
	ctx, store := t.Context(), inproc.Start(t, 0).Metadata
	index, ids := buildIndex(t, store)
	for name, id := range ids {
		left, err := index.List(ctx, "", "", 1000)
		require.NoError(t, err)
		require.Len(t, left, len(ids))
		ops, err := index.Remove(ctx, name, id)
		require.NoError(t, err)
		require.NoError(t, cluster.Commit(ctx, store, ops...))
		delete(ids, name)
	}
}

func TestLookupReportsAMissingPage(t *testing.T) {
	c := inproc.Start(t, 0)
	ctx, store := t.Context(), c.Metadata
	index, _ := buildIndex(t, store)
	for _, id := range c.IDs(cluster.IndexPages) {
		require.NoError(t, cluster.Commit(ctx, store, metadata.Delete(cluster.IndexPages.Path(id), metadata.AnyVersion)))
	}
	_, err := index.Lookup(ctx, "any")
	require.ErrorIs(t, err, cluster.ErrPageMissing)
}
