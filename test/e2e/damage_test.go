package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestDamageIsCountedListedAndGivenUp(t *testing.T) {
	page := harness.Address(t)
	server, ctl := standalone(t, "--http", page)
	const hostile = "holed\x1b[2J"
	ctl.Run("0123", "segment", "put", hostile, "-")
	ctl.Run("456", "segment", "append", hostile, "-")
	ctl.Run("789", "segment", "put", "headless", "-")
	ctl.Run("one\ntwo\n", "log", "append", "journal")
	ctl.Run("one\n", "log", "append", "lost")
	require.Equal(t, "No segment or log is damaged.\n", run(ctl, "cluster damage"))
	require.JSONEq(t, `{"damage": [], "undecodable_records": []}`, run(ctl, "cluster damage --json"))

	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait())
	store, err := embedded.Open(filepath.Join(server.Dir, "metadata"))
	require.NoError(t, err)
	paths := func(tree cluster.Tree) (paths []string) {
		ids, err := tree.List(t.Context(), store, 0, 100)
		require.NoError(t, err)
		for _, id := range ids {
			paths = append(paths, tree.Path(id))
		}
		return paths
	}
	ledgers, segments, logs := paths(cluster.Ledgers), paths(cluster.Segments), paths(cluster.Logs)
	hole, garbled, head, logHead := ledgers[0], ledgers[3], segments[1], logs[1]
	garbage := []byte("\xff garbage")
	_, err = store.Commit(t.Context(), metadata.Delete(hole, metadata.AnyVersion), metadata.Set(garbled, garbage, metadata.AnyVersion),
		metadata.Set(head, garbage, metadata.AnyVersion), metadata.Set(logHead, garbage, metadata.AnyVersion))
	require.NoError(t, err)
	require.NoError(t, store.Close())
	harness.StartBookies(t, server)

	require.Regexp(t, `damaged segments +2 .*\ndamaged logs +2 .*\nundecodable records +3 `, run(ctl, "cluster status"))
	require.Contains(t, run(ctl, "cluster status --json"), `"damaged_segments": 2`)
	checked, _, err := ctl.Try(strings.NewReader(""), "cluster", "check")
	require.Error(t, err)
	require.Regexp(t, `failed +follow the chains +2 of the segments and 2 of the logs`, checked)
	require.Contains(t, checked, "`ledgerctl cluster damage`")
	listed := run(ctl, "cluster damage")
	require.NotContains(t, listed, "\x1b")
	require.Regexp(t, `segment +holed\S+ +offsets 0 up to 4 +ledger \d+ has no record +`+hole, listed)
	require.Regexp(t, `log +journal +addresses 1 through 2 +ledger \d+ cannot be decoded +`+garbled, listed)
	var found struct{ Damage []map[string]any }
	ctl.JSON(&found, "cluster", "damage")
	require.Equal(t, map[string]any{
		"kind": "segment", "name": "headless", "start": 0.0, "end": nil, "cause": "undecodable", "path": head, "detail": "its head cannot be decoded",
	}, found.Damage[0])
	require.Regexp(t, `\n\d+ +undecodable .*`+garbled+`\n\d+ +closed`, run(ctl, "ledger ls"))
	require.Regexp(t, `\nheadless +unreadable .*\nholed\S+ +7 `, run(ctl, "segment ls"))
	require.Regexp(t, `\njournal +2 .*\nlost +unreadable `, run(ctl, "log ls"))
	code, body := httpGet(t, "http://"+page)
	require.Equal(t, 200, code)
	require.Contains(t, body, "2 of the segments and 2 of the logs")
	require.Contains(t, body, ">headless</a>")
	harness.Await(t, "the auditor counts the damage", func() bool {
		_, scrape := httpGet(t, "http://"+page+"/metrics")
		lines := strings.Split(scrape, "\n")
		return slices.Contains(lines, "daybook_cluster_segments_damaged 2") && slices.Contains(lines, "daybook_cluster_logs_damaged 2")
	})

	garbledID, _ := cluster.Ledgers.ID(garbled)
	refuses(t, ctl, map[string]string{
		"metadata rm " + garbled:               "the bookies may erase its entries",
		"metadata rm --yes " + segments[0]:     "can be decoded",
		"metadata rm --yes " + hole:            "truncate past the hole",
		"segment rm headless":                  "Run `ledgerctl cluster damage`",
		"metadata rm --yes headless":           "`ledgerctl cluster damage` lists the paths",
		fmt.Sprintf("ledger rm %d", garbledID): "ledgerctl metadata rm " + garbled,
	})
	for _, path := range []string{garbled, head, logHead} {
		require.Contains(t, run(ctl, "metadata rm --yes "+path), "removed "+path)
	}
	ctl.Run("", "segment", "truncate", hostile, "4")
	run(ctl, "log truncate journal 2")
	require.Equal(t, "456", ctl.Run("", "segment", "cat", hostile))
	require.Equal(t, "No segment or log is damaged.\n", run(ctl, "cluster damage"))
	run(ctl, "cluster check")
}
