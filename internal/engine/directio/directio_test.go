package directio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/test/harness"
)

func create(t *testing.T, files vfs.FS, path string) vfs.File {
	file, err := files.Create(path, vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	return file
}

// More files are open at once than there are buffers.
func TestFilesReadBackWhateverTheSizesOfWritesAndReads(t *testing.T) {
	dir := t.TempDir()
	sizes := []int{1, SectorBytes - 1, SectorBytes, MaxDirectBytes, writeBytes, writeBytes + 1, 2*writeBytes + SectorBytes + 7}
	var group errgroup.Group
	for seed := range 2 * writeBuffers {
		path := filepath.Join(dir, fmt.Sprint(seed))
		file, want := NewWriter(create(t, vfs.Default, path)), harness.RandomBytes(byte(seed), sizes[seed%len(sizes)])
		group.Go(func() error {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for rest := want; len(rest) > 0; {
				n, err := file.Write(rest[:min(len(rest), random.IntN(1<<random.IntN(22)))])
				if rest = rest[n:]; err == nil && random.IntN(10) == 0 {
					err = []func() error{file.SyncData, file.SyncSectors, file.SyncSectors}[random.IntN(3)]()
				}
				assert.NoError(t, err)
			}
			assert.NoError(t, file.Close())
			plain, _ := os.ReadFile(path)
			assert.True(t, bytes.Equal(want, plain), path)

			reader, err := OpenReader(vfs.Default, path, &Traffic{})
			if err != nil {
				return err
			}
			defer reader.Close()
			for range 20 {
				start := random.IntN(len(want))
				end := min(start+1+random.IntN(1<<(10+random.IntN(12))), len(want)+random.IntN(2))
				got, err := reader.Load(int64(start), int64(end))
				if end > len(want) {
					assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
				} else {
					assert.True(t, err == nil && bytes.Equal(want[start:end], got), "%d to %d of %s: %v", start, end, path, err)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.Len(t, freeWriteBuffers().buffers, writeBuffers)
	require.Len(t, freeReadBuffers().buffers, readBuffers)
}

func TestFailedWriteFailsEverySyncAfterIt(t *testing.T) {
	failing := true
	file := create(t, Wrap(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && failing {
			return errorfs.ErrInjected
		}
		return nil
	}))), "1.blob")
	_, err := file.Write(make([]byte, writeBytes))
	require.ErrorIs(t, err, errorfs.ErrInjected)
	failing = false
	for _, end := range []func() error{file.Sync, file.SyncData, file.Close} {
		require.ErrorIs(t, end(), errorfs.ErrInjected)
	}
}

// scribblingFile changes what it is given to write, as a vfs.File may.
type scribblingFile struct{ vfs.File }

func (f scribblingFile) Write(p []byte) (int, error) {
	defer clear(p)
	return f.File.Write(p)
}

func TestWriterWithoutABufferLeavesItsCallersBytesAlone(t *testing.T) {
	file, data := &Writer{File: scribblingFile{create(t, vfs.NewMem(), "table")}}, []byte("entry")
	_, err := file.Write(data)
	require.NoError(t, errors.Join(err, file.Close()))
	require.Equal(t, "entry", string(data))
}

func TestPassesFarApartDoNotAddUp(t *testing.T) {
	var d Traffic
	now := time.Now()
	require.False(t, d.add(1, 1, 2, now))
	require.True(t, d.add(2, 1, 2, now.Add(hotPeriod)))
	require.False(t, d.add(2, 1, 2, now.Add(hotPeriod+1)))
}

func TestFileThatHasOnlyJustGotHotIsNotCachedOnceMorePassesAreNeeded(t *testing.T) {
	var d Traffic
	now := time.Now()
	require.False(t, d.add(200, 100, 2, now))
	require.True(t, d.add(1, 100, 2, now))
	require.False(t, d.add(1, 100, 8, now))
	require.True(t, d.add(99, 100, 2, now))
	require.True(t, d.add(1, 100, 8, now), "all of it is cached by now")
}

func TestFullDiskFailsTheFirstWriteToABlobFile(t *testing.T) {
	file := create(t, Wrap(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFilePreallocate {
			return syscall.ENOSPC
		}
		return nil
	}))), "1.blob")
	_, err := file.Write([]byte{1})
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorIs(t, file.Close(), syscall.ENOSPC)
}
