package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// onSmallDisk starts a standalone server on a filesystem of its own, which only it can see.
// The path returned leads there.
func onSmallDisk(t *testing.T, size string, flags ...string) (*harness.Bookie, string) {
	server := harness.NewBookie(t, "standalone", flags...)
	inShell(t, server, `mount -t tmpfs -o size=`+size+` small "$MOUNT"; exec "$@"`)
	server.AwaitOutput(t, harness.ReadyText)
	return server, fmt.Sprint("/proc/", server.Cmd.Process.Pid, "/root", filepath.Dir(server.Dir))
}

func TestFullFilesystem(t *testing.T) {
	t.Parallel()
	server, mount := onSmallDisk(t, "700m", "--disk-reserve", "192MiB", "--tier1-reserve", "128MiB")
	ctx, ctl, client := harness.Context(t), server.Ledgerctl(t), dial(t, server)
	ctl.Run("kept", "segment", "put", "small", "-")
	// A compaction takes room and gives it back, so one refusal does not show a lasting state.
	fillUntil := func(state string, write func() error) {
		harness.Await(t, "the bookie is "+state, func() bool {
			var err error
			for err == nil {
				err = write()
			}
			require.ErrorIs(t, err, tier2.ErrStorageFull)
			return strings.Contains(run(ctl, "bookie ls"), " "+state+" ")
		})
	}

	bulk, err := client.Create(ctx, "bulk", tier2.CreateOptions{})
	require.NoError(t, err)
	block, blocks := harness.RandomBytes(1, 4<<20), 0
	fillUntil("tier1_only", func() error {
		_, err := client.Append(ctx, bulk, block)
		if err == nil {
			blocks++
		}
		return err
	})

	logs, err := tier1.Dial(ctx, []string{server.Address}, tier1.Options{})
	require.NoError(t, err)
	defer logs.Close()
	log, err := logs.Open(ctx, "wal", tier1.OpenOptions{})
	require.NoError(t, err)
	records := -1
	for ; err == nil; records++ {
		_, err = log.Append(ctx, block[:1<<20])
	}
	require.ErrorIs(t, err, tier1.ErrStorageFull)
	require.Positive(t, records, "a log goes on where segments are refused")

	// Another program takes the very last byte, and keeps it. The server is paused, or the
	// program could take the ballast's space too, after which nothing can be written.
	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGSTOP))
	require.FileExists(t, filepath.Join(mount, "data", "ballast"))
	hog, err := os.Create(filepath.Join(mount, "hog"))
	require.NoError(t, err)
	for err == nil {
		_, err = hog.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NoError(t, errors.Join(hog.Close(), server.Cmd.Process.Signal(syscall.SIGCONT)))
	harness.Await(t, "the ballast is dropped", func() bool { _, err := os.Stat(filepath.Join(mount, "data", "ballast")); return err != nil })

	require.Equal(t, "kept", run(ctl, "segment cat small"))
	require.True(t, run(ctl, "segment cat bulk") == strings.Repeat(string(block), blocks), "every acknowledged write, and no part of the refused one")
	run(ctl, "log rm wal")
	run(ctl, "segment rm bulk")
	harness.Await(t, "the bookie is writable", func() bool { return statusOf(ctl).WritableBookies == 1 })
	ctl.Run(" and more", "segment", "append", "small", "-")
	require.Equal(t, "kept and more", run(ctl, "segment cat small"))
	require.False(t, server.Exited())
}

func TestStandaloneStartsOnADiskThatAnotherProgramHasFilled(t *testing.T) {
	server, ctl := standalone(t)
	ctl.Run("kept", "segment", "put", "s", "-")
	server.Kill()
	inShell(t, server, `mount -t tmpfs -o size=200m small "$MOUNT"; cp -a "`+harness.CopyDir(t, server.Dir)+`" "$MOUNT/data"
		fallocate -l 32m "$MOUNT/data/ballast"; cat /dev/zero >"$MOUNT/hog" || exec "$@"`)
	harness.AwaitServing(t, server)
	require.Equal(t, "kept", run(ctl, "segment cat s"))
}
