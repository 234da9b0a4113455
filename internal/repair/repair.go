// Package repair keeps every ledger at its full number of good copies, as BookKeeper's AutoRecovery does.
// Every server runs a Repairer. The admin service also calls it to report on the cluster, to verify a ledger
// and to decommission a bookie. It rests on the metadata store, the ledger client and direct calls to bookies.
//
// Repair keeps no list of under-replicated ledgers. A ledger needs repair if its own record has a gap, or
// names a member that is down or has lost its disk. One elected auditor reads the records, and queues the
// ledgers with the fewest copies first. Workers on every server copy the missing entries, and then change the
// record by compare-and-swap. Every step is safe to repeat. Every step is also safe to run on two servers at
// once, except the discarding of damaged data, which relies on a lock.
//
// The unit of copying is a share (protocol.Share): the entries that one member of one fragment should hold.
// To mend a share "in place" is to complete it on the bookie that has it, and to "move" it is to copy it to
// another member. A spare is a writable bookie of the ledger's pool that is outside the fragment's ensemble.
//
// Read the files in this order:
//   - view.go and assess.go: the state of the bookies, and from it a ledger's health and the steps to repair it.
//   - auditor.go, with audit.go, backlog.go and writers.go: finding work, queueing it, and dealing with the
//     writers of open ledgers.
//   - worker.go and job.go, with inspect.go and copy.go: repairing one ledger.
//   - scrub.go: the periodic check of every copy.
//
// The other files mostly serve operators' commands. Package damage finds the segments and logs that are affected.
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
	// pollInterval is how often the auditor probes the bookies, and an idle scrubber checks whether a scrub is
	// due.
	pollInterval = time.Second
	// failurePause is the wait after background work fails. It keeps a lasting failure from filling the log.
	failurePause     = 5 * time.Second
	workersPerServer = 2
)

// Config configures a Repairer. Every field but Credentials is required.
type Config struct {
	Metadata metadata.Store
	Ledgers  *ledger.Client
	// Defaults are this server's values for the settings that the cluster has not set.
	Defaults settings.Values
	// Address identifies this server in the election of the auditor.
	Address string
	Log     *slog.Logger
	// Credentials authenticate the calls to bookies.
	Credentials auth.Credentials
}

// Repairer is one server's part in repair: its workers and, while it is elected, the auditor and the scrub.
type Repairer struct {
	Config
	bookies  *rpc.Pool
	settings *settings.Live
	// copying holds this server's workers, together, to the repair-rate setting.
	copying throttle
	// latest is what LatestAudit returns.
	latest atomic.Pointer[Audit]
}

// New returns a Repairer, which does no background work until Run. The caller must close it.
func New(config Config) *Repairer {
	return &Repairer{
		Config:   config,
		bookies:  rpc.NewPool(config.Ledgers.ClusterID(), config.Credentials),
		settings: settings.NewLive(config.Defaults),
	}
}

// NewSurveyor returns a Repairer that can only survey the bookies and read ledgers' records, and so needs no
// ledger client. The caller must close it.
func NewSurveyor(store metadata.Store, clusterID string, credentials auth.Credentials) *Repairer {
	return &Repairer{Config: Config{Metadata: store}, bookies: rpc.NewPool(clusterID, credentials)}
}

// Close closes the connections to bookies.
func (r *Repairer) Close() { r.bookies.Close() }

// Run runs this server's workers until ctx ends, and also the auditor whenever this server is elected.
func (r *Repairer) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.settings.Run(ctx, r.Metadata, r.Log) })
	for range workersPerServer {
		running.Go(func() { background.Repeat(ctx, failurePause, r.workOnNextTask, r.warn("repair")) })
	}

	election := coord.Election{Store: r.Metadata, Path: "/repair/auditor"}
	campaign := func(ctx context.Context) error { return election.Lead(ctx, []byte(r.Address), r.serveAsAuditor) }
	background.Repeat(ctx, failurePause, campaign, r.warn("standing for auditor"))
	running.Wait()
}

// serveAsAuditor audits, feeds the repair queue and scrubs, until this server's term as auditor ends.
func (r *Repairer) serveAsAuditor(term context.Context, _ *coord.Hold) {
	r.Log.Info("this server is the auditor")
	a := newAuditor(r)
	s := &scrubber{Repairer: r}

	var running sync.WaitGroup
	running.Go(func() { background.Repeat(term, failurePause, a.feedQueue, r.warn("queueing repairs")) })
	running.Go(func() { background.Repeat(term, failurePause, s.scrubNextPage, r.warn("scrub")) })
	background.Repeat(term, failurePause, a.poll, r.warn("audit"))
	r.latest.Store(nil)
	running.Wait()
}

// warn returns a function that logs the failures of one kind of background work.
func (r *Repairer) warn(work string) func(error) {
	return func(err error) {
		r.Log.Warn("background work failed, and will be tried again", "work", work, "error", err)
	}
}

// queue returns the queue through which the auditor hands tasks to the workers.
func (r *Repairer) queue() coord.Queue { return coord.Queue{Store: r.Metadata, Path: "/repair/queue"} }

// ledgerLock returns the lock that must be held to mend a ledger. All ledgers share a fixed number of locks,
// because a lock's node is never removed from the metadata store.
func (r *Repairer) ledgerLock(id uint64) coord.Lock {
	const locks = 251
	return coord.Lock{Store: r.Metadata, Path: fmt.Sprint("/repair/locks/", id%locks)}
}
