package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// releaseCommit is the release that users upgrade from.
const releaseCommit = "88d30a7"

// Release returns the programs of the last release. It builds them once, from this repository's history.
func Release(t testing.TB) Programs {
	dir := cacheDir(t, "release-"+releaseCommit)
	lock, complete := flock.New(filepath.Join(dir, "lock")), filepath.Join(dir, "complete")
	require.NoError(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(complete); err == nil {
		return Programs(dir)
	}
	run := func(in, failure, name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = in
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s:\n%s", failure, output)
	}
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	run(Root(), "the release is built from commit "+releaseCommit+", which git cannot find here; use a clone with its history, or run `git fetch --unshallow`",
		"git", "archive", "--output", archive, releaseCommit)
	run(source, "cannot unpack the release", "tar", "-xf", archive)
	run(source, "cannot build the release", "go", "build", "-buildvcs=false", "-o", dir, "./cmd/...")
	require.NoError(t, os.WriteFile(complete, nil, 0o600))
	return Programs(dir)
}
