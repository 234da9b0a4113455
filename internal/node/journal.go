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
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/journal"
)

const (
	// firstStepWait is how long a start waits for the journal to take the new bookie into account.
	firstStepWait = 3 * time.Second
	keeperPause   = time.Second
	// longestKeeperPause is what the pause grows to in a lasting failure, since each attempt may begin a generation.
	longestKeeperPause = 30 * time.Second
	restoredPause      = 250 * time.Millisecond
)

var errRestoring = errors.New("the cluster's metadata is being restored; `ledgerctl metadata restore` must finish first")

// isForServers reports whether a method is one that servers call on each other, or that only finds them.
func isForServers(method string) bool {
	return strings.HasPrefix(method, "/daybook.bookie.") || strings.HasPrefix(method, "/daybook.gateway.")
}

// admit keeps clients away until restored metadata is in a new journal. A change before that could be lost.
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

// awaitRestored closes restored when no restore is going on.
func (n *Node) awaitRestored(ctx context.Context) {
	for ctx.Err() == nil {
		changed, err := n.journal.Watch(ctx, cluster.IdentityPath)
		if err == nil && n.noteRestored(ctx) == nil && n.isRestored() {
			return
		}
		select {
		case <-changed:
		case <-time.After(restoredPause):
		case <-ctx.Done():
		}
	}
}

func (n *Node) noteRestored(ctx context.Context) error {
	record, err := cluster.Read(ctx, n.journal)
	if err == nil && !record.Restoring {
		close(n.restored)
	}
	return err
}

// startKeeper makes one step at once, whoever is elected: this bookie may be what the journal has been waiting for.
func (n *Node) startKeeper(ctx context.Context) {
	stepped := make(chan struct{})
	n.janitor.Go(func() {
		keeper := &journal.Keeper{Store: n.journal, Log: n.log}
		if err := keeper.Step(ctx); err != nil {
			n.log.Debug("the journal's upkeep has to wait", "error", err)
		}
		close(stepped)
		// Repair waits for the journal to leave a bookie that is decommissioned.
		for (!n.config.TidyOnDemand || n.config.Settings != settings.Values{}) && ctx.Err() == nil {
			election := coord.Election{Store: n.journal, Path: "/journal-keeper"}
			if election.Lead(ctx, []byte(n.config.Bookie.Address), func(term context.Context, _ *coord.Hold) { n.keepJournal(term, keeper) }) != nil {
				_ = background.Pause(ctx, keeperPause)
			}
		}
	})
	select {
	case <-stepped:
	case <-time.After(firstStepWait):
	}
}

// keepJournal logs only the first of a run of failures.
func (n *Node) keepJournal(ctx context.Context, keeper *journal.Keeper) {
	for pause := keeperPause; background.Pause(ctx, pause) == nil; {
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

// Journal is the node's view of the metadata.
func (n *Node) Journal() *journal.Store { return n.journal }
