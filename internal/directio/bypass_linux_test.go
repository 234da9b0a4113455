package directio

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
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
