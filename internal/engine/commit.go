package engine

import (
	"bufio"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// groupBytes is where a group stops growing, to bound the wait of the next one.
const groupBytes = 8 << 20

// committer is the state of the one goroutine that writes.
type committer struct {
	progress progress
	// synced is progress.commit, for other goroutines.
	synced atomic.Uint64
	// failed is set by a commit that may have half landed. Nothing is written
	// after it, since the cached states may no longer match the store.
	failed atomic.Pointer[error]
	// began is when the commit in progress did, or nil.
	began       atomic.Pointer[time.Time]
	staged      int
	scratch     []byte
	tableBuffer *bufio.Writer
}

// change is what one group does to one ledger.
type change struct {
	ledger        uint64
	before, after State
	// added has the entries of each add admitted.
	added [][]entry.Entry
	ops   []*Op
	// trimBefore is 0 without a Trim.
	trimBefore int64
}

type group struct {
	changes map[uint64]*change
	// sync is false if the group only advances LACs. Those are true whether or
	// not they survive, and get no answer.
	sync   bool
	fences bool
}

// Failed reports whether a failed commit has ended all writing.
func (e *Engine) Failed() bool { return e.failed.Load() != nil }

// CommitAge is how long the commit in progress has taken so far.
func (e *Engine) CommitAge() time.Duration {
	if began := e.began.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

func (e *Engine) commitLoop() {
	defer close(e.stopped)
	for {
		var requests []*Request
		select {
		case first := <-e.queue:
			requests = append(requests, first)
		case <-e.stop:
			return
		}
		size := requests[0].bytes
		for len(e.queue) > 0 && size < groupBytes && len(requests) < queuedRequests {
			next := <-e.queue
			requests, size = append(requests, next), size+next.bytes
		}
		e.began.Store(new(time.Now()))
		e.commit(requests)
		e.began.Store(nil)
		e.admitted.Release(size)
		for _, request := range requests {
			for i := range request.Ops {
				request.Ops[i].Entries = nil // no longer within the budget
			}
			if request.alone != nil {
				request.alone()
			}
			close(request.done)
		}
	}
}

func (e *Engine) commit(requests []*Request) {
	g := &group{changes: map[uint64]*change{}}
	for _, request := range requests {
		for i := range request.Ops {
			request.Ops[i].Err = e.admit(g, &request.Ops[i])
		}
	}
	if err := e.persist(g); err != nil {
		e.log.Error("a commit failed; this bookie takes no more writes until it is restarted", "error", err)
		e.failed.Store(&err)
		for _, c := range g.changes {
			c.fail(err)
		}
		return
	}
	for ledger, c := range g.changes {
		e.states.Add(ledger, c.after)
		if c.after.LAC != c.before.LAC || c.after.Deleted {
			e.waiters.wake(ledger)
		}
	}
}

func (e *Engine) admit(g *group, op *Op) error {
	if failure := e.failed.Load(); failure != nil {
		return *failure
	}
	c := g.changes[op.Ledger]
	if c == nil {
		state, cached := e.states.Get(op.Ledger)
		if !cached {
			var err error
			if state, err = loadState(e.dir.DB, op.Ledger); err != nil {
				return err
			}
			// From here on, readers do not see the store's unsynced state.
			e.states.Add(op.Ledger, state)
		}
		c = &change{ledger: op.Ledger, before: state, after: state}
		g.changes[op.Ledger] = c
	}
	c.ops = append(c.ops, op)
	if err := c.after.Apply(op); err != nil {
		return err
	}
	op.State = c.after
	c.added, c.trimBefore = append(c.added, op.Entries), max(c.trimBefore, op.Before)
	g.sync = g.sync || op.NeedsSync(c.before)
	g.fences = g.fences || op.Kind == Fence || op.Kind == Delete
	return nil
}

func (c *change) fail(err error) {
	for _, op := range c.ops {
		op.Err = err
	}
}

func (e *Engine) persist(g *group) error {
	batch := e.dir.DB.NewBatch()
	defer func() { _ = batch.Close() }()
	var tables []string
	for ledger, c := range g.changes {
		plan, err := planRuns(e.dir.DB, c)
		if err != nil {
			// Damage in one ledger's runs must not stop the others.
			e.log.Error("cannot merge entries into stored ones", "ledger", ledger, "error", err)
			c.fail(err)
			delete(g.changes, ledger)
			continue
		}
		if rawSize(plan.appended) >= ingestBytes {
			if table, err := e.stageTable(ledger, plan.appended); err != nil {
				// The store is untouched, so the log can still take the entries.
				e.log.Warn("cannot stage a table", "error", err)
			} else {
				tables, plan.appended = append(tables, table), nil
			}
		}
		if err := errors.Join(plan.addTo(batch, ledger), c.addStateTo(batch)); err != nil {
			return err
		}
	}
	if err := e.ingest(tables); err != nil {
		return err
	}
	if g.sync {
		return e.commitSynced(batch, g.fences)
	}
	if g.fences {
		if err := e.dir.Mark.Sync(); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.NoSync)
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

// commitSynced numbers and syncs a batch, and then advances the commit mark.
func (e *Engine) commitSynced(batch *pebble.Batch, syncMark bool) error {
	e.progress.commit++
	if err := batch.Set([]byte(commitKey), e.progress.encode(), nil); err != nil {
		return err
	}
	if err := batch.Commit(pebble.Sync); err != nil {
		return err
	}
	e.synced.Store(e.progress.commit)
	err := e.dir.Mark.Set(pebbledir.Position{Incarnation: e.identity.Incarnation, Commit: e.progress.commit})
	if err != nil || !syncMark {
		return err
	}
	return e.dir.Mark.Sync()
}
