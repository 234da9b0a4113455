// Package repair keeps every ledger at its full number of good copies.
//
// All that is known to be wrong is in the ledgers' records, as gaps or as members
// that are gone. One elected auditor reads them and queues the worst first; workers on
// every server copy, and then change the record by compare-and-swap. Each step is
// safe to repeat, and all but the discarding of damage safe to run twice at once.
package repair

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// pollInterval paces the looks at bookies and settings.
	pollInterval = time.Second
	// failurePause keeps a lasting failure from filling the log.
	failurePause     = 5 * time.Second
	workersPerServer = 2
)

// Config needs every field set.
type Config struct {
	Metadata metadata.Store
	Ledgers  *ledger.Client
	// Defaults are this server's, for settings that the cluster has not set.
	Defaults settings.Values
	// Address names this server in the election.
	Address string
	Log     *slog.Logger
	// Credentials may be unset.
	Credentials auth.Credentials
}

// Repairer is one server's part in repair.
type Repairer struct {
	Config
	bookies  *rpc.Pool
	settings *settings.Live
	copying  throttle
	latest   atomic.Pointer[Audit]
}

// New does no I/O. Close the result.
func New(config Config) *Repairer {
	return &Repairer{Config: config, bookies: rpc.NewPool(config.Ledgers.ClusterID(), config.Credentials), settings: settings.NewLive(config.Defaults)}
}

// NewSurveyor returns a Repairer that can only survey the bookies and read ledgers' records. Close it.
func NewSurveyor(store metadata.Store, clusterID string, credentials auth.Credentials) *Repairer {
	return &Repairer{Config: Config{Metadata: store}, bookies: rpc.NewPool(clusterID, credentials)}
}

// Close ends the calls to bookies.
func (r *Repairer) Close() { r.bookies.Close() }

// Run works, and audits whenever this server is elected, until ctx ends.
func (r *Repairer) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.settings.Run(ctx, r.Metadata, r.Log) })
	for range workersPerServer {
		running.Go(func() { background.Repeat(ctx, failurePause, r.work, r.warn("repair")) })
	}
	stand := func(ctx context.Context) error {
		return coord.Election{Store: r.Metadata, Path: "/repair/auditor"}.Lead(ctx, []byte(r.Address), func(term context.Context, _ *coord.Hold) {
			r.Log.Info("this server is the auditor")
			a, s := newAuditor(r), &scrubber{Repairer: r}
			var duties sync.WaitGroup
			duties.Go(func() { background.Repeat(term, failurePause, a.feed, r.warn("queueing repairs")) })
			duties.Go(func() { background.Repeat(term, failurePause, s.step, r.warn("scrub")) })
			background.Repeat(term, failurePause, a.step, r.warn("audit"))
			r.latest.Store(nil)
			duties.Wait()
		})
	}
	background.Repeat(ctx, failurePause, stand, r.warn("standing for auditor"))
	running.Wait()
}

// warn returns a function that logs the failures of one kind of background work.
func (r *Repairer) warn(work string) func(error) {
	return func(err error) {
		r.Log.Warn("background work failed, and will be tried again", "work", work, "error", err)
	}
}

func (r *Repairer) queue() coord.Queue { return coord.Queue{Store: r.Metadata, Path: "/repair/queue"} }

// lockOf shares a few locks among all ledgers, since a lock's path stays for good.
func (r *Repairer) lockOf(id uint64) coord.Lock {
	const locks = 251
	return coord.Lock{Store: r.Metadata, Path: fmt.Sprint("/repair/locks/", id%locks)}
}
