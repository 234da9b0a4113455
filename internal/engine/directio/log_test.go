package directio

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestSyncedLogHasItsBytesAndThenZerosToTheEndOfTheSector(t *testing.T) {
	files, dir := Wrap(vfs.Default), t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(dir, "1.log")
	file := create(t, files, path)
	// The second log reuses the file of the first.
	for _, size := range []int{5*logBufferBytes + 77, 3*logBufferBytes + 5} {
		want := harness.RandomBytes(byte(size), size)
		check := func(length int) {
			got, err := os.ReadFile(path)
			require.NoError(t, err)
			padding := make([]byte, -length&(SectorBytes-1))
			require.True(t, bytes.HasPrefix(got, append(want[:length:length], padding...)), "after %d bytes", length)
		}
		for written := 0; written < size; {
			n, err := file.Write(want[written:min(size, written+random.IntN(1<<random.IntN(20)))])
			require.NoError(t, err)
			if written += n; random.IntN(2) == 0 && written < size {
				require.NoError(t, []func() error{file.Sync, file.SyncData}[random.IntN(2)]())
				check(written)
			}
		}
		require.NoError(t, file.Close())
		check(size)

		var err error
		file, err = files.ReuseForWrite(path, path+".log", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		path += ".log"
	}
	require.NoError(t, file.Close())
}

func TestFailureOfALogFailsAllAfterIt(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpFileWriteAt, errorfs.OpFileSyncData} {
		failing := true
		file := create(t, Wrap(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == kind && failing {
				return errorfs.ErrInjected
			}
			return nil
		}))), "1.log")
		_, err := file.Write([]byte{1})
		require.NoError(t, err)
		require.ErrorIs(t, file.SyncData(), errorfs.ErrInjected)
		failing = false
		_, err = file.Write([]byte{2})
		require.ErrorIs(t, err, errorfs.ErrInjected)
		require.ErrorIs(t, file.SyncData(), errorfs.ErrInjected)
		require.ErrorIs(t, file.Close(), errorfs.ErrInjected)
	}
}

func TestFewSyncsMakeANewLogGrow(t *testing.T) {
	file := create(t, Wrap(vfs.NewMem()), "1.log")
	sizes := map[int64]bool{}
	for range 4 * logFillBytes / 1000 {
		_, err := file.Write(make([]byte, 1000))
		require.NoError(t, errors.Join(err, file.SyncData()))
		info, err := file.Stat()
		require.NoError(t, err)
		sizes[info.Size()] = true
	}
	require.Len(t, sizes, 4)
}
