package journal

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// interrupted is a store that calls the function meanwhile after each listing of one directory.
type interrupted struct {
	metadata.Store
	directory string
	meanwhile func()
}

func (s interrupted) Children(ctx context.Context, path string) ([]string, error) {
	if path == s.directory {
		defer s.meanwhile()
	}
	return s.Store.Children(ctx, path)
}

// Generation 1 is listed before its end, and generation 2 after that end has been made and deleted.
func TestMarkersThatAreDeletedDuringAListingAreNoRollback(t *testing.T) {
	ctx := t.Context()
	store, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	defer func() { require.NoError(t, store.Close()) }()
	for _, generation := range []uint64{1, 2, 2} {
		require.NoError(t, cluster.Commit(ctx, store, createMarker(generation, newEntry(nil))))
	}
	listing := interrupted{store, directoryOf(1), sync.OnceFunc(func() {
		second, err := listMarkersOf(ctx, store, 2)
		require.NoError(t, err)
		require.NoError(t, cluster.Commit(ctx, store, metadata.Delete(second[0].path(), metadata.AnyVersion)))
	})}
	_, err = State{Cluster: &recordsv1.Cluster{}}.Compare(ctx, listing, &Description{Latest: Position{1, 1}.Record()})
	require.NoError(t, err)
}
