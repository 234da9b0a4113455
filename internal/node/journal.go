package node

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
)

const (
	// firstStepWait bounds how long a starting node waits for its first step of the journal's upkeep.
	firstStepWait = 3 * time.Second
	// keeperPause is the time between two steps of the journal's upkeep.
	keeperPause = time.Second
	// longestKeeperPause is what that pause grows to while steps keep failing. The pause grows because each
	// failed step may have begun a new generation of the journal.
	longestKeeperPause = 30 * time.Second
	// restorePollPause is the time between attempts to reach the metadata while waiting for a restore.
	restorePollPause = 250 * time.Millisecond
)

var errRestoring = errors.New("the cluster's metadata is being restored; `ledgerctl metadata restore` must finish first")

// isForServers reports whether a gRPC method belongs to a bookie's services, to the service that gateways call
// on each other, or to discovery. Servers need these to finish a restore.
func isForServers(method string) bool {
	return strings.HasPrefix(method, "/daybook.bookie.") || strings.HasPrefix(method, "/daybook.gateway.")
}

// admit decides whether a gRPC call may start. It checks the caller's rights, and during a restore refuses all
// but the calls between servers. Clients must wait until the restored metadata has been copied into the
// journal, because a change made before then could be lost.
func (n *Node) admit(ctx context.Context, method string) error {
	if err := n.config.Guard.Admit(ctx, method); err != nil {
		return err
	}
	if !n.isRestored() && !isForServers(method) {
		return status.Error(codes.Unavailable, errRestoring.Error())
	}
	return nil
}

func (n *Node) isRestored() bool {
	select {
	case <-n.restored:
		return true
	default:
		return false
	}
}

// awaitRestored waits for the running restore to finish, and then closes n.restored. It gives up when ctx
// ends.
func (n *Node) awaitRestored(ctx context.Context) {
	for ctx.Err() == nil {
		changed, err := n.journal.Watch(ctx, cluster.RecordPath)
		if err == nil && n.checkRestored(ctx) == nil && n.isRestored() {
			return
		}
		select {
		case <-changed:
		case <-time.After(restorePollPause):
		case <-ctx.Done():
		}
	}
}

// checkRestored reads the cluster's record, and closes n.restored unless a restore is running. It must not be
// called once n.restored is closed.
func (n *Node) checkRestored(ctx context.Context) error {
	record, err := cluster.Read(ctx, n.journal)
	if err == nil && !record.Restoring {
		close(n.restored)
	}
	return err
}

// startKeeper starts the journal's upkeep (see journal.Keeper), which one elected server normally does. This
// node first makes one step without being elected, because the journal may need the new bookie in order to
// take changes. startKeeper waits up to firstStepWait for that step.
func (n *Node) startKeeper(ctx context.Context) {
	stepped := make(chan struct{})
	n.backgroundWork.Go(func() {
		keeper := &journal.Keeper{Store: n.journal, Log: n.log}
		if err := keeper.Step(ctx); err != nil {
			n.log.Debug("the journal's upkeep has to wait", "error", err)
		}
		close(stepped)

		// A node that repairs needs a running keeper even with TidyOnDemand: decommissioning a bookie finishes
		// only once the keeper has moved the journal off it.
		if n.config.TidyOnDemand && !n.takesPartInRepair() {
			return
		}
		election := coord.Election{Store: n.journal, Path: "/journal-keeper"}
		lead := func(term context.Context, _ *coord.Hold) { n.keepJournal(term, keeper) }
		for ctx.Err() == nil {
			if err := election.Lead(ctx, []byte(n.config.Bookie.Address), lead); err != nil {
				_ = background.Pause(ctx, keeperPause)
			}
		}
	})
	select {
	case <-stepped:
	case <-time.After(firstStepWait):
	}
}

// keepJournal repeats the keeper's step until ctx ends. While steps keep failing it backs off, and logs only
// the first failure.
func (n *Node) keepJournal(ctx context.Context, keeper *journal.Keeper) {
	pause := keeperPause
	for background.Pause(ctx, pause) == nil {
		err := keeper.Step(ctx)
		if err == nil {
			pause = keeperPause
			continue
		}
		if pause == keeperPause && ctx.Err() == nil {
			n.log.Warn("the journal's upkeep failed, and will be tried again", "error", err)
		}
		pause = min(2*pause, longestKeeperPause)
	}
}

// Journal returns the metadata store that the node uses, which copies each change to the journal. Tests use
// it.
func (n *Node) Journal() *journal.Store { return n.journal }
