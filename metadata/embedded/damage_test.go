package embedded

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata"
)

var storedPaths = []string{"/a", "/b"}

// filled reopens between commits. That flushes the first, so that only the manifest knows where it is.
func filled(t *testing.T, paths []string) *vfs.MemFS {
	memory := vfs.NewCrashableMem()
	for _, path := range paths {
		store, err := open("/m", memory)
		require.NoError(t, err)
		_, err = store.Commit(t.Context(), metadata.Create(path, []byte(path)))
		require.NoError(t, errors.Join(err, store.Close()))
	}
	return memory
}

func clone(memory *vfs.MemFS, unsyncedPercent int) *vfs.MemFS {
	return memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: rand.New(rand.NewPCG(1, 2))})
}

// crashesOfAnOpen is what a crash before each write of an open would leave.
func crashesOfAnOpen(t *testing.T, memory *vfs.MemFS, unsyncedPercent int) (crashes []*vfs.MemFS) {
	var mu sync.Mutex
	store, err := open("/m", errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			crashes = append(crashes, clone(memory, unsyncedPercent))
		}
		return nil
	})))
	require.NoError(t, err)
	require.NoError(t, store.Close())
	return crashes
}

// requireNothingHidden accepts a refusal, of the store or of a read.
func requireNothingHidden(t *testing.T, files vfs.FS, damage string) {
	store, err := open("/m", files)
	if err != nil {
		return
	}
	defer func() { _ = store.Close() }()
	for _, path := range storedPaths {
		node, err := store.Get(t.Context(), path)
		require.True(t, string(node.Data) == path || err != nil && !errors.Is(err, metadata.ErrNotFound), "%s: %s: %v", damage, path, err)
	}
}

// flipEach damages, one at a time, bytes all over the files whose names start with prefix.
func flipEach(t *testing.T, memory *vfs.MemFS, prefix string, places int64) {
	names, err := memory.List("/m/store")
	require.NoError(t, err)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }) {
		info, err := memory.Stat("/m/store/" + name)
		require.NoError(t, err)
		for at := info.Size() - 1; at >= 0; at -= 1 + info.Size()/places {
			files, flipped := clone(memory, 100), make([]byte, 1)
			file, err := files.OpenReadWrite("/m/store/"+name, vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, _ = file.ReadAt(flipped, at)
			flipped[0] ^= 4
			_, err = file.WriteAt(flipped, at)
			require.NoError(t, errors.Join(err, file.Close()))
			requireNothingHidden(t, files, fmt.Sprint(name, " flipped at ", at))
		}
	}
}

func TestDamagedFileNeverHidesANode(t *testing.T) { flipEach(t, filled(t, storedPaths), "", 16) }

// Whether Pebble would lose a table to the damage depends on its timing, so this asks for the refusal itself.
func TestManifestThatIsCutShortIsRefused(t *testing.T) {
	memory := filled(t, storedPaths)
	found, err := pebble.Peek("/m/store", memory)
	require.NoError(t, err)
	manifest, err := memory.Open(found.ManifestFilename)
	require.NoError(t, err)
	content, err := io.ReadAll(manifest)
	require.NoError(t, errors.Join(err, manifest.Close()))
	manifest, err = memory.Create(found.ManifestFilename, vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	_, err = manifest.Write(content[:len(content)-1])
	require.NoError(t, errors.Join(err, manifest.Close()))
	_, err = open("/m", memory)
	require.ErrorIs(t, err, pebbledir.ErrDamaged)
}

func TestManifestStaysGuardedWhileItIsReplaced(t *testing.T) {
	for _, crashed := range crashesOfAnOpen(t, filled(t, storedPaths), 100) {
		flipEach(t, crashed, "MANIFEST", 2)
	}
}

func TestStoreWithoutPebblesMarkerFileIsRefusedAndKept(t *testing.T) {
	memory := filled(t, storedPaths)
	names, err := memory.List("/m/store")
	require.NoError(t, err)
	marker := "/m/store/" + names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "marker.manifest") })]
	require.NoError(t, memory.Rename(marker, "/marker"))
	_, err = open("/m", memory)
	require.ErrorIs(t, err, pebbledir.ErrDamaged)
	require.NoError(t, memory.Rename("/marker", marker))
	after, err := memory.List("/m/store")
	require.NoError(t, err)
	require.ElementsMatch(t, names, after)
}

func TestStoreOpensAfterTwoCrashesInARow(t *testing.T) {
	for _, paths := range [][]string{nil, storedPaths} {
		for i, once := range crashesOfAnOpen(t, filled(t, paths), 100) {
			crashes := crashesOfAnOpen(t, once, 50+50*(i%2))
			for j := i % 5; j < len(crashes); j += 5 {
				store, err := open("/m", crashes[j])
				require.NoError(t, err, "crashes %d and %d", i, j)
				names, err := store.Children(t.Context(), "/")
				require.NoError(t, errors.Join(err, store.Close()))
				require.Len(t, names, len(paths))
			}
		}
	}
}
