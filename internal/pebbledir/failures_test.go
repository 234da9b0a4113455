package pebbledir

import (
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

func TestAnOpenWithoutRoomForATableBacksOffAndGivesUp(t *testing.T) {
	var full atomic.Bool
	var attempts atomic.Int64
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpCreate && filepath.Ext(op.Path) == ".sst" {
			attempts.Add(1)
			return syscall.ENOSPC
		}
		return nil
	}))
	open := func() (*Dir, error) { return Open("/d", &pebble.Options{FS: files}, slog.New(slog.DiscardHandler)) }
	dir, err := open()
	require.NoError(t, err)
	require.NoError(t, dir.DB.Set([]byte("k"), []byte("v"), pebble.Sync))
	require.NoError(t, dir.Close())

	full.Store(true)
	_, err = open()
	require.ErrorContains(t, err, "its disk is full; make room")
	require.Less(t, attempts.Load(), int64(10))
	full.Store(false)
}
