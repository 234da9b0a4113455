package embedded

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/conformance"
	"github.com/daybook-storage/daybook/test/harness"
)

func mustOpen(t *testing.T, dir string, files vfs.FS) metadata.Store {
	opened, err := open(dir, files)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Subject {
		dir, gate := t.TempDir(), harness.NewSyncGate(vfs.Default)
		s := mustOpen(t, dir, gate).(*store)
		return conformance.Subject{
			Store:  s,
			Reopen: func() metadata.Store { return mustOpen(t, dir, vfs.Default) },
			LoseReply: func(ops ...metadata.Op) error {
				reached, release := gate.Hold()
				defer release()
				ctx, giveUp := context.WithCancel(t.Context())
				go func() {
					<-reached
					giveUp()
				}()
				_, err := s.Commit(ctx, ops...)
				return err
			},
			ExpireSession: func() {
				require.NoError(t, s.lock(t.Context()))
				defer s.unlock()
				s.endSession()
			},
		}
	})
}

func TestCommitSurvivesPowerLoss(t *testing.T) {
	files := vfs.NewCrashableMem()
	_, err := mustOpen(t, "/new/dir", files).Commit(t.Context(), metadata.Create("/a", []byte("kept")))
	require.NoError(t, err)
	node, err := mustOpen(t, "/new/dir", files.CrashClone(vfs.CrashCloneCfg{})).Get(t.Context(), "/a")
	require.NoError(t, err)
	require.Equal(t, "kept", string(node.Data))
}

func TestStoreThatLostCommitsIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, vfs.Default)
	_, err := s.Commit(t.Context(), metadata.Create("/a", nil))
	require.NoError(t, err)
	_, err = Open(dir)
	require.ErrorIs(t, err, pebbledir.ErrInUse)
	require.NoError(t, s.Close())

	logs, err := filepath.Glob(filepath.Join(dir, pebbledir.StoreName, "*.log"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(logs[len(logs)-1], 0))
	_, err = Open(dir)
	require.ErrorContains(t, err, "it holds 0 of 1 commits")
}

func TestStoreWithoutItsCommitMarkIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(mark string) error{
		"missing": os.Remove,
		"damaged": func(mark string) error { return os.WriteFile(mark, []byte("not a commit mark at all"), 0o600) },
	} {
		for _, logBytes := range []int64{0, 100} {
			dir := t.TempDir()
			s := mustOpen(t, dir, vfs.Default)
			for i := range 10 {
				_, err := s.Commit(t.Context(), metadata.Create(fmt.Sprint("/", i), nil))
				require.NoError(t, err)
			}
			require.NoError(t, s.Close())
			logs, err := filepath.Glob(filepath.Join(dir, pebbledir.StoreName, "*.log"))
			require.NoError(t, err)
			require.NoError(t, os.Truncate(logs[len(logs)-1], logBytes))
			require.NoError(t, spoil(filepath.Join(dir, pebbledir.CommitMarkName)))
			for range 2 {
				_, err = Open(dir)
				require.ErrorIs(t, err, ErrDamaged, "a mark that is %s, and a log of %d bytes", name, logBytes)
			}
		}
	}
}
