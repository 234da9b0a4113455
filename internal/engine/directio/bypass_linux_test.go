package directio

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/test/harness"
)

func isDirect(t *testing.T, file vfs.File) bool {
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	require.NoError(t, err)
	return flags&unix.O_DIRECT != 0
}

func supportsDirect(dir string) bool {
	probe, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_CREATE|unix.O_DIRECT, 0o600)
	_ = probe.Close()
	return err == nil
}

func TestWritesBypassTheCacheAcrossSyncsWhereTheFileSystemCan(t *testing.T) {
	dir := t.TempDir()
	file := NewWriter(create(t, vfs.Default, filepath.Join(dir, "table")))
	_, err := file.Write(make([]byte, SectorBytes+1))
	require.NoError(t, errors.Join(err, file.SyncSectors()))
	require.Equal(t, supportsDirect(dir), isDirect(t, file))
	info, err := file.Stat()
	require.NoError(t, errors.Join(err, file.Close()))
	require.EqualValues(t, SectorBytes, info.Size())
}

func TestLogBypassesTheCacheWhereTheFileSystemCan(t *testing.T) {
	dir := t.TempDir()
	file := create(t, Wrap(vfs.Default), filepath.Join(dir, "1.log"))
	require.Equal(t, supportsDirect(dir), isDirect(t, file))
	require.NoError(t, file.Close())
}

// largeSectors refuses direct writes, as a device does whose sectors are larger than a write.
type largeSectors struct {
	vfs.File
	t *testing.T
}

func (f largeSectors) WriteAt(p []byte, offset int64) (int, error) {
	if isDirect(f.t, f.File) {
		return 0, unix.EINVAL
	}
	return f.File.WriteAt(p, offset)
}

func TestLogGoesThroughTheCacheIfDirectWritesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "1.log")
	file := newLogFile(largeSectors{create(t, vfs.Default, path), t}, 0)
	_, err := file.Write([]byte("record"))
	require.NoError(t, errors.Join(err, file.SyncData(), file.Close()))
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "record", string(bytes.TrimRight(stored, "\x00")))
}

func TestBlobFileKeepsNoReservedSpace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "1.blob")
	file := create(t, Wrap(vfs.Default), path)
	_, err := file.Write([]byte{1})
	require.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	require.Less(t, stat.Blocks*512, int64(blobWriteBytes/2))
}

// giveWay has the process's bulk work give way, and makes the test's end wait until that is over.
func giveWay(t *testing.T) {
	priority.NoteAppend()
	t.Cleanup(func() { harness.Await(t, "giving way ends", func() bool { return !priority.IsActive() }) })
}

type writeSizes struct {
	vfs.File
	all []int
}

func (f *writeSizes) Write(p []byte) (int, error) {
	f.all = append(f.all, len(p))
	return f.File.Write(p)
}

func TestWritesAreShortAndStayDirectWhileGivingWay(t *testing.T) {
	dir, want := t.TempDir(), harness.RandomBytes(1, 3*shortWriteBytes+99)
	path := filepath.Join(dir, "table")
	sizes := &writeSizes{File: create(t, vfs.Default, path)}
	file := NewWriter(sizes)
	_, err := file.Write(want[:2*shortWriteBytes+7])
	require.NoError(t, err)
	require.Zero(t, file.written)

	// Giving way ends by itself, and a slow machine may get no further before that.
	rest := want[2*shortWriteBytes+7:]
	for ; file.written == 0; rest = rest[1:] {
		giveWay(t)
		_, err = file.Write(rest[:1])
		require.NoError(t, err)
	}
	require.Equal(t, []int{2 * shortWriteBytes}, sizes.all, "what was gathered before is written at once")
	require.Equal(t, supportsDirect(dir), isDirect(t, file.File))
	_, err = file.Write(rest)
	require.NoError(t, errors.Join(err, file.Close()))
	require.True(t, string(want) == harness.ReadFile(t, path))
}

func TestLargeWritesBeginAtAStripeBoundary(t *testing.T) {
	const first = firstWriteBytes - SectorBytes
	path := filepath.Join(t.TempDir(), "table")
	sizes := &writeSizes{File: create(t, vfs.Default, path)}
	file := NewWriter(sizes)
	var want []byte
	for i, group := range []struct {
		size   int
		writes []int
	}{
		{SectorBytes, []int{SectorBytes}},
		{2 * stripeBytes, []int{2 * stripeBytes}},
		{2 * writeBytes, []int{first, writeBytes, writeBytes - first}},
		{stripeBytes - SectorBytes, []int{stripeBytes - SectorBytes}},
		{writeBytes, []int{writeBytes}},
	} {
		sizes.all = nil
		data := harness.RandomBytes(byte(i), group.size)
		want = append(want, data...)
		_, err := file.Write(data)
		require.NoError(t, errors.Join(err, file.SyncSectors()))
		require.Equal(t, group.writes, sizes.all)
	}
	require.NoError(t, file.Close())
	require.True(t, string(want) == harness.ReadFile(t, path))
}

func TestFileGetsHotLaterWhileGivingWay(t *testing.T) {
	traffic := &Traffic{}
	reader, err := OpenReader(vfs.Default, harness.WriteFile(t, filepath.Join(t.TempDir(), "table"), string(make([]byte, directBytes))), traffic)
	require.NoError(t, err)
	defer reader.Close()
	harness.Await(t, "earlier passes do not suffice", func() bool {
		giveWay(t)
		*traffic = Traffic{since: time.Now(), loaded: hotPasses * directBytes}
		return reader.prefersDirect(directBytes)
	})
	traffic.cached = directBytes
	require.False(t, reader.prefersDirect(directBytes), "what is cached is still used")
}

func TestOnlySmallReadsAndFilesThatAreReadRepeatedlyGoThroughTheCache(t *testing.T) {
	dir, want := t.TempDir(), harness.RandomBytes(1, MaxDirectBytes-9)
	reader, err := OpenReader(vfs.Default, harness.WriteFile(t, filepath.Join(dir, "table"), string(want)), &Traffic{})
	require.NoError(t, err)
	defer reader.Close()
	for pass := 1; pass <= hotPasses+2; pass++ {
		for _, size := range []int{directBytes - 1, len(want)} {
			got, err := reader.Load(0, int64(size))
			require.NoError(t, err)
			require.True(t, bytes.Equal(want[:size], got))
			require.Equal(t, supportsDirect(dir) && size >= directBytes && pass <= hotPasses, isDirect(t, reader.file), "pass %d", pass)
		}
	}
}
