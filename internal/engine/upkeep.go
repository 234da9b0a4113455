package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

const (
	// dropInterval is how often tables without live runs are dropped, and unfinished ones rewritten.
	dropInterval = time.Second
	// rewriteInterval is how often tables with some live runs are rewritten. Deletions often come in a row, and waiting
	// saves copying what is about to go.
	rewriteInterval = 10 * time.Second
	// retiredTables bounds the full tables that wait to be ingested.
	retiredTables = 16
)

// upkeep is the state of the goroutine that ingests full tables, indexes pending runs and reclaims space. It reads and
// writes tables by itself, and has the sequencer make its changes to the main store.
type upkeep struct {
	// mu is held during each piece of upkeep.
	mu sync.Mutex
	// wake is signalled when a table is retired or the pending runs should be indexed.
	wake    chan struct{}
	retired chan *tables.Writer
	// writing has as its keys the ids of the tables that are open or retired.
	writing sync.Map
	// table is where runs are copied to.
	table   openTable
	deleted deletedKeys
	// failed has the tables that could not be freed lately.
	failed map[tables.ID]failedTry
	// miscounted has as its keys the ledgers whose unreadable index rows were removed. See recount.
	miscounted sync.Map

	stop    context.CancelFunc
	running sync.WaitGroup
}

func (e *Engine) startUpkeep() {
	var ctx context.Context
	ctx, e.upkeep.stop = context.WithCancel(context.Background())
	e.upkeep.running.Go(func() { e.keepUp(ctx) })
	e.upkeep.running.Go(func() { e.compactDeleted(ctx) })
}

func (e *Engine) stopUpkeep() {
	e.upkeep.stop()
	e.upkeep.running.Wait()
}

func (e *Engine) keepUp(ctx context.Context) {
	drops, rewrites := time.NewTicker(dropInterval), time.NewTicker(rewriteInterval)
	defer drops.Stop()
	defer rewrites.Stop()
	for !e.Failed() {
		work := e.catchUp
		select {
		case <-e.upkeep.wake:
		case <-drops.C:
			work = func() error { return e.reclaim(ctx, func() byte { return rankSparse }) }
		case <-rewrites.C:
			work = func() error { return e.reclaimSparse(ctx) }
		case <-ctx.Done():
			return
		}
		if err := e.doUpkeep(work); err != nil && ctx.Err() == nil && !e.Failed() {
			e.log.Error("the upkeep of the store has failed, and will be tried again", "error", err)
		}
	}
}

func (e *Engine) doUpkeep(work func() error) error {
	e.upkeep.mu.Lock()
	defer e.upkeep.mu.Unlock()
	return work()
}

// catchUp does the upkeep that commits depend on. Long work calls it between its steps.
func (e *Engine) catchUp() error {
	err := e.ingestRetired()
	if e.pending.needIndexing() {
		err = errors.Join(err, e.indexPending())
	}
	return err
}

func (e *Engine) ingestRetired() (err error) {
	for range len(e.upkeep.retired) {
		err = errors.Join(err, e.ingestTable(<-e.upkeep.retired))
	}
	return err
}

// eachIdleTable calls do for each open table that is not being written just now. do may retire or abandon the table.
func (e *Engine) eachIdleTable(do func(*openTable)) error {
	return e.onSequencer(func() error {
		for i := range e.lanes {
			if l := &e.lanes[i]; l.group == nil && l.table.writer != nil {
				do(&l.table)
			}
		}
		if e.upkeep.table.writer != nil {
			do(&e.upkeep.table)
		}
		return nil
	})
}

// finishTables indexes the pending runs and has the open tables ingested, so that the next start has nothing to redo.
func (e *Engine) finishTables() error {
	return errors.Join(e.indexPending(), e.eachIdleTable((*openTable).retire), e.ingestRetired())
}
