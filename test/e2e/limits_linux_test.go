package e2e

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// inShell runs a script in user and mount namespaces of its own. There "$@" is the server, and $MOUNT the parent of its directory.
func inShell(t *testing.T, server *harness.Bookie, script string) {
	command := exec.CommandContext(t.Context(), "unshare", slices.Concat([]string{"--map-root-user", "--mount", "sh", "-ec", script, "sh"},
		harness.Command(t, "bookie", server.Args...).Args)...)
	command.Env = append(command.Environ(), "MOUNT="+filepath.Dir(server.Dir))
	server.Process = harness.Start(t, command)
}

func TestAServerFitsItsFilesAndConnectionsToItsLimit(t *testing.T) {
	t.Parallel()
	ctx, server := harness.Context(t), harness.NewBookie(t, "standalone")
	inShell(t, server, `ulimit -n 256; exec "$@"`)
	require.Error(t, server.Wait())
	require.Contains(t, server.Output(), "may open 256 files, and needs at least 512")

	inShell(t, server, `ulimit -n 512; exec "$@"`)
	server.AwaitOutput(t, harness.ReadyText)
	client, data := dial(t, server), harness.RandomBytes(1, 1<<20)
	handle, err := client.Create(ctx, "s", tier2.CreateOptions{})
	require.NoError(t, err)
	for range 600 {
		idle, err := new(net.Dialer).DialContext(ctx, "tcp", server.Address)
		if err == nil {
			t.Cleanup(func() { _ = idle.Close() })
		}
	}
	server.AwaitOutput(t, "refused a connection")
	// Each write becomes a table of its own.
	const tables = 520
	for range tables {
		_, err := client.Append(ctx, handle, data)
		require.NoError(t, err)
	}
	for table := range int64(tables) {
		_, err := client.Read(ctx, handle, table<<20, data[:1])
		require.NoError(t, err)
	}
	require.NotContains(t, server.Output(), "too many open files")
}

func TestAServerSaysWhyItsDiskKeepsItFromStarting(t *testing.T) {
	const small = `mount -t tmpfs -o size=200m%s small "$MOUNT"; `
	for want, script := range map[string]string{
		"it is on a read-only mount": fmt.Sprintf(small, ",ro") + `exec "$@"`,
		"its disk is full":           fmt.Sprintf(small, "") + `cat /dev/zero >"$MOUNT/hog" || exec "$@"`,
	} {
		server := harness.NewBookie(t, "standalone")
		inShell(t, server, script)
		require.Error(t, server.Wait())
		require.Contains(t, server.Output(), want)
	}
}
