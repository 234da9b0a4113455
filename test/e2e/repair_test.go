package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func direct(t testing.TB, url string) metadata.Store {
	store, err := zookeeper.Dial(harness.Context(t), url, zookeeper.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// keepWriting appends to a segment and a log until the result is called. No append may
// fail. The result returns a function that reads all of them back through a server.
func keepWriting(t *testing.T, addresses []string, patience time.Duration) func() func(*harness.Bookie) {
	ctx := harness.Context(t)
	segments, err := tier2.Dial(ctx, addresses, tier2.Options{Patience: patience})
	require.NoError(t, err)
	t.Cleanup(segments.Close)
	logs, err := tier1.Dial(ctx, addresses, tier1.Options{Patience: patience})
	require.NoError(t, err)
	t.Cleanup(logs.Close)
	segment, err := segments.Create(ctx, "live", tier2.CreateOptions{})
	require.NoError(t, err)
	log, err := logs.Open(ctx, "live", tier1.OpenOptions{})
	require.NoError(t, err)

	var written strings.Builder
	stop, stopped := make(chan struct{}), make(chan error, 1)
	go func() {
		pace := time.NewTicker(10 * time.Millisecond)
		defer pace.Stop()
		for i := 0; ; i++ {
			select {
			case <-stop:
				stopped <- log.Close(ctx)
				return
			case <-pace.C:
			}
			line := fmt.Sprint(i, strings.Repeat("x", i%500))
			_, segmentErr := segments.Append(ctx, segment, []byte(line+"\n"))
			if _, err := log.Append(ctx, []byte(line)); err != nil || segmentErr != nil {
				stopped <- errors.Join(err, segmentErr)
				return
			}
			written.WriteString(line + "\n")
		}
	}()
	return func() func(*harness.Bookie) {
		close(stop)
		require.NoError(t, harness.Receive(t, "the writes to end", stopped))
		require.NotEmpty(t, written.String())
		return func(server *harness.Bookie) {
			require.True(t, written.String() == run(server.Ledgerctl(t), "segment cat live"), "the segment")
			require.True(t, written.String() == run(server.Ledgerctl(t), "log read live"), "the log")
		}
	}
}

// busyWorker waits until a server has claimed a repair, and returns its id.
func busyWorker(t *testing.T, store metadata.Store) (id string) {
	owners := func(dir string) map[int64]string {
		found := map[int64]string{}
		names, _ := store.Children(t.Context(), dir)
		for _, name := range names {
			if node, err := store.Get(t.Context(), dir+"/"+name); err == nil {
				_, label, _ := strings.Cut(name, "-")
				found[node.Owner], _ = url.QueryUnescape(label)
			}
		}
		return found
	}
	harness.Await(t, "a repair is under way", func() bool {
		for session := range owners("/repair/queue/claims") {
			id = owners("/live")[session]
		}
		return id != ""
	})
	return id
}

// The first is replaced under its own name, and the others by strangers. The auditor is
// killed during the second repair, and a worker during the third.
func TestEveryBookieIsDestroyedAndReplacedUnderWrites(t *testing.T) {
	t.Parallel()
	url := harness.SharedZooKeeper(t).URL(rand.Text())
	newBookie := func() *harness.Bookie {
		return harness.NewBookie(t, "serve", "--metadata", url, "--repair-delay", "2s", "--session-timeout", "4s")
	}
	bookies := []*harness.Bookie{newBookie(), newBookie(), newBookie()}
	harness.StartBookies(t, bookies...)
	store, old := direct(t, url), string(harness.RandomBytes(1, 24<<20))
	bookies[0].Ledgerctl(t).Run(old, "segment", "put", "old", "-", "--rollover-size", "8MiB")
	finish := keepWriting(t, []string{bookies[0].Address, bookies[1].Address, bookies[2].Address}, harness.Patience)

	for i := range bookies {
		ctl := bookies[(i+1)%3].Ledgerctl(t)
		var destroyed member
		ctl.JSON(&destroyed, "bookie", "info", bookies[i].Address)
		if i > 0 {
			run(ctl, "config set repair-rate 100KiB")
		}
		bookies[i].Kill()
		require.NoError(t, os.RemoveAll(bookies[i].Dir))
		if i > 0 {
			bookies[i] = newBookie()
		}
		harness.StartBookies(t, bookies[i])
		if i > 0 {
			victim := busyWorker(t, store)
			if i == 1 {
				harness.Await(t, "a running server is the auditor", func() bool {
					address, _, _ := coord.Election{Store: store, Path: "/repair/auditor"}.Leader(t.Context())
					victim = string(address)
					return slices.ContainsFunc(bookies, func(b *harness.Bookie) bool { return b.Address == victim })
				})
			}
			require.Positive(t, statusOf(ctl).UnderReplicated)
			killed := bookies[slices.IndexFunc(bookies, func(b *harness.Bookie) bool { return b.Address == victim })]
			killed.Kill()
			harness.StartBookies(t, killed)
			run(ctl, "config unset repair-rate")
		}
		awaitReplicated(t, ctl)
		for _, ledger := range ledgersOf(ctl) {
			for _, fragment := range ledger.Fragments {
				require.False(t, slices.ContainsFunc(fragment.Ensemble, func(m member) bool { return m.Incarnation == destroyed.Incarnation }))
			}
		}
	}
	readBack := finish()
	readBack(bookies[0])
	require.True(t, old == run(bookies[1].Ledgerctl(t), "segment cat old"))
	ctl := bookies[2].Ledgerctl(t)
	run(ctl, "segment seal live")
	awaitReplicated(t, ctl)
	for _, ledger := range ledgersOf(ctl) {
		if report, stderr, err := ctl.Try(nil, "ledger", "verify", "--check-only", fmt.Sprint(ledger.ID)); !strings.Contains(stderr, "no such ledger") {
			require.NoError(t, err, report+stderr)
		}
	}
}

func awaitReplicated(t testing.TB, ctl harness.Ledgerctl) {
	pollReplicated(t, ctl, 200*time.Millisecond)
}

func pollReplicated(t testing.TB, ctl harness.Ledgerctl, interval time.Duration) {
	set, err := failover.Dial(t.Context(), []string{ctl.Servers}, harness.Patience, auth.Credentials{})
	require.NoError(t, err)
	defer set.Close()
	pace := time.NewTicker(interval)
	defer pace.Stop()
	defer func() {
		if t.Failed() {
			ledgers, _, _ := ctl.Try(nil, "ledger", "ls")
			t.Log(ledgers)
		}
	}()
	harness.Await(t, "no ledger is under-replicated", func() bool {
		<-pace.C
		status, err := failover.Call(t.Context(), set, adminv1.NewAdminServiceClient, adminv1.AdminServiceClient.ClusterStatus, &adminv1.ClusterStatusRequest{})
		require.NoError(t, err)
		return status.UnderReplicated == 0
	})
}

func TestShrinkAClusterUnderWrites(t *testing.T) {
	t.Parallel()
	path := rand.Text()
	bookies := startOn(t, path, []string{"--rack", "r1", "--id", "old"}, nil, nil)
	ctl, leaving := bookies[1].Ledgerctl(t), bookies[0]
	ctl.Run("stored", "segment", "put", "s", "-")
	require.Contains(t, ctl.Fail("", "bookie", "decommission", "old"), `pool "default" has no other writable bookie; add one`)
	require.Contains(t, ctl.Fail("", "bookie", "decommission", "nobody"), "no such bookie")
	require.Regexp(t, "rack +r1\nstate +read_only", run(ctl, "bookie read-only "+leaving.Address))
	require.Equal(t, 2, statusOf(ctl).WritableBookies)
	require.Regexp(t, "state +writable", run(ctl, "bookie read-only old --off"))

	finish := keepWriting(t, []string{bookies[1].Address}, harness.Patience)
	startOn(t, path, nil)
	require.Contains(t, run(ctl, "bookie decommission old"), "No ledger is left on old")
	require.Regexp(t, "state +decommissioned", run(ctl, "bookie info old"))
	leaving.Kill()
	require.NotContains(t, run(ctl, "bookie ls"), "old")
	awaitReplicated(t, ctl)
	finish()(bookies[2])
	require.Equal(t, "stored", run(ctl, "segment cat s"))
}

func TestConfig(t *testing.T) {
	t.Parallel()
	bookies := startOn(t, rand.Text(), []string{"--repair-delay", "90s"}, nil)
	first, second := bookies[0].Ledgerctl(t), bookies[1].Ledgerctl(t)
	require.Equal(t, []string{"1m30s\n", "1m\n"}, []string{run(first, "config get repair-delay"), run(second, "config get repair-delay")})
	for _, typed := range [][3]string{{"repair-delay", " 2d ", "2d"}, {"repair-rate", "1.5 mib", "1.5MiB"}, {"repair", "OFF", "off"}, {"scrub-rate", "0", "0"}} {
		first.Run("", "config", "set", typed[0], typed[1])
		require.Equal(t, typed[2]+"\n", run(second, "config get "+typed[0]))
	}
	require.Contains(t, first.Fail("", "config", "set", "repair-rate", "fast"), `"fast" is not a size`)
	require.Contains(t, first.Fail("", "config", "set", "../cluster", "1"), "there are repair, repair-delay")
	require.Contains(t, first.Fail("", "config", "get", "nothing"), "no such setting")
	run(second, "config unset repair-delay")
	require.Regexp(t, `repair-delay +1m30s +default .*\n.*\nrepair-rate +1.5MiB +cluster`, run(first, "config get"))
}

func TestBenchClientsStartTogether(t *testing.T) {
	t.Parallel()
	path := rand.Text()
	bookies, store := startOn(t, path, nil, nil, nil), direct(t, harness.SharedZooKeeper(t).URL(path))
	var clients []*harness.Process
	for i, bookie := range bookies {
		harness.Await(t, "the earlier clients wait", func() bool { names, _ := store.Children(t.Context(), "/bench/3"); return len(names) == i })
		require.Empty(t, ledgersOf(bookie.Ledgerctl(t)), "one has started alone")
		clients = append(clients, harness.Start(t, bookie.Ledgerctl(t).Command("bench", "--clients", "3", "--size", "64KiB", "--write-size", "16KiB")))
	}
	for _, client := range clients {
		require.NoError(t, client.Wait())
		require.Regexp(t, "segment_write .*\nsegment_read .*\nsegment_append_lone .*\n$", client.Output())
	}
	require.Equal(t, "[]\n", run(bookies[0].Ledgerctl(t), "segment ls --json"))
}
