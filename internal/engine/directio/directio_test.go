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

// More files are open at once than there are buffers or windows.
func TestFilesReadBackWhateverTheSizesOfWritesAndReads(t *testing.T) {
	files, dir := Wrap(vfs.Default), t.TempDir()
	sizes := []int{0, 1, blockBytes - 1, blockBytes, windowBytes, writeBytes, writeBytes + 1, 2*writeBytes + blockBytes + 7}
	var group errgroup.Group
	for seed := range 2 * windowCount {
		path := filepath.Join(dir, fmt.Sprint(seed, []string{".sst", ".blob"}[seed/len(sizes)%2]))
		file, want := create(t, files, path), harness.RandomBytes(byte(seed), sizes[seed%len(sizes)])
		group.Go(func() error {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for rest := want; len(rest) > 0; {
				n, err := file.Write(rest[:min(len(rest), random.IntN(1<<random.IntN(22)))])
				if rest = rest[n:]; err == nil && random.IntN(40) == 0 {
					err = file.SyncData()
				}
				assert.NoError(t, err)
			}
			assert.NoError(t, file.Close())
			plain, _ := os.ReadFile(path)
			assert.True(t, bytes.Equal(want, plain), path)

			file, err := files.Open(path)
			if err != nil {
				return err
			}
			for range 20 {
				got, offset := make([]byte, 1+random.IntN(1<<random.IntN(21))), random.IntN(len(want)+2)
				expected := want[min(offset, len(want)):min(offset+len(got), len(want))]
				n, err := file.ReadAt(got, int64(offset))
				assert.True(t, bytes.Equal(expected, got[:n]), "%d bytes at %d of %s", len(got), offset, path)
				assert.Equal(t, n < len(got), errors.Is(err, io.EOF), err)
			}
			whole, err := io.ReadAll(file)
			assert.True(t, bytes.Equal(want, whole), path)
			return errors.Join(err, file.Close())
		})
	}
	require.NoError(t, group.Wait())
	require.Len(t, freeBuffers().buffers, writeBuffers)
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

func TestOnlyASequentialReadLoadsAhead(t *testing.T) {
	var w windows
	for _, read := range []struct{ offset, start, end int64 }{
		{3*blockBytes + 1, 3 * blockBytes, 4 * blockBytes},
		{4 * blockBytes, 4 * blockBytes, 4*blockBytes + windowBytes},
		{6 * blockBytes, 4 * blockBytes, 4*blockBytes + windowBytes},
		{blockBytes - 1, 0, 2 * blockBytes},
	} {
		_, got := w.assign(1, read.offset, 100)
		require.Equal(t, span{1, read.start, read.end}, got)
	}
}

func TestPassesFarApartDoNotAddUp(t *testing.T) {
	var d loadCounter
	now := time.Now()
	require.EqualValues(t, 1, d.add(1, now))
	require.EqualValues(t, 3, d.add(2, now.Add(hotSpan)))
	require.EqualValues(t, 4, d.add(4, now.Add(hotSpan+1)))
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

// oldDisk has one bad sector, and refuses to read at a file's end.
type oldDisk struct {
	vfs.File
	content []byte
	bad     int
}

func (oldDisk) Fd() uintptr { return vfs.InvalidFd }

func (d oldDisk) ReadAt(p []byte, offset int64) (int, error) {
	if int(offset) <= d.bad && d.bad < int(offset)+len(p) {
		return 0, syscall.EIO
	} else if n := copy(p, d.content[offset:]); n < len(p) {
		return n, syscall.EINVAL
	}
	return len(p), nil
}

func TestBadSectorHidesNoOther(t *testing.T) {
	disk := oldDisk{content: harness.RandomBytes(1, 5*sectorBytes+9), bad: 2 * sectorBytes}
	file := newReader(disk, writeBytes)
	for offset := 0; offset < len(disk.content); offset += sectorBytes {
		got := make([]byte, 9)
		if _, err := file.ReadAt(got, int64(offset)); offset == disk.bad {
			require.ErrorIs(t, err, syscall.EIO)
		} else {
			require.NoError(t, err)
			require.Equal(t, disk.content[offset:][:9], got)
		}
	}
}
