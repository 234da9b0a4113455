package snapshot_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, store metadata.Store) map[string]string {
	var mu sync.Mutex
	nodes := map[string]string{}
	require.NoError(t, snapshot.Read(harness.Context(t), store, func(image *recordsv1.NodeImage) error {
		mu.Lock()
		defer mu.Unlock()
		if nodes[image.Path] = string(image.Data); image.Absent {
			delete(nodes, image.Path)
		}
		return nil
	}))
	return nodes
}

// interrupted does something just before one path is listed or read, once.
type interrupted struct {
	metadata.Store
	path  string
	do    func()
	fired atomic.Bool
}

func (s *interrupted) reach(path string) {
	if path == s.path && !s.fired.Swap(true) {
		s.do()
	}
}

func (s *interrupted) Get(ctx context.Context, path string) (metadata.Node, error) {
	s.reach(path)
	return s.Store.Get(ctx, path)
}

func (s *interrupted) Children(ctx context.Context, path string) ([]string, error) {
	s.reach(path)
	return s.Store.Children(ctx, path)
}

func TestSnapshotIsOneMomentWhateverChangesDuringIt(t *testing.T) {
	inproc.OnBothStores(t, 1, func(t *testing.T, c *inproc.Cluster) {
		ctx := harness.Context(t)
		client, err := tier2.Dial(ctx, []string{c.Nodes[0].Config.Address}, tier2.Options{})
		require.NoError(t, err)
		defer client.Close()
		options := tier2.CreateOptions{RolloverBytes: 1}
		options.Quorum.Ensemble, options.Quorum.Write, options.Quorum.Ack = 1, 1, 1
		names := 0
		sealed := func(extents int) tier2.Handle {
			names++
			handle, err := client.Create(ctx, fmt.Sprint(names), options)
			for i := 0; err == nil && i < extents; i++ {
				_, err = client.Append(ctx, handle, []byte("x"))
			}
			assert.NoError(t, errors.Join(err, client.Seal(ctx, handle)))
			return handle
		}
		paged := sealed(65)
		for _, at := range []func(target, source tier2.Handle) string{
			func(_, _ tier2.Handle) string { return string(cluster.Segments) },
			func(target, _ tier2.Handle) string { return cluster.Segments.Path(target.Incarnation) },
			func(_, source tier2.Handle) string { return cluster.Segments.Path(source.Incarnation) },
			func(_, _ tier2.Handle) string { return string(cluster.ChainPages) },
		} {
			target, source := sealed(1), sealed(2)
			require.NoError(t, client.Unseal(ctx, target))
			before := read(t, c.Metadata)
			store := &interrupted{Store: c.Metadata, path: at(target, source)}
			store.do = func() {
				assert.NoError(t, errors.Join(client.Concat(ctx, target, source), client.Concat(ctx, target, sealed(1))))
				sealed(1)
				if store.path == string(cluster.ChainPages) {
					assert.Len(t, c.IDs(cluster.ChainPages), 1)
					assert.NoError(t, errors.Join(client.Delete(ctx, paged), c.Nodes[0].Tidy()))
					assert.Empty(t, c.IDs(cluster.ChainPages))
				}
			}
			require.Equal(t, before, read(t, store), store.path)
			require.True(t, store.fired.Load())
			require.NotEqual(t, before, read(t, c.Metadata))
		}
		require.Empty(t, c.IDs("/cut-images"))
	})
}

func TestSnapshotOfADeadReaderIsClosed(t *testing.T) {
	ctx, c := harness.Context(t), inproc.Start(t, 0)
	changes := &snapshot.Committer{Store: c.Metadata}
	create := func(id uint64) { require.NoError(t, changes.Commit(ctx, metadata.Create(cluster.Logs.Path(id), nil))) }
	create(1)
	dying := &inproc.Store{Store: c.Metadata}
	require.Error(t, snapshot.Read(ctx, dying, func(*recordsv1.NodeImage) error {
		require.NoError(t, snapshot.CloseAbandoned(ctx, c.Metadata))
		create(2)
		dying.Once(metadata.OpSet, cluster.SnapshotFlagPath, func(func() error) error { return metadata.ErrClosed })
		return errors.New("killed")
	}))
	create(3)
	require.Len(t, c.IDs("/cut-images"), 2, "CloseAbandoned leaves a live reader alone")
	require.NoError(t, snapshot.CloseAbandoned(ctx, c.Metadata))
	create(4)
	require.Empty(t, c.IDs("/cut-images"))
}
