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

// orphanAge is well above what a merge takes to fill a ledger.
const orphanAge = 5 * time.Minute

// chores is in the order in which one makes work for the next.
func (n *Node) chores() []janitor.Chore {
	store := n.journal
	collector := intents.Collector{
		Metadata: store, Ledgers: ledgerapi.Of(n.ledgers), Pages: chain.NewPages(store, nil), ClusterID: n.bookie.ClusterID(), OrphanAge: orphanAge,
	}
	if n.config.TidyOnDemand {
		collector.OrphanAge = 0
	}
	return []janitor.Chore{
		{Name: "retention", Pause: 10 * time.Second, Do: n.segments.ApplyRetention},
		{Name: "merging", Pause: 5 * time.Second, Do: n.segments.Merge},
		{Name: "collection", Pause: 2 * time.Second, Do: collector.Collect},
		{Name: "removing deletion records", Pause: 30 * time.Second, Do: deletions.Remover{Metadata: store, ClusterID: n.bookie.ClusterID(), Bookies: n.tails.Peers()}.Remove},
		{Name: "ending a dead backup", Pause: time.Minute, Do: func(ctx context.Context) error { return snapshot.Tidy(ctx, store) }},
		{Name: "pruning", Pause: 10 * time.Minute, Do: func(ctx context.Context) (err error) {
			for _, tree := range cluster.Trees {
				err = errors.Join(err, tree.Prune(ctx, store))
			}
			return err
		}},
	}
}

// Tidy makes one pass of the cluster's background work.
func (n *Node) Tidy(ctx context.Context) (err error) {
	for _, chore := range n.chores() {
		err = errors.Join(err, chore.Do(ctx))
	}
	return errors.Join(err, (&journal.Keeper{Store: n.journal, Log: n.log}).Step(ctx))
}

// Sweep makes one pass of the bookie's garbage collection.
func (n *Node) Sweep(ctx context.Context) error { return n.bookie.Sweep(ctx) }
