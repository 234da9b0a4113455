package zookeeper

import (
	"encoding/binary"
	"fmt"
	"hash/adler32"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

// dataWithVersions is a ZooKeeper's data in which nodes have been set more often than a test could.
func dataWithVersions(t *testing.T, versions map[string]int32) (dir string) {
	var snapshot []byte
	put := func(values ...any) {
		for _, value := range values {
			if text, ok := value.(string); ok {
				snapshot = append(binary.BigEndian.AppendUint32(snapshot, uint32(len(text))), text...)
			} else {
				snapshot, _ = binary.Append(snapshot, binary.BigEndian, value)
			}
		}
	}
	// The header, no sessions, and no access lists.
	put([]byte("ZKSN"), int32(2), int64(-1), int32(0), int32(0))
	for _, path := range slices.Concat([]string{""}, slices.Sorted(maps.Keys(versions))) {
		// Its data, the open access list, two zxids and two times, three versions, its owner and one more zxid.
		put(path, "data", int64(-1), [4]int64{}, [3]int32{versions[path]}, [2]int64{})
	}
	put("/")
	put(int64(adler32.Checksum(snapshot)), "/")
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "snapshot.0"), snapshot, 0o600))
	return dir
}

func TestConditionsHoldWhereVersionsWrap(t *testing.T) {
	t.Parallel()
	ctx, server := harness.Context(t), harness.StartZooKeeper(t)
	server.RollBack(t, dataWithVersions(t, map[string]int32{"/old": 0, "/old/sign": math.MaxInt32 - 1, "/old/zero": -3, "/old/any": -1}))
	store := dial(t, server.URL("old"), 0)
	for _, path := range []string{"/sign", "/zero", "/any"} {
		for step := range 4 {
			node, err := store.Get(ctx, path)
			require.NoError(t, err)
			require.NotEmpty(t, node.Data)
			set := metadata.Set(path, fmt.Append(nil, step), node.Version)
			_, err = store.Commit(ctx, set)
			require.NoError(t, err, "%s at version %d", path, node.Version)
			_, err = store.Commit(ctx, set)
			require.ErrorIs(t, err, metadata.ErrConflict, "%s at version %d", path, node.Version)
		}
		_, err := store.Commit(ctx, metadata.Check(path, wildcardVersion))
		require.ErrorIs(t, err, metadata.ErrConflict)
	}
}
