package e2e

import (
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

const waitingText = "waiting to start"

func TestBookiesOnBareMountPointsWaitAndTheirDisksComeBackWhole(t *testing.T) {
	t.Parallel()
	probe := harness.Address(t)
	bookies := startOn(t, rand.Text(), []string{"--http", probe}, nil, nil)
	ctl := bookies[0].Ledgerctl(t)
	ctl.Run("in an open ledger", "segment", "put", "s", "-")
	for _, b := range bookies {
		b.Kill()
		require.NoError(t, os.Rename(b.Dir, b.Dir+".disk"))
	}
	for _, b := range bookies {
		b.Launch(t)
	}
	for _, b := range bookies {
		b.AwaitOutput(t, "start this one with --new-disk")
	}
	status, body := httpGet(t, "http://"+probe+"/readyz")
	require.Equal(t, http.StatusServiceUnavailable, status)
	require.Contains(t, body, "1 ledgers would have no copy")
	require.Contains(t, ctl.Fail("x", "segment", "put", "new", "-", "--patience", "1ms"), "mount that disk")

	// The operator consents too soon.
	for _, b := range bookies {
		b.Stop(t)
		b.Launch(t, "--new-disk")
	}
	harness.AwaitServing(t, bookies...)
	require.Contains(t, ctl.Fail("", "segment", "cat", "s"), "lost its state")

	for _, b := range bookies {
		b.Kill()
		require.NoError(t, os.RemoveAll(b.Dir))
		require.NoError(t, os.Rename(b.Dir+".disk", b.Dir))
	}
	harness.StartBookies(t, bookies...)
	require.Contains(t, bookies[0].Output(), "disk is back")
	require.Equal(t, "in an open ledger", run(ctl, "segment cat s"))
	awaitReplicated(t, ctl)
	run(ctl, "cluster check")
}

func TestAnEmptyBookieJoinsByItselfOnceTheOthersCanRefillIt(t *testing.T) {
	t.Parallel()
	bookies := startOn(t, rand.Text(), nil, nil, nil)
	ctl := bookies[0].Ledgerctl(t)
	ctl.Run("abc", "segment", "put", "s", "-")
	bookies[1].Kill()
	bookies[2].Kill()
	require.NoError(t, os.RemoveAll(bookies[2].Dir))
	bookies[2].Launch(t)
	bookies[2].AwaitOutput(t, waitingText)
	harness.StartBookies(t, bookies[1])
	harness.AwaitServing(t, bookies[2])
	awaitReplicated(t, ctl)
	require.Equal(t, "abc", run(ctl, "segment cat s"))
}

func TestStandaloneWaitsOnlyForADiskThatItsOtherBookiesCannotRefill(t *testing.T) {
	server, ctl := standalone(t, "--bookies", "3")
	ctl.Run("abc", "segment", "put", "three", "-")
	second := filepath.Join(server.Dir, "bookie-2")
	server.Kill()
	require.NoError(t, os.RemoveAll(second))
	harness.StartBookies(t, server)
	ctl.Run(string(harness.RandomBytes(1, 1<<20)), "segment", "put", "striped", "-", "--quorum", "3/1/1")
	server.Stop(t)
	require.NoError(t, os.RemoveAll(second))
	server.Launch(t)
	server.AwaitOutput(t, waitingText)
}

func TestANewcomerAtABookiesAddressLocksNoDataOut(t *testing.T) {
	t.Parallel()
	path := rand.Text()
	bookies := startOn(t, path, nil, nil, nil)
	old, ctl, data := bookies[0], bookies[1].Ledgerctl(t), string(harness.RandomBytes(1, 1<<20))
	ctl.Run(data, "segment", "put", "s", "-", "--quorum", "3/1/1")
	run(ctl, "segment seal s")
	old.Stop(t)
	newcomer := harness.NewBookie(t, "serve", "--metadata", harness.SharedZooKeeper(t).URL(path), "--listen", old.Address)
	newcomer.Launch(t, "--new-disk")
	harness.AwaitServing(t, newcomer)

	moved := []string{"--listen", harness.Address(t)}
	old.Launch(t, moved...)
	old.AwaitOutput(t, "keep this directory, and stop that server")
	newcomer.Stop(t)
	harness.AwaitServing(t, old)
	require.True(t, run(ctl, "segment cat s") == data)

	// Once nothing depends on the newcomer's directory, it joins under an id of its own.
	awaitReplicated(t, ctl)
	harness.StartBookies(t, newcomer)
	require.Contains(t, newcomer.Output(), "joins as a new bookie")
	require.Equal(t, 4, statusOf(ctl).WritableBookies)
}

func TestAServerWaitsForZooKeeper(t *testing.T) {
	t.Parallel()
	zooKeeper, probe := harness.StartZooKeeper(t), harness.Address(t)
	zooKeeper.Kill()
	server := harness.NewBookie(t, "serve", "--metadata", zooKeeper.URL("daybook"), "--http", probe, "--kafka", harness.Address(t))
	server.Launch(t)
	server.AwaitOutput(t, waitingText)
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		status, _ := httpGet(t, "http://"+probe+path)
		require.Equal(t, want, status)
	}
	require.Contains(t, server.Ledgerctl(t).Fail("", "cluster", "status", "--patience", "1ms"), "cannot reach ZooKeeper at "+zooKeeper.Address)
	require.NoDirExists(t, server.Dir)

	zooKeeper.Restart(t)
	harness.AwaitServing(t, server)
	require.Equal(t, 1, statusOf(server.Ledgerctl(t)).WritableBookies)
	status, _ := httpGet(t, "http://"+probe+"/readyz")
	require.Equal(t, http.StatusOK, status)
}

