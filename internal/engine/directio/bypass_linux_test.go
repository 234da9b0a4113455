package directio

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestTablesBypassTheCacheWhereTheFileSystemCan(t *testing.T) {
	dir := t.TempDir()
	isDirect := func(file vfs.File) bool {
		defer func() { require.NoError(t, file.Close()) }()
		flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
		require.NoError(t, err)
		return flags&unix.O_DIRECT != 0
	}
	probe, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_CREATE|unix.O_DIRECT, 0o600)
	_ = probe.Close()
	for name, want := range map[string]bool{"1.sst": err == nil, "2.blob": err == nil, "3.log": false} {
		files, path := Wrap(vfs.Default), filepath.Join(dir, name)
		require.Equal(t, want, isDirect(create(t, files, path)), name)
		file, err := files.Open(path)
		require.NoError(t, err)
		require.Equal(t, want, isDirect(file), name)
	}
}

func TestBlobFileKeepsNoReservedSpace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "1.blob")
	file := create(t, Wrap(vfs.Default), path)
	_, err := file.Write([]byte{1})
	require.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	require.Less(t, stat.Blocks*512, int64(writeBytes/2))
}

func TestOnlyAFileThatIsReadRepeatedlyGoesThroughTheCache(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "1.sst"), harness.RandomBytes(1, 2*windowCount*windowBytes+9)
	require.NoError(t, os.WriteFile(path, want, 0o600))
	file, err := Wrap(vfs.Default).Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	for pass := 1; pass <= hotPasses+2; pass++ {
		got, err := io.ReadAll(io.NewSectionReader(file, 0, int64(len(want))))
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got))
		require.Equal(t, pass > hotPasses, file.(*reader).hot.Load(), "pass %d", pass)
	}
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	require.NoError(t, err)
	require.Zero(t, flags&unix.O_DIRECT)
}
