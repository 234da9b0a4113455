package node

import (
	"context"
	"errors"
	"time"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/deletions"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/node/janitor"
)

// orphanAge is how long a new ledger may stay outside any chain before the collector deletes it. It is well
// above the time that a merge takes to fill a ledger, which is linked only once it is full.
const orphanAge = 5 * time.Minute

// tasks returns the cluster's background work. Earlier tasks make work for later ones (retention unlinks
// ledgers, which collection deletes), so Tidy runs them in this order.
func (n *Node) tasks() []janitor.Task {
	store := n.journal
	collector := intents.Collector{
		Metadata:  store,
		Ledgers:   ledgerapi.Of(n.ledgers),
		Pages:     chain.NewPages(store, nil),
		ClusterID: n.bookie.ClusterID(),
		OrphanAge: orphanAge,
	}
	if n.config.TidyOnDemand {
		collector.OrphanAge = 0
	}
	remover := deletions.Remover{Metadata: store, ClusterID: n.bookie.ClusterID(), Bookies: n.tails.Peers()}
	endDeadBackup := func(ctx context.Context) error { return snapshot.CloseAbandoned(ctx, store) }
	pruneEmptyDirectories := func(ctx context.Context) (err error) {
		for _, tree := range cluster.Trees {
			err = errors.Join(err, tree.Prune(ctx, store))
		}
		return err
	}

	return []janitor.Task{
		{Name: "retention", Pause: 10 * time.Second, Do: n.segments.ApplyRetention},
		{Name: "merging", Pause: 5 * time.Second, Do: n.segments.Merge},
		{Name: "collection", Pause: 2 * time.Second, Do: collector.Collect},
		{Name: "removing deletion records", Pause: 30 * time.Second, Do: remover.Remove},
		{Name: "ending a dead backup", Pause: time.Minute, Do: endDeadBackup},
		{Name: "pruning", Pause: 10 * time.Minute, Do: pruneEmptyDirectories},
	}
}

// Tidy runs each background task once, and then one step of the journal's upkeep. Tests call it on a node with
// Config.TidyOnDemand.
func (n *Node) Tidy(ctx context.Context) (err error) {
	for _, task := range n.tasks() {
		err = errors.Join(err, task.Do(ctx))
	}
	return errors.Join(err, (&journal.Keeper{Store: n.journal, Log: n.log}).Step(ctx))
}

// Sweep makes one pass of the bookie's garbage collection. Tests call it so as not to wait for the next pass.
func (n *Node) Sweep(ctx context.Context) error { return n.bookie.Sweep(ctx) }
