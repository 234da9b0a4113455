package engine

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// batchBytes is the size at which a commit hands its Pebble batch over and starts another. Pebble copies a
// batch twice, and that takes less time and memory in small pieces.
const batchBytes = 256 << 10

// commitState is what the sequencer's commits and the bulk commits share.
type commitState struct {
	// numbering guards progress. It is held through the sync, so that commit numbers ascend in Pebble's
	// write-ahead log.
	numbering sync.Mutex
	progress  progress
	// synced is the number of the latest synced commit, which the bookie copies into its metadata record. It
	// can be read without waiting for numbering.
	synced atomic.Uint64
	// format is the store's format version as of that commit.
	format atomic.Uint32
	// failed holds the error of a commit that may have been stored in part. No commit starts after it, since
	// the cached states may no longer match the store.
	failed atomic.Pointer[error]
	// stagedTables counts the tables staged since Open, which gives each a unique file name.
	stagedTables atomic.Uint64
}

// change is what one group of requests does to one ledger.
type change struct {
	ledger uint64
	// before is the ledger's committed state, and after is its state with the accepted operations applied.
	before, after State
	// added holds the entries of each accepted operation, and addedBytes is their encoded size.
	added      [][]entry.Entry
	addedBytes int
	// byID maps entry ids to encoded entries, for added[:indexed]. It is filled only when a duplicate is
	// possible.
	byID    map[int64][]byte
	indexed int
	// ops holds all operations to answer after the commit, including refused ones.
	ops []*Op
	// trimBefore is the first entry to keep, or 0 if the change has no Trim.
	trimBefore int64
	// sync is set if the change must be synced before it is answered. See Op.NeedsSync.
	sync bool
	// fences is set by a Fence or a Delete. The commit mark is then synced before the answer too, so that a
	// store which later loses the fence is sure to notice.
	fences bool
	// tier1 is set if any accepted operation has Op.Tier1.
	tier1 bool
	// plan holds the runs that go through the write-ahead log.
	plan runPlan
	// table is the path of a staged table that holds the appended entries instead, or is empty.
	table string
	// err is why the change cannot be stored. All its operations then fail with it.
	err error
}

// Failed reports whether a failed commit has ended all writing.
func (e *Engine) Failed() bool { return e.failed.Load() != nil }

// commit stores changes to different ledgers together, so that they share syncs, and answers their operations.
func (e *Engine) commit(changes []*change, batch *pebble.Batch) {
	err := e.persist(changes, batch)
	if err != nil {
		e.log.Error("a commit failed; this bookie takes no more writes until it is restarted", "error", err)
		e.failed.Store(&err)
	}

	for _, c := range changes {
		c.err = cmp.Or(err, c.err)
		if c.err == nil {
			e.states.Add(c.ledger, c.after)
			if c.after.LAC != c.before.LAC || c.after.Deleted {
				e.waiters.wake(c.ledger)
			}
		}
		for _, op := range c.ops {
			op.answer(cmp.Or(c.err, op.Err))
		}
	}
}

// persist writes changes to the store: first the staged tables, and then all the rest through the write-ahead
// log. An error means that they may have been stored in part.
func (e *Engine) persist(changes []*change, batch *pebble.Batch) error {
	defer batch.Reset()
	var tables []string
	e.plan(changes)
	for _, c := range changes {
		if c.table != "" {
			tables = append(tables, c.table)
		}
	}

	if err := e.storeIdentities(changes, batch); err != nil {
		return err
	}
	if err := e.ingest(tables); err != nil {
		return err
	}

	var needsSync, fences bool
	for _, c := range changes {
		if c.err != nil {
			continue
		}
		// A batch is atomic, so no change is split over two. Syncing the last batch syncs the earlier ones
		// too.
		if batch.Len() >= batchBytes {
			if err := batch.Commit(pebble.NoSync); err != nil {
				return err
			}
			batch.Reset()
		}
		if err := errors.Join(c.plan.addTo(batch, c.ledger), c.addStateTo(batch)); err != nil {
			return err
		}
		needsSync = needsSync || c.sync
		fences = fences || c.fences
	}

	if needsSync {
		return e.commitSynced(batch, cluster.Format1, fences)
	}
	// The fence was stored by an earlier commit, but that commit may not have synced the commit mark.
	if fences {
		if err := e.dir.CommitMark.Sync(); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.NoSync)
}

