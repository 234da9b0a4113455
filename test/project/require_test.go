package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestMakeTestNamesWhatIsMissingBeforeItStarts(t *testing.T) {
	// The only programs on this path are make and go.
	bin := t.TempDir()
	for _, name := range []string{"make", "go"} {
		program, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(program, filepath.Join(bin, name)))
	}
	command := exec.CommandContext(harness.Context(t), "make", "test")
	command.Dir = harness.Root()
	command.Env = append(os.Environ(), "PATH="+bin, "CC=gcc", "MAKEFLAGS=")
	output, err := command.CombinedOutput()

	require.Error(t, err)
	require.Contains(t, string(output), "java, to run ZooKeeper")
	require.Contains(t, string(output), "sudo apt-get install build-essential default-jdk-headless maven\n")
	require.NotContains(t, string(output), "go test")
}
