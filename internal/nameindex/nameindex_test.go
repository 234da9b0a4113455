package nameindex_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/nameindex"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/inproc"
)

// Three clients insert the same long names in different orders, losing some replies.
func TestEachNameGetsOneIDThroughSplits(t *testing.T) {
	const names = 400
	ctx, store := t.Context(), &inproc.Store{Store: inproc.Start(t, 0).Metadata}
	_, err := cluster.Initialize(ctx, store)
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
	var got [3][names]uint64
	var group sync.WaitGroup
	for client := range got {
		group.Go(func() {
			index := newIndex()
			for _, n := range rand.New(rand.NewPCG(uint64(client), 0)).Perm(names) {
				var err error
				got[client][n], err = index.Insert(ctx, name(n), uint64(1+client*names+n))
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
}