// storeIdentities commits a new ledger's identity before the rest of its change, in two cases. If the change
// has a table, that table can survive a crash without the rest, and runs with no identity would pass for a
// ledger of format 1. If the store is still at format 1, its first identity must be in the same batch as
// format version 2. Otherwise the identity is stored with its change, and needs no sync of its own.
func (e *Engine) storeIdentities(changes []*change, batch *pebble.Batch) error {
	for _, c := range changes {
		isNew := c.err == nil && c.after.Identity != c.before.Identity
		if isNew && (c.table != "" || e.Format() < cluster.Format2) {
			empty := unseen
			empty.Identity = c.after.Identity
			if err := batch.Set(ledgerKey(statePrefix, c.ledger), empty.encode(), nil); err != nil {
				return err
			}
		}
	}
	if batch.Empty() {
		return nil
	}
	defer batch.Reset()
	return e.commitSynced(batch, cluster.Format2, false)
}

// plan sorts each change's entries into runs, and stages a table for each change that appends ingestBytes or
// more. Tables are staged in parallel, since each waits for the disk several times.
func (e *Engine) plan(changes []*change) {
	var staging errgroup.Group
	staging.SetLimit(parallelTables)
	for _, c := range changes {
		c.plan, c.err = planRuns(e.dir.DB, c)
		if c.err != nil {
			// Damage in one ledger's runs must not stop the others.
			e.log.Error("cannot merge entries into stored ones", "ledger", c.ledger, "error", c.err)
		} else if rawSize(c.plan.appended) >= ingestBytes {
			staging.Go(func() error {
				table, err := e.stageTable(c.ledger, c.plan.appended)
				c.table = table
				if err == nil {
					c.plan.appended = nil
				}
				return err
			})
		}
	}
	if err := staging.Wait(); err != nil {
		// This is no failure of the commit: the entries are still in the plan, and go through the write-ahead
		// log.
		e.log.Warn("cannot stage a table", "error", err)
	}
}

// addStateTo adds to batch the removal of deleted or trimmed runs, and the ledger's state if that has changed.
func (c *change) addStateTo(batch *pebble.Batch) error {
	deleting := c.after.Deleted && !c.before.Deleted
	if deleting || c.trimBefore > 0 {
		runs := runRange(c.ledger)
		if !deleting {
			runs.UpperBound = seekKey(c.ledger, c.trimBefore)
		}
		if err := batch.DeleteRange(runs.LowerBound, runs.UpperBound, nil); err != nil {
			return err
		}
	}
	if c.after == c.before {
		return nil
	}
	return batch.Set(ledgerKey(statePrefix, c.ledger), c.after.encode(), nil)
}

// commitSynced gives batch the next commit number, raises the store's format version to at least format, and
// syncs the batch. It then writes the number to the commit mark, which it syncs only if syncCommitMark is set.
func (e *Engine) commitSynced(batch *pebble.Batch, format uint32, syncCommitMark bool) error {
	e.numbering.Lock()
	defer e.numbering.Unlock()

	e.progress.commit++
	e.progress.format = max(e.progress.format, format)
	if err := batch.Set([]byte(commitKey), e.progress.encode(), nil); err != nil {
		return err
	}
	if err := batch.Commit(pebble.Sync); err != nil {
		return err
	}

	e.synced.Store(e.progress.commit)
	e.format.Store(e.progress.format)
	err := e.dir.CommitMark.Set(pebbledir.Position{Incarnation: e.dirIdentity.Incarnation, Commit: e.progress.commit})
	if err != nil || !syncCommitMark {
		return err
	}
	return e.dir.CommitMark.Sync()
}
