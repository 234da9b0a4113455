package repair_test

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
)

// BenchmarkAudit runs on ZooKeeper and three bookie processes, with real ledgers of one 1 KiB entry each.
func BenchmarkAudit(b *testing.B) {
	ctx, c := b.Context(), harness.StartCluster(b, 3)
	store, err := zookeeper.Dial(ctx, c.ZooKeeper.URL("daybook"), zookeeper.Options{SessionTimeout: time.Minute})
	require.NoError(b, err)
	defer func() { _ = store.Close() }()
	client, err := ledger.NewClient(ctx, store, ledger.Options{})
	require.NoError(b, err)
	defer client.Close()
	require.NoError(b, settings.Set(ctx, store, "repair", "off"))
	require.NoError(b, settings.Set(ctx, store, "scrub-rate", "0"))
	r := repair.New(repair.Config{Metadata: store, Ledgers: client, Defaults: settings.Defaults, Log: slog.Default()})
	defer r.Close()
	median := func(pass func() error) float64 {
		var seconds []float64
		for range 3 {
			began := time.Now()
			require.NoError(b, pass())
			seconds = append(seconds, time.Since(began).Seconds())
		}
		return slices.Sorted(slices.Values(seconds))[1]
	}
	made := 0
	for _, ledgers := range []int{10_000, 100_000} {
		var creators errgroup.Group
		for creators.SetLimit(64); made < ledgers; made++ {
			creators.Go(func() error {
				w, err := client.Create(ctx, ledger.CreateOptions{})
				if err != nil {
					return err
				}
				return errors.Join(w.AppendAsync(ctx, nil, payload(0, 1<<10), nil), w.Close(ctx))
			})
		}
		require.NoError(b, creators.Wait())
		records, entries := median(func() error { return r.AuditOnce(ctx) }), median(func() error { return r.Scrub(ctx) })
		b.Logf("%d ledgers: their records in %.2f s, and every copy of every entry in %.2f s", ledgers, records, entries)
	}
}
