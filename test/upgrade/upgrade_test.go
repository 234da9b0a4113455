//go:build upgrade

package upgrade

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// site is a cluster whose servers may run different programs.
type site struct {
	t         testing.TB
	zooKeeper *harness.ZooKeeper
	url       string
	// addresses are for gRPC, and brokers for Kafka's protocol.
	addresses, brokers []string
}

func (s *site) newServer(programs harness.Programs) *harness.Bookie {
	broker := harness.Address(s.t)
	server := harness.NewBookie(s.t, "serve", "--metadata", s.url, "--session-timeout", "4s", "--kafka", broker)
	server.Programs = programs
	s.addresses, s.brokers = append(s.addresses, server.Address), append(s.brokers, broker)
	return server
}

// start runs a stopped server from programs, with flags that hold for this run alone, and waits until it serves.
func (s *site) start(server *harness.Bookie, programs harness.Programs, flags ...string) {
	usual := server.Args
	server.Programs, server.Args = programs, slices.Concat(usual, flags)
	harness.StartBookies(s.t, server)
	server.Args = usual
	require.NotContains(s.t, server.Output(), "new incarnation", "the server must take up the data that it had")
}

func (s *site) ledgerctl(programs harness.Programs) harness.Ledgerctl {
	return harness.Ledgerctl{T: s.t, Servers: strings.Join(s.addresses, ","), Programs: programs}
}

// format returns the cluster's format version. It reads ZooKeeper, because the release's servers do not
// report it.
func (s *site) format() int {
	ctx := harness.Context(s.t)
	store, err := zookeeper.Dial(ctx, s.url, zookeeper.Options{})
	require.NoError(s.t, err)
	defer func() { _ = store.Close() }()
	record, err := cluster.Read(ctx, store)
	require.NoError(s.t, err)
	return int(record.FormatVersion)
}

// requireRefused starts a server of the release, which must exit without having served.
func (s *site) requireRefused(release harness.Programs, args []string) {
	process := harness.Start(s.t, release.Command(s.t, "bookie", args...))
	require.EqualError(s.t, process.Wait(), "exit status 1")
	require.Contains(s.t, process.Output(), "format version 2 and this program reads 1")
	require.NotContains(s.t, process.Output(), harness.ReadyText)
}

// A server tries to move the cluster to the new format before it says that it serves.
// So a format that is still 1 after a start has been held back, and is not merely late.
func TestUpgradeOneServerAtATimeUnderWrites(t *testing.T) {
	release := harness.Release(t)
	s := &site{t: t, zooKeeper: harness.StartZooKeeper(t)}
	s.url = s.zooKeeper.URL("daybook")
	first, second, third := s.newServer(release), s.newServer(release), s.newServer(release)
	harness.StartBookies(t, first, second, third)
	storeOldData(s.ledgerctl(release), s.brokers)
	writes := startLoad(t, segmentAppends(s), logAppends(s), concats(s), commands(s.ledgerctl(release)), produces(s))
	restart := func(server *harness.Bookie, programs harness.Programs, flags ...string) {
		server.Stop(t)
		s.start(server, programs, flags...)
		writes.awaitProgress()
	}
	writes.awaitProgress()

	t.Log("two servers are upgraded")
	for _, server := range []*harness.Bookie{first, second} {
		restart(server, harness.ThisTree)
		require.Equal(t, 1, s.format(), "a server still runs the release")
	}

	t.Log("the third is stopped, and a new one joins")
	third.Stop(t)
	fourth := s.newServer(harness.ThisTree)
	harness.StartBookies(t, fourth)
	writes.awaitProgress()
	require.Equal(t, 1, s.format(), "the stopped server may come back with the release")

	t.Log("the third holds the format back, so the first can return to the release")
	s.start(third, harness.ThisTree, "--max-format", "1")
	writes.awaitProgress()
	require.Equal(t, 1, s.format())
	restart(first, release)
	checkOldData(harness.Ledgerctl{T: t, Servers: first.Address, Programs: release}, s.brokers)
	restart(first, harness.ThisTree)
	require.Equal(t, 1, s.format())

	t.Log("the third lets go, and the format moves")
	restart(third, harness.ThisTree)
	harness.Await(t, "the cluster is at format 2", func() bool { return s.format() == 2 })
	writes.awaitProgress()

	t.Log("the release is refused, with a server's directory and with an empty one")
	second.Stop(t)
	s.requireRefused(release, second.Args)
	s.start(second, harness.ThisTree)
	stranger := harness.NewBookie(t, "serve", "--metadata", s.url)
	s.requireRefused(release, stranger.Args)
	ctl := s.ledgerctl(harness.ThisTree)
	require.NotContains(t, ctl.Run("", "bookie", "ls"), stranger.Address)
	writes.awaitProgress()
	writes.finish()
	checkOldData(s.ledgerctl(release), s.brokers)
	writes.check()

	t.Log("ZooKeeper is wiped, and the journal has what the release stored")
	s.zooKeeper.Wipe(t)
	harness.AwaitHalted(t, first, second, third, fourth)
	require.Contains(t, ctl.Restore("--metadata", s.url), "every acknowledged change is back")
	harness.AwaitServing(t, first, second, third, fourth)
	checkOldData(ctl, s.brokers)
	writes.check()
	ctl.Run("", "metadata", "confirm")
	ctl.Run("", "cluster", "check")
}
