package e2e

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// startOn starts a bookie for each of flags, under a path of the package's ZooKeeper.
func startOn(t *testing.T, path string, flags ...[]string) (bookies []*harness.Bookie) {
	for _, own := range flags {
		bookies = append(bookies, harness.NewBookie(t, "serve", append([]string{"--metadata", harness.SharedZooKeeper(t).URL(path)}, own...)...))
	}
	harness.StartBookies(t, bookies...)
	return bookies
}

// writeBothTiers leaves a log and a segment, of two ledgers each, under one name.
func writeBothTiers(ctl harness.Ledgerctl, name string, flags ...string) {
	ctl.Run("", append([]string{"log", "append", name}, flags...)...)
	ctl.Run("", append([]string{"segment", "put", name, "-"}, flags...)...)
	for range 2 {
		ctl.Run("record\n", "log", "append", name)
		ctl.Run("bytes", "segment", "append", name, "-")
	}
	require.Equal(ctl.T, "record\nrecord\nbytesbytes", run(ctl, "log read "+name)+run(ctl, "segment cat "+name))
}

// hostsOf is the bookies that any ledger of a log or segment has named.
func hostsOf(ctl harness.Ledgerctl, tier, name string) (hosts []string) {
	for _, l := range ledgersOf(ctl) {
		for _, fragment := range l.Fragments {
			for _, member := range fragment.Ensemble {
				if l.Custom[tier] == name && !slices.Contains(hosts, member.Bookie) {
					hosts = append(hosts, member.Bookie)
				}
			}
		}
	}
	return hosts
}

func addresses(bookies []*harness.Bookie) (all []string) {
	for _, bookie := range bookies {
		all = append(all, bookie.Address)
	}
	return all
}

func TestEachTierKeepsToItsPool(t *testing.T) {
	t.Parallel()
	in := func(pool string) []string {
		return []string{"--pool", pool, "--tier1-pool", "fast", "--tier2-pool", "bulk"}
	}
	bookies := startOn(t, rand.Text(), in("fast"), in("fast"), in("fast"), in("bulk"), in("bulk"), in("bulk"))
	ctl, fast, bulk := bookies[0].Ledgerctl(t), addresses(bookies[:3]), addresses(bookies[3:])
	writeBothTiers(ctl, "usual")
	writeBothTiers(ctl, "chosen", "--pool", "fast")

	// A bookie of another pool is no spare.
	bookies[5].Kill()
	ctl.Run("more", "segment", "append", "usual", "-", "--epoch", "3")
	appender, write := pipeTo(t, ctl, "log", "append", "usual")
	write("a\n")
	appender.AwaitOutput(t, "3\n")
	bookies[2].Kill()
	write("b\n")
	appender.AwaitOutput(t, "4\n")

	require.ElementsMatch(t, fast, hostsOf(ctl, "log", "usual"))
	require.ElementsMatch(t, bulk, hostsOf(ctl, "segment", "usual"))
	require.ElementsMatch(t, fast, hostsOf(ctl, "segment", "chosen"))
	require.Equal(t, 3, strings.Count(run(ctl, "bookie ls"), "bulk"))
}

// Both clusters hand out the same ledger ids, and each has both tiers on the same bookies.
func TestTwoClustersShareAZooKeeper(t *testing.T) {
	t.Parallel()
	root := rand.Text()
	clusters := [][]*harness.Bookie{startOn(t, root+"/tier1", nil, nil, nil), startOn(t, root+"/tier2", nil, nil, nil)}
	for _, bookies := range clusters {
		ctl := bookies[0].Ledgerctl(t)
		writeBothTiers(ctl, "x")
		require.ElementsMatch(t, addresses(bookies), hostsOf(ctl, "log", "x"))
		require.ElementsMatch(t, addresses(bookies), hostsOf(ctl, "segment", "x"))
	}
	first, second := clusters[0][0].Ledgerctl(t), clusters[1][0].Ledgerctl(t)
	run(first, "segment rm x")
	run(second, "log rm x")
	harness.Await(t, "their ledgers are collected", func() bool { return len(ledgersOf(first)) == 2 && len(ledgersOf(second)) == 2 })
	require.Equal(t, "record\nrecord\nbytesbytes", run(first, "log read x")+run(second, "segment cat x"))
}

// Background work moves on from whichever server has it.
func TestServersMergeAndExpireByThemselves(t *testing.T) {
	t.Parallel()
	path, brief := rand.Text(), []string{"--session-timeout", "2s"}
	first := startOn(t, path, brief)[0]
	ctl := startOn(t, path, nil, nil, nil)[0].Ledgerctl(t)
	first.Kill()

	ctl.Run("gone", "segment", "put", "brief", "-", "--retention-age", "1ms")
	run(ctl, "segment put s -")
	for _, data := range strings.Split("abcdefgh", "") {
		ctl.Run(data, "segment", "put", "transaction", "-")
		run(ctl, "segment seal transaction")
		run(ctl, "segment concat s transaction")
	}
	harness.Await(t, "one ledger is left", func() bool { return len(ledgersOf(ctl)) == 1 })
	require.Equal(t, "abcdefgh", run(ctl, "segment cat s")+run(ctl, "segment cat brief"))
}
