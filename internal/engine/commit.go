package engine

import (
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// Failed reports whether a failed commit has ended all writing.
func (e *Engine) Failed() bool { return e.failed.Load() != nil }

// commit stores changes to different ledgers together, so that they share a sync, and answers their operations.
func (e *Engine) commit(changes []*change) {
	if len(changes) == 0 {
		return
	}
	err := e.persist(changes)
	for _, c := range changes {
		c.err = cmp.Or(err, c.err)
		if c.err == nil {
			e.publish(c)
		}
		for _, op := range c.ops {
			op.answer(cmp.Or(c.err, op.Err))
		}
	}
	if e.pending.needIndexing() {
		background.Signal(e.upkeep.wake)
	}
}

// publish shows a committed change to readers.
func (e *Engine) publish(c *change) {
	if c.settles {
		e.states.Add(c.ledger, c.after)
		e.pending.settle(c.ledger, MaxEntry)
	} else if !e.pending.update(c.ledger, c.after, c.runs) {
		e.states.Add(c.ledger, c.after)
	}
	if c.after.LAC != c.before.LAC || c.after.Deleted {
		e.waiters.wake(c.ledger)
	}
}

// persist writes changes to the main store. An error means that they may have been stored in part.
func (e *Engine) persist(changes []*change) error {
	if failure := e.failed.Load(); failure != nil {
		return *failure
	}
	// The store takes format 2 before its first identity, so that no program which would ignore identities opens it.
	if e.Format() < cluster.Format2 && slices.ContainsFunc(changes, func(c *change) bool { return c.after.Identity != 0 }) {
		e.progress.format = cluster.Format2
		if err := e.writeSynced(); err != nil {
			return err
		}
	}

	var needsSync, fences bool
	for _, c := range changes {
		// A batch is atomic, so no change is split over two. Syncing the last batch syncs the earlier ones too.
		if e.batch.size() >= batchBytes {
			if err := e.write(pebble.NoSync); err != nil {
				return err
			}
		}
		if c.err = e.addToBatch(c); c.err != nil {
			// Damage in one ledger's runs must not stop the others.
			e.log.Error("cannot change a ledger's stored entries", "ledger", c.ledger, "error", c.err)
			continue
		}
		needsSync = needsSync || c.sync
		fences = fences || c.fences
	}

	var err error
	if needsSync {
		err = e.writeSynced()
	} else {
		err = e.write(pebble.NoSync)
	}
	// Even a fence that an earlier commit has stored needs this, since that commit may not have synced the commit mark.
	if err == nil && fences {
		err = e.failOn(e.dir.CommitMark.Sync())
	}
	return err
}

// addToBatch adds a change to the sequencer's batch. If it fails, it has added nothing.
func (e *Engine) addToBatch(c *change) error {
	if c.runs == nil {
		c.runs = heldRuns(c.added...)
	}
	revision, err := e.planRevision(c)
	if err != nil {
		return err
	}

	// Format 1 has only keyed runs.
	mayPend := e.Format() >= cluster.Format2 && !e.pending.areOverdue()
	stored := c.before
	if revision.removes() || len(c.runs) > 0 && !mayPend {
		c.settles = true
		e.removeStart(revision)
		e.revise(revision, c.runs)
	} else if len(c.runs) > 0 {
		e.batch.notePending(c.ledger, c.after.LAC, c.runs)
		e.batch.count(c.runs, 1)
		// The LAC is in the pending record, and LastEntry follows from the runs, so neither calls for a new state key.
		// A new ledger gets one all the same, since NextLedger looks for it.
		if c.before != unseen {
			stored.LAC, stored.LastEntry = c.after.LAC, c.after.LastEntry
		}
	}
	if c.after != stored || c.settles {
		e.batch.set(ledgerKey(statePrefix, c.ledger), c.after.encode())
	}
	return nil
}
