package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/test/harness"
)

const (
	wentBack    = "the metadata has gone back in time"
	allRestored = "every acknowledged change is back"
)

// startWithFront starts three servers on a ZooKeeper of their own. The last is the front.
func startWithFront(t *testing.T) (c *harness.Cluster, f *front, url string) {
	c = harness.StartCluster(t, 2, "--session-timeout", "4s")
	url = c.ZooKeeper.URL("daybook")
	f = newFront(t, "serve", "--metadata", url, "--session-timeout", "4s")
	harness.StartBookies(t, f.Bookie)
	c.Bookies = append(c.Bookies, f.Bookie)
	return c, f, url
}

// awaitRepairs first shortens the repair delay. A server that has ended in the middle of a merge has left an open
// ledger, which repair recovers only after that delay.
func (f *front) awaitRepairs() {
	run(f.ctl, "config set repair-delay 2s")
	awaitReplicated(f.ctl.T, f.ctl)
}

func TestClusterOutlivesARolledBackZooKeeper(t *testing.T) {
	t.Parallel()
	c, f, url := startWithFront(t)

	t.Log("the servers are left running, under writes")
	finish := keepWriting(t, addresses(c.Bookies), harness.Patience)
	first := prepareChanges(f, 1)
	copied := c.ZooKeeper.CopyData(t)
	first.apply()
	require.Contains(t, f.ctl.Fail("", "metadata", "restore", "--metadata", url), "in use by this very cluster")
	c.ZooKeeper.RollBack(t, copied)
	harness.AwaitHalted(t, c.Bookies...)
	f.requireHalted(wentBack)
	require.Contains(t, f.ctl.Restore("--metadata", url), allRestored)
	harness.AwaitServing(t, c.Bookies...)
	first.check()
	finish()(c.Bookies[0])
	require.Contains(t, run(f.ctl, "cluster check"), "a restore is not confirmed")
	f.confirm()

	t.Log("the servers are restarted, and the restore is given a backup that is as old as ZooKeeper's copy")
	second, file := prepareChanges(f, 2), filepath.Join(t.TempDir(), "daybook.backup")
	require.Regexp(t, `saved \d+ segments, \d+ logs and \d+ ledgers`, run(f.ctl, "metadata backup "+file))
	copied = c.ZooKeeper.CopyData(t)
	second.apply()
	for _, server := range c.Bookies {
		require.NotContains(t, server.Output(), "new incarnation")
		server.Kill()
	}
	c.ZooKeeper.RollBack(t, copied)
	for _, server := range c.Bookies {
		server.Launch(t)
	}
	harness.AwaitHalted(t, c.Bookies...)
	f.requireHalted(wentBack)
	for _, server := range c.Bookies {
		require.NotContains(t, server.Output(), harness.ReadyText, "it has served the old metadata")
	}
	require.Contains(t, f.ctl.Restore(file, "--metadata", url), allRestored)
	harness.AwaitServing(t, c.Bookies...)
	second.check()
	f.confirm()
	f.awaitRepairs()
	for _, server := range c.Bookies {
		require.NotContains(t, server.Output(), "new incarnation")
	}
}

func TestClusterOutlivesAWipedZooKeeperAndALostBookieWithNoBackup(t *testing.T) {
	t.Parallel()
	c, f, url := startWithFront(t)
	changed := prepareChanges(f, 1)
	changed.apply()
	lost, late := c.Bookies[0], c.Bookies[1]
	lost.Kill()
	require.NoError(t, os.RemoveAll(lost.Dir))
	c.ZooKeeper.Wipe(t)
	harness.AwaitHalted(t, late)
	f.requireHalted("metadata is gone")

	// One bookie alone may lack a change, so the restore waits for a second.
	late.Kill()
	restore := harness.Start(t, f.ctl.Command("metadata", "restore", "--metadata", url, "--settle", "0"))
	restore.AwaitOutput(t, "bookie "+late.Address)
	late.Launch(t)
	require.NoError(t, restore.Wait(), restore.Output())
	require.Contains(t, restore.Output(), "with 2 bookies; "+allRestored)
	harness.AwaitServing(t, late, f.Bookie)

	// A new ledger needs three bookies.
	harness.StartBookies(t, lost)
	changed.check()
	f.confirm()
	f.awaitRepairs()
	require.NotContains(t, late.Output()+f.Output(), "new incarnation")
}

// One directory meets each harm in turn, so the later restores also start from an earlier one's journal.
func TestStandaloneOutlivesHarmToItsMetadata(t *testing.T) {
	t.Parallel()
	f := newFront(t, "standalone")
	dir := filepath.Join(f.Dir, "metadata")
	harness.StartBookies(t, f.Bookie)
	require.Contains(t, f.ctl.Fail("", "metadata", "restore"), "nothing to restore")
	for i, harm := range []struct {
		name, reason string
		do           func(older string)
	}{
		{"an older copy is put back", wentBack, func(older string) {
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.CopyFS(dir, os.DirFS(older)))
		}},
		{"it is missing", "is gone", func(string) { require.NoError(t, os.RemoveAll(dir)) }},
		{"its log is cut short", "the store is damaged", func(string) { halveLogs(t, dir) }},
		{"its log is cut short, and its mark is missing", pebbledir.CommitMarkName, func(string) {
			halveLogs(t, dir)
			require.NoError(t, os.Remove(filepath.Join(dir, pebbledir.CommitMarkName)))
		}},
	} {
		t.Log(harm.name)
		changed := prepareChanges(f, i+1)
		f.Stop(t)
		older := harness.CopyDir(t, dir)
		harness.StartBookies(t, f.Bookie)
		changed.apply()
		f.Kill()
		harm.do(older)
		f.Launch(t)
		f.requireHalted(harm.reason)
		require.NotContains(t, f.Output(), harness.ReadyText)
		require.Contains(t, f.ctl.Restore(), allRestored)
		harness.AwaitServing(t, f.Bookie)
		changed.check()
		f.confirm()
	}
}

// halveLogs cuts the last commits off an embedded store's write-ahead logs.
func halveLogs(t *testing.T, dir string) {
	logs, err := filepath.Glob(filepath.Join(dir, pebbledir.StoreName, "*.log"))
	require.NoError(t, err)
	require.NotEmpty(t, logs)
	for _, log := range logs {
		info, err := os.Stat(log)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(log, info.Size()/2))
	}
}
