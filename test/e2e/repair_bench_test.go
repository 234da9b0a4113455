package e2e

import (
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/test/harness"
)

// BenchmarkRepair times the refilling of an emptied bookie, and compares its rate with the disk's before and
// after. The time counts from the moment that repair is switched on, so it leaves out noticing the loss.
func BenchmarkRepair(b *testing.B) {
	const size = 4 << 30
	c := harness.StartCluster(b, 3)
	auditorFirst(b, c)
	ctl, wiped := c.Bookies[0].Ledgerctl(b), c.Bookies[2]
	diskRate := func() float64 {
		var report struct {
			Workloads []struct {
				Name string
				Rate float64 `json:"mib_per_second"`
			}
		}
		ctl.JSON(&report, "bench", "--ledgers-only", "--quorum", "1/1/1", "--entry-size", "1MiB", "--size", "2GiB", "--duration", "4s")
		require.Equal(b, bench.DiskWrite, report.Workloads[1].Name)
		return report.Workloads[1].Rate
	}
	_, stderr, err := ctl.Try(io.LimitReader(rand.NewChaCha8([32]byte{}), size), "segment", "put", "s", "-")
	require.NoError(b, err, stderr)
	run(ctl, "segment seal s")
	run(ctl, "config set repair-rate 0")
	for range 3 {
		before := diskRate()
		run(ctl, "config set repair off")
		wiped.Kill()
		require.NoError(b, os.RemoveAll(wiped.Dir))
		harness.StartBookies(b, wiped)
		began := time.Now()
		run(ctl, "config set repair on")
		awaitReceived(b, wiped, size)
		pollReplicated(b, ctl, 20*time.Millisecond)
		rate := size / (1 << 20) / time.Since(began).Seconds()
		after := diskRate()
		b.Logf("repair %.0f MiB/s; the disk %.0f before and %.0f after; %.0f%%", rate, before, after, 200*rate/(before+after))
	}
}

// auditorFirst moves the auditor to the front of a cluster's bookies, so that the benchmark can empty
// another. Killing the auditor would add the expiry of its session to the measured time.
func auditorFirst(b *testing.B, c *harness.Cluster) {
	election := coord.Election{Store: direct(b, c.ZooKeeper.URL("daybook")), Path: "/repair/auditor"}
	harness.Await(b, "there is an auditor", func() bool {
		address, _, _ := election.Leader(b.Context())
		i := slices.IndexFunc(c.Bookies, func(server *harness.Bookie) bool { return server.Address == string(address) })
		if i > 0 {
			c.Bookies[0], c.Bookies[i] = c.Bookies[i], c.Bookies[0]
		}
		return i >= 0
	})
}

// awaitReceived waits until repair has copied size bytes to target. It does not poll the cluster's status,
// which would take 4% of the cores away from the repair.
func awaitReceived(b *testing.B, target *harness.Bookie, size uint64) {
	pool := rpc.NewPool("", auth.Credentials{})
	defer pool.Close()
	conn, err := pool.Get(target.Address)
	require.NoError(b, err)
	harness.Await(b, "the bookie has been sent all", func() bool {
		require.NoError(b, background.Pause(b.Context(), 50*time.Millisecond))
		status, err := bookiev1.NewBookieServiceClient(conn).Probe(b.Context(), &bookiev1.ProbeRequest{})
		require.NoError(b, err)
		return status.Activity.RepairedBytes >= size
	})
}
