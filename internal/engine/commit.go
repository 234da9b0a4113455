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

// batchBytes is where a commit goes on in another batch. Pebble copies a batch twice, which costs less time
// and memory in small pieces.
const batchBytes = 256 << 10

// journal is what all commits share.
type journal struct {
	// numbering keeps the commit numbers in the order of the write-ahead log.
	numbering sync.Mutex
	progress  progress
	// synced is progress.commit, for those who do not wait for a commit.
	synced atomic.Uint64
	// format is progress.format, likewise.
	format atomic.Uint32
	// failed is set by a commit that may have half landed. No commit starts
	// after it, since the cached states may no longer match the store.
	failed atomic.Pointer[error]
	staged atomic.Uint64
}

// change is what one group does to one ledger.
type change struct {
	ledger        uint64
	before, after State
	// added has the entries of each add admitted.
	added      [][]entry.Entry
	addedBytes int
	// byID has the entries of added[:indexed]. Only a check for repeats fills it.
	byID    map[int64][]byte
	indexed int
	ops     []*Op
	// trimBefore is 0 without a Trim.
	trimBefore int64
	// sync is false if it only advances the LAC. That is true whether or not it
	// survives, and gets no answer.
	sync   bool
	fences bool
	tier1  bool
	// plan has the runs that go through the log, and table, if set, the others.
	plan  runPlan
	table string
	// err keeps a change out of the store.
	err error
}

// Failed reports whether a failed commit has ended all writing.
func (e *Engine) Failed() bool { return e.failed.Load() != nil }

// commit stores changes to different ledgers with one sync, and answers their operations.
func (e *Engine) commit(changes []*change, batch *pebble.Batch) {
	err := e.persist(changes, batch)
	if err != nil {
		e.log.Error("a commit failed; this bookie takes no more writes until it is restarted", "error", err)
		e.failed.Store(&err)
	}
	for _, c := range changes {
		if c.err = cmp.Or(err, c.err); c.err == nil {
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
		// Each change lies whole in one batch, and the sync of the last covers them all.
		if batch.Len() >= batchBytes {
			if err := batch.Commit(pebble.NoSync); err != nil {
				return err
			}
			batch.Reset()
		}
		if err := errors.Join(c.plan.addTo(batch, c.ledger), c.addStateTo(batch)); err != nil {
			return err
		}
		needsSync, fences = needsSync || c.sync, fences || c.fences
	}
	if needsSync {
		return e.commitSynced(batch, cluster.FormatVersion, fences)
	}
	if fences {
		if err := e.dir.Mark.Sync(); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.NoSync)
}

// storeIdentities commits a new ledger's identity ahead of the rest of its change, in two cases. An ingested table
// can survive a crash by itself, and its runs would then pass for a ledger of format 1. And the store's first
// identity must share a batch with format version 2. Any other identity is stored with its change, at no cost.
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

// plan stages tables side by side, since each waits for the disk several times.
func (e *Engine) plan(changes []*change) {
	var staging errgroup.Group
	staging.SetLimit(parallelTables)
	for _, c := range changes {
		if c.plan, c.err = planRuns(e.dir.DB, c); c.err != nil {
			// Damage in one ledger's runs must not stop the others.
			e.log.Error("cannot merge entries into stored ones", "ledger", c.ledger, "error", c.err)
		} else if rawSize(c.plan.appended) >= ingestBytes {
			staging.Go(func() (err error) {
				if c.table, err = e.stageTable(c.ledger, c.plan.appended); err == nil {
					c.plan.appended = nil
				}
				return err
			})
		}
	}
	if err := staging.Wait(); err != nil {
		// The store is untouched, so the log can still take the entries.
		e.log.Warn("cannot stage a table", "error", err)
	}
}

func (c *change) addStateTo(batch *pebble.Batch) error {
	if deleting := c.after.Deleted && !c.before.Deleted; deleting || c.trimBefore > 0 {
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

// commitSynced numbers and syncs a batch that needs at least format, and then advances the commit mark.
func (e *Engine) commitSynced(batch *pebble.Batch, format uint32, syncMark bool) error {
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
	err := e.dir.Mark.Set(pebbledir.Position{Incarnation: e.identity.Incarnation, Commit: e.progress.commit})
	if err != nil || !syncMark {
		return err
	}
	return e.dir.Mark.Sync()
}
