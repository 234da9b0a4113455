package engine

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// groupBytes is the size at which a group takes no more requests, which bounds how long the next group
	// waits.
	groupBytes = 4 << 20
	// coalesceBytes is the size from which a large change no longer waits to grow, because a still larger table
	// would save little. See shouldCoalesce.
	coalesceBytes = 6 << 20
	// maxBlockedOps bounds the operations that wait for bulk commits. At this number the sequencer takes
	// nothing from the queue until a bulk commit ends.
	maxBlockedOps = 1 << 16
)

// sequencer is the state of the one goroutine that orders operations. It keeps two rules: a ledger is in at
// most one commit at a time, and a ledger's operations are applied in the order of the queue.
//
// The sequencer commits small changes itself. A change of ingestBytes or more goes into a bulk commit, which
// runs in its own goroutine so that other ledgers need not wait for it.
type sequencer struct {
	// blocked has a key for each ledger that is in a bulk commit or has a parked change. The value is the
	// ledger's operations that wait, in order.
	blocked map[uint64][]*Op
	// blockedOps counts the operations in blocked.
	blockedOps int
	// coalescedCommitRunning is set during a bulk commit of changes for which shouldCoalesce is true. Only one
	// such commit runs at a time.
	coalescedCommitRunning bool
	// parked holds the changes that wait for that commit. When it ends they are discarded, and their
	// operations are applied again together with any that have arrived since.
	parked []*change
	// finished receives the changes of each bulk commit when it ends.
	finished    chan []*change
	bulkCommits sync.WaitGroup
	// began holds the start time of each commit in progress, keyed by the commit's first *change.
	began sync.Map
}

// CommitAge is how long the oldest commit in progress has taken so far, or 0 if there is none. The bookie uses
// it to notice a disk that hangs.
func (e *Engine) CommitAge() (age time.Duration) {
	for _, began := range e.began.Range {
		age = max(age, time.Since(began.(time.Time)))
	}
	return age
}

// sequence is the sequencer's loop. Each round forms one group from the queued requests, and from the
// operations that a finished bulk commit has unblocked.
func (e *Engine) sequence() {
	defer close(e.stopped)
	defer e.bulkCommits.Wait()
	// All small commits reuse this batch, and so its memory.
	batch := e.dir.DB.NewBatch(pebble.WithMaxRetainedSizeBytes(4 * ingestBytes))
	defer func() { _ = batch.Close() }()

	for {
		var ops []*Op
		size := int64(0)
		take := func(request *Request) {
			for i := range request.Ops {
				ops = append(ops, &request.Ops[i])
			}
			size += request.bytes
		}

		queue := e.queue
		if e.blockedOps >= maxBlockedOps {
			queue = nil
		}
		select {
		case changes := <-e.finished:
			if changes[0].shouldCoalesce() {
				changes = append(changes, e.parked...)
				e.parked = nil
				e.coalescedCommitRunning = false
			}
			for _, c := range changes {
				ops = append(ops, e.blocked[c.ledger]...)
				delete(e.blocked, c.ledger)
			}
			e.blockedOps -= len(ops)
		case request := <-queue:
			take(request)
		case <-e.stop:
			return
		}

		for n := len(queue); n > 0 && size < groupBytes; n-- {
			take(<-queue)
		}
		e.dispatch(e.applyAll(ops), batch)
	}
}

// applyAll applies operations to in-memory copies of their ledgers' states, and returns one change for each
// ledger. An operation on a blocked ledger is set aside until that ledger's bulk commit ends.
func (e *Engine) applyAll(ops []*Op) map[uint64]*change {
	free := ops[:0]
	for _, op := range ops {
		waiting, busy := e.blocked[op.Ledger]
		failure := e.failed.Load()
		switch {
		case busy:
			e.blocked[op.Ledger] = append(waiting, op)
			e.blockedOps++
		case failure != nil:
			op.answer(*failure)
		case op.work != nil:
			op.answer(op.work())
		default:
			free = append(free, op)
		}
	}

	changes := map[uint64]*change{}
	for _, op := range free {
		if changes[op.Ledger] == nil {
			state, err := e.stateToChange(op.Ledger)
			if err != nil {
				op.answer(err)
				continue
			}
			changes[op.Ledger] = &change{ledger: op.Ledger, before: state, after: state}
		}
		changes[op.Ledger].apply(e.dir.DB, op)
	}
	return changes
}

