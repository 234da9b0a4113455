package engine

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// groupBytes is where a group stops taking requests, to bound the wait of the next one.
	groupBytes = 4 << 20
	// grownBytes is where a change has little more to gain by waiting for its turn.
	grownBytes = 6 << 20
	// maxBehind is where the queue is left alone until a bulk commit ends.
	maxBehind = 1 << 16
)

// sequencer is the state of the one goroutine that orders operations. A ledger is in
// one commit at a time, and its operations are admitted in the order of the queue.
type sequencer struct {
	// behind has an element for each ledger that is in a bulk commit or is parked: the operations that wait.
	behind      map[uint64][]*Op
	behindCount int
	// turnTaken is set during a commit of changes that take turns. At its end the parked ones are made afresh.
	turnTaken bool
	parked    []*change
	// finished takes the changes of each bulk commit.
	finished    chan []*change
	bulkCommits sync.WaitGroup
	// began has the start of each commit in progress, by its first change.
	began sync.Map
}

// CommitAge is how long the oldest commit in progress has taken so far.
func (e *Engine) CommitAge() (age time.Duration) {
	for _, began := range e.began.Range {
		age = max(age, time.Since(began.(time.Time)))
	}
	return age
}

func (e *Engine) sequence() {
	defer close(e.stopped)
	defer e.bulkCommits.Wait()
	// Every small commit uses this one's memory.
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
		if e.behindCount >= maxBehind {
			queue = nil
		}
		select {
		case changes := <-e.finished:
			if changes[0].takesTurns() {
				changes, e.parked, e.turnTaken = append(changes, e.parked...), nil, false
			}
			for _, c := range changes {
				ops = append(ops, e.behind[c.ledger]...)
				delete(e.behind, c.ledger)
			}
			e.behindCount -= len(ops)
		case request := <-queue:
			take(request)
		case <-e.stop:
			return
		}
		for n := len(queue); n > 0 && size < groupBytes; n-- {
			take(<-queue)
		}
		e.dispatch(e.admitAll(ops), batch)
	}
}

// admitAll applies the operations whose ledgers are free, and returns what they change.
func (e *Engine) admitAll(ops []*Op) map[uint64]*change {
	free := ops[:0]
	for _, op := range ops {
		waiting, busy := e.behind[op.Ledger]
		switch failure := e.failed.Load(); {
		case busy:
			e.behind[op.Ledger] = append(waiting, op)
			e.behindCount++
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
		changes[op.Ledger].admit(e.dir.DB, op)
	}
	return changes
}

func (e *Engine) stateToChange(ledger uint64) (state State, err error) {
	state, cached := e.states.Get(ledger)
	if !cached {
		if state, err = loadState(e.dir.DB, ledger); err == nil {
			// From here on, readers do not see the store's unsynced state.
			e.states.Add(ledger, state)
		}
	}
	return state, err
}

// admit leaves the change as it was if it refuses op.
func (c *change) admit(db *pebble.DB, op *Op) {
	c.ops = append(c.ops, op)
	next := c.after
	if op.Err = next.Apply(op); op.Err != nil {
		return
	}
	if op.Err = c.checkRepeats(db, op.Entries); op.Err != nil {
		return
	}
	c.after, op.State = next, next
	c.added, c.addedBytes = append(c.added, op.Entries), c.addedBytes+rawSize(op.Entries)
	c.trimBefore = max(c.trimBefore, op.Before)
	c.sync = c.sync || op.NeedsSync(c.before)
	c.fences = c.fences || op.Kind == Fence || op.Kind == Delete
	c.tier1 = c.tier1 || op.Tier1
}

// takesTurns is for large changes. They grow while they wait and then share their syncs, and each table has a price of its own.
func (c *change) takesTurns() bool { return !c.tier1 && c.addedBytes < grownBytes }

// dispatch commits the small changes, and lets the large ones take their time beside later groups.
func (e *Engine) dispatch(changes map[uint64]*change, batch *pebble.Batch) {
	var small, logs, grown, turn []*change
	for ledger, c := range changes {
		switch {
		case c.addedBytes < ingestBytes:
			small = append(small, c)
		case c.tier1:
			logs = append(logs, c)
		case !c.takesTurns():
			grown = append(grown, c)
		case e.turnTaken:
			e.parked, e.behind[ledger], e.behindCount = append(e.parked, c), c.ops, e.behindCount+len(c.ops)
		default:
			turn = append(turn, c)
		}
	}
	e.turnTaken = e.turnTaken || len(turn) > 0
	e.commitAside(logs)
	e.commitAside(grown)
	e.commitAside(turn)
	if len(small) > 0 {
		e.timedCommit(small, batch)
	}
}

func (e *Engine) commitAside(changes []*change) {
	if len(changes) == 0 {
		return
	}
	for _, c := range changes {
		e.behind[c.ledger] = nil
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

func (e *Engine) timedCommit(changes []*change, batch *pebble.Batch) {
	e.began.Store(changes[0], time.Now())
	defer e.began.Delete(changes[0])
	e.commit(changes, batch)
}
