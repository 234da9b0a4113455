package embedded

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
)

// Reopening flushes the first commit, so that only the manifest knows where it is.
func TestDamagedFileNeverHidesANode(t *testing.T) {
	memory := vfs.NewCrashableMem()
	for _, path := range []string{"/a", "/b"} {
		store, err := open("/m", memory)
		require.NoError(t, err)
		_, err = store.Commit(t.Context(), metadata.Create(path, []byte(path)))
		require.NoError(t, errors.Join(err, store.Close()))
	}
	names, err := memory.List("/m/store")
	require.NoError(t, err)
	for _, name := range names {
		info, err := memory.Stat("/m/store/" + name)
		require.NoError(t, err)
		for at := int64(0); at < info.Size(); at += 1 + info.Size()/16 {
			files, flipped := memory.CrashClone(vfs.CrashCloneCfg{}), make([]byte, 1)
			file, err := files.OpenReadWrite("/m/store/"+name, vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, _ = file.ReadAt(flipped, at)
			flipped[0] ^= 4
			_, err = file.WriteAt(flipped, at)
			require.NoError(t, errors.Join(err, file.Close()))
			store, err := open("/m", files)
			if err != nil {
				continue
			}
			for _, path := range []string{"/a", "/b"} {
				node, err := store.Get(t.Context(), path)
				require.True(t, string(node.Data) == path || err != nil && !errors.Is(err, metadata.ErrNotFound), "%s at %d: %s: %v", name, at, path, err)
			}
			_ = store.Close()
		}
	}
}
