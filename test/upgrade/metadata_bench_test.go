//go:build upgrade

package upgrade

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

var (
	rounds  = flag.Int("rounds", 10, "how many rounds BenchmarkMetadata measures, after a warm-up of half as many")
	samples = flag.Int("samples", 100, "how often a round times each operation on each cluster")
)

const (
	create     = "create"
	loneAppend = "lone append of 1 KiB"
	sealOpen   = "seal, with an open ledger"
	sealIdle   = "seal, with no open ledger"
	concat     = "concat"
)

// contender is one side of the comparison: three servers of one version, on a ZooKeeper of their own.
type contender struct {
	b      *testing.B
	client *tier2.Client
	// times has each operation's durations, in the order taken.
	times map[string][]time.Duration
}

func startContender(b *testing.B, programs harness.Programs, format int) *contender {
	s := &site{t: b, zooKeeper: harness.StartZooKeeper(b)}
	s.url = s.zooKeeper.URL("daybook")
	var first string
	for i := range 3 {
		server := harness.NewBookie(b, "serve", "--metadata", s.url)
		s.start(server, programs)
		if i == 0 {
			first = server.Address
		}
	}
	require.Equal(b, format, s.format())
	client, err := tier2.Dial(b.Context(), []string{first}, tier2.Options{})
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return &contender{b: b, client: client, times: map[string][]time.Duration{}}
}

func (c *contender) timed(operation string, do func() error) {
	began := time.Now()
	err := do()
	c.times[operation] = append(c.times[operation], time.Since(began))
	require.NoError(c.b, err, operation)
}

// round times each operation once for each sample. It has a new target, so that all rounds join chains of the same lengths.
func (c *contender) round(number int) {
	ctx, data := c.b.Context(), harness.RandomBytes(1, 1<<10)
	target, err := c.client.Create(ctx, fmt.Sprint("target-", number), tier2.CreateOptions{})
	require.NoError(c.b, err)
	for sample := range *samples {
		var source tier2.Handle
		c.timed(create, func() (err error) {
			source, err = c.client.Create(ctx, fmt.Sprint("source-", number, "-", sample), tier2.CreateOptions{})
			return err
		})
		// The first write opens the ledger, so only the second is a plain append.
		require.NoError(c.b, c.client.Write(ctx, source, 0, data))
		c.timed(loneAppend, func() error {
			_, err := c.client.Append(ctx, source, data)
			return err
		})
		c.timed(sealOpen, func() error { return c.client.Seal(ctx, source) })
		require.NoError(c.b, c.client.Unseal(ctx, source))
		c.timed(sealIdle, func() error { return c.client.Seal(ctx, source) })
		c.timed(concat, func() error { return c.client.Concat(ctx, target, source) })
	}
}

func medianMs(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

// BenchmarkMetadata prints what the changes of a segment's metadata cost, beside the last release. The two clusters
// take turns, and swap places in each round, so that a machine which drifts slows both alike.
func BenchmarkMetadata(b *testing.B) {
	require.Positive(b, min(*rounds, *samples), "-rounds and -samples must be at least 1")
	release, ours := startContender(b, harness.Release(b), 1), startContender(b, harness.ThisTree, int(cluster.LatestFormat))
	order, warmUp := []*contender{release, ours}, (*rounds+1)/2
	for number := range warmUp + *rounds {
		for _, c := range order {
			if number == warmUp {
				clear(c.times)
			}
			c.round(number)
		}
		slices.Reverse(order)
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "median of %d\trelease\tthis tree\tratio\tratio in single rounds\n", *rounds**samples)
	for _, operation := range []string{create, sealOpen, sealIdle, concat, loneAppend} {
		before, after := release.times[operation], ours.times[operation]
		var ratios []float64
		for from := 0; from < len(before); from += *samples {
			ratios = append(ratios, medianMs(after[from:from+*samples])/medianMs(before[from:from+*samples]))
		}
		_, _ = fmt.Fprintf(table, "%s\t%.2f ms\t%.2f ms\t%.2f\t%.2f to %.2f\n",
			operation, medianMs(before), medianMs(after), medianMs(after)/medianMs(before), slices.Min(ratios), slices.Max(ratios))
	}
	require.NoError(b, table.Flush())
}