// stateToChange returns a ledger's committed state, and caches it before the ledger is changed. Readers prefer
// the cache, and so do not see the new state in Pebble while it is still syncing.
func (e *Engine) stateToChange(ledger uint64) (State, error) {
	if state, cached := e.states.Get(ledger); cached {
		return state, nil
	}
	state, err := loadState(e.dir.DB, ledger)
	if err == nil {
		e.states.Add(ledger, state)
	}
	return state, err
}

// apply adds op to the change. A refused op gets its error in op.Err and alters nothing, but like the others
// it is answered only after the commit.
func (c *change) apply(db *pebble.DB, op *Op) {
	c.ops = append(c.ops, op)
	next := c.after
	op.Err = next.Apply(op)
	if op.Err != nil {
		return
	}
	op.Err = c.checkDuplicates(db, op.Entries)
	if op.Err != nil {
		return
	}

	c.after = next
	op.State = next
	c.added = append(c.added, op.Entries)
	c.addedBytes += rawSize(op.Entries)
	c.trimBefore = max(c.trimBefore, op.Before)
	c.sync = c.sync || op.NeedsSync(c.before)
	c.fences = c.fences || op.Kind == Fence || op.Kind == Delete
	c.tier1 = c.tier1 || op.Tier1
}

// shouldCoalesce reports whether a large change waits for the running bulk commit of other such changes. Each
// table and each ingestion costs syncs, so it is faster to let changes grow and ingest them together. A log's
// change never waits, because its latency matters more.
func (c *change) shouldCoalesce() bool { return !c.tier1 && c.addedBytes < coalesceBytes }

// dispatch starts bulk commits for the large changes, or parks them, and then commits the small changes
// itself. Logs get a bulk commit of their own, so that they do not wait for segments' tables.
func (e *Engine) dispatch(changes map[uint64]*change, batch *pebble.Batch) {
	var small, logs, fullSize, coalesced []*change
	for ledger, c := range changes {
		switch {
		case c.addedBytes < ingestBytes:
			small = append(small, c)
		case c.tier1:
			logs = append(logs, c)
		case !c.shouldCoalesce():
			fullSize = append(fullSize, c)
		case e.coalescedCommitRunning:
			e.parked = append(e.parked, c)
			e.blocked[ledger] = c.ops
			e.blockedOps += len(c.ops)
		default:
			coalesced = append(coalesced, c)
		}
	}

	if len(coalesced) > 0 {
		e.coalescedCommitRunning = true
	}
	e.startBulkCommit(logs)
	e.startBulkCommit(fullSize)
	e.startBulkCommit(coalesced)
	if len(small) > 0 {
		e.timedCommit(small, batch)
	}
}

// startBulkCommit commits changes in a new goroutine. Their ledgers are blocked until the sequencer receives
// the changes back on e.finished.
func (e *Engine) startBulkCommit(changes []*change) {
	if len(changes) == 0 {
		return
	}
	for _, c := range changes {
		e.blocked[c.ledger] = nil
	}
	e.bulkCommits.Go(func() {
		own := e.dir.DB.NewBatch()
		e.timedCommit(changes, own)
		_ = own.Close()
		select {
		case e.finished <- changes:
		case <-e.stop:
		}
	})
}

// timedCommit calls commit, and records the start time for CommitAge.
func (e *Engine) timedCommit(changes []*change, batch *pebble.Batch) {
	e.began.Store(changes[0], time.Now())
	defer e.began.Delete(changes[0])
	e.commit(changes, batch)
}
