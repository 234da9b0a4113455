//go:build python

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

// `make test-python` prepares the interpreter and the generated code.
func TestPythonExample(t *testing.T) {
	server, ctl := standalone(t)
	data, file := harness.RandomBytes(1, 5<<20+1), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, data, 0o600))
	for _, want := range []string{"read back 5242881 bytes, identical", `ALREADY_EXISTS: segment "s"`} {
		command := exec.CommandContext(t.Context(), "./.cache/python/bin/python", "examples/python/segment.py", "--server", server.Address, "s", file)
		command.Dir = harness.Root()
		harness.Start(t, command).AwaitOutput(t, want)
	}
	require.True(t, run(ctl, "segment cat s") == string(data))
}
