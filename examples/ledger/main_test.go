package main

import (
	"crypto/rand"
	"log"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

// blockOfPage returns the first code block in this language in docs/ledgers.md.
func blockOfPage(t *testing.T, language string) string {
	page := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "ledgers.md"))
	match := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(page)
	require.NotNil(t, match)
	return match[1]
}

// startOnZooKeeper starts three bookies on a real ZooKeeper, and returns the URL of their metadata.
func startOnZooKeeper(t *testing.T) string {
	url := harness.SharedZooKeeper(t).URL(rand.Text())
	store, err := zookeeper.Dial(harness.Context(t), url, zookeeper.Options{SessionTimeout: harness.Patience})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	inproc.StartOn(t, store, 3)
	return url
}

func printsWhatThePageShows(t *testing.T, url string) {
	var out strings.Builder
	require.NoError(t, run(harness.Context(t), url, log.New(&out, "", 0)))
	require.Equal(t, blockOfPage(t, "text"), out.String())
}

func TestExampleRunsOnItsOwnCluster(t *testing.T) { printsWhatThePageShows(t, "") }

func TestExampleRunsOnZooKeeper(t *testing.T) { printsWhatThePageShows(t, startOnZooKeeper(t)) }

func TestThePagesProgramRuns(t *testing.T) {
	source := strings.Replace(blockOfPage(t, "go"), "zk://127.0.0.1:2181/daybook", startOnZooKeeper(t), 1)
	require.NotContains(t, source, ":2181/", "the program must reach only this test's cluster")
	command := exec.CommandContext(t.Context(), "go", "run", harness.WriteFile(t, filepath.Join(t.TempDir(), "main.go"), source))
	command.Dir = harness.Root()
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "entry 0: hello\n")
}