func TestAStoreWithMissingFilesIsExplainedAndKept(t *testing.T) {
	t.Parallel()
	server := startOn(t, rand.Text(), nil)[0]
	server.Ledgerctl(t).Run(strings.Repeat("x", 4<<20), "segment", "put", "s", "-", "--quorum", "1/1/1")
	server.Stop(t)
	for _, pattern := range []string{"tables/store/*.sst", "tables/store/MANIFEST-*", "store/MANIFEST-*", "store/marker.manifest.*"} {
		dir := harness.CopyDir(t, server.Dir)
		files, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		for _, file := range files {
			require.NoError(t, os.Remove(file))
		}
		require.Contains(t, refusal(t, append(server.Args, "--dir", dir)...), "files of its store are missing or damaged; put them back", pattern)
	}
	require.Contains(t, refusal(t, append(server.Args, "--dir", filepath.Join(server.Dir, "LOCK", "below"))...), "a file is in the place of a directory")
}

func TestAnEmptyDirectoryWaitsForABookieThatIsNotNamedAfterItsAddress(t *testing.T) {
	t.Parallel()
	server := startOn(t, rand.Text(), nil)[0]
	server.Ledgerctl(t).Run("abc", "segment", "put", "s", "-", "--quorum", "1/1/1")
	moved := []string{"--listen", harness.Address(t)}
	server.Stop(t)
	server.Launch(t, moved...)
	harness.AwaitServing(t, server)
	server.Stop(t)
	server.Launch(t, append(moved, "--dir", t.TempDir())...)
	server.AwaitOutput(t, "bookie "+server.Address+" had a disk with data")
}

func TestTwoServersWithOneAddressDoNotReplaceEachOtherForEver(t *testing.T) {
	t.Parallel()
	path := rand.Text()
	first := startOn(t, path, nil)[0]
	second := startOn(t, path, []string{"--advertise", first.Address})[0]
	first.AwaitOutput(t, "is running at "+first.Address)
	require.Equal(t, 2, strings.Count(first.Output()+second.Output(), harness.ReadyText))
	second.Stop(t)
	first.AwaitOutput(t, "disk is back")
}
