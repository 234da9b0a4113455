package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
)

const (
	// groupBytes is the size at which a group takes no more requests, which bounds how long the next group
	// waits.
	groupBytes = 4 << 20
	// bulkBytes is the size from which a group's entries go straight into a table. That takes a second sync, and saves
	// writing them twice.
	bulkBytes = 128 << 10
	// maxBlockedOps bounds the operations that wait for bulk writes. At this number the sequencer takes
	// nothing from the queue until one ends.
	maxBlockedOps = 1 << 16
)

// The indexes of sequencer.lanes.
const segmentsLane, logsLane = 0, 1

// sequencer is the state of the goroutine that orders operations and writes to the main store. While it is idle, TryCommit
// may do that in its place. Both keep two rules: a ledger is in at most one group at a time, and a ledger's operations are
// applied in the order in which they were submitted.
//
// The sequencer commits a small group at once. A large one first goes through a lane, so that other ledgers need not
// wait for its entries to be written.
type sequencer struct {
	// committing is held during each round, and by a TryCommit, which takes the place of one. It guards batch, progress,
	// changing and the lanes' ledgers. TryCommit touches nothing else of a lane.
	committing sync.Mutex
	// undispatched counts the requests that have been submitted, and that no finished round has taken. The queue's length
	// would miss one that the sequencer has received while it waits for committing.
	undispatched atomic.Int64

	// lanes has a lane for segments and one for logs, so that a log never waits for segments' data. It also keeps apart
	// data that is deleted soon and data that stays.
	lanes [2]lane
	// written receives a lane when its bulk write has ended.
	written  chan *lane
	batch    *batch
	progress progress
	// changing is applyAll's memory for the changes of a group.
	changing map[uint64]*change
	round    stopwatch
}

// stopwatch tells other goroutines how long a piece of work has taken so far.
type stopwatch struct{ began atomic.Int64 }

var processStart = time.Now()

func (s *stopwatch) begin() { s.began.Store(max(1, int64(time.Since(processStart)))) }
func (s *stopwatch) end()   { s.began.Store(0) }

func (s *stopwatch) elapsed() time.Duration {
	if began := s.began.Load(); began != 0 {
		return time.Since(processStart) - time.Duration(began)
	}
	return 0
}

// CommitAge is how long the sequencer's round or the oldest bulk write has taken so far, or 0 while all are idle. The bookie
// uses it to notice a disk that hangs.
func (e *Engine) CommitAge() time.Duration {
	return max(e.round.elapsed(), e.lanes[0].writing.elapsed(), e.lanes[1].writing.elapsed())
}

// sequence is the sequencer's loop. Each round forms a group from the queued requests, and from the operations that
// have waited for a bulk write which has just ended.
func (e *Engine) sequence() {
	defer close(e.stopped)
	var ops []*Op
	for {
		var size, taken int64
		take := func(request *Request) {
			for i := range request.Ops {
				ops = append(ops, &request.Ops[i])
			}
			size += request.bytes
			taken++
		}

		queue := e.queue
		if len(e.lanes[0].waiting)+len(e.lanes[1].waiting) >= maxBlockedOps {
			queue = nil
		}
		select {
		case l := <-e.written:
			e.committing.Lock()
			e.round.begin()
			ops = e.endBulkWrite(l, ops)
		case request := <-queue:
			e.committing.Lock()
			e.round.begin()
			take(request)
		case <-e.stop:
			return
		}

		for n := len(queue); n > 0 && size < groupBytes; n-- {
			take(<-queue)
		}
		e.dispatch(ops)
		e.undispatched.Add(-taken)
		e.round.end()
		e.committing.Unlock()
		clear(ops)
		ops = ops[:0]
	}
}

// TryCommit commits a small request on the caller's goroutine, which saves a lone add the hand-overs to the sequencer and
// back. If it returns true, each Op holds its outcome, which may be an error, and the entries are no longer needed.
// If the request is large or would have to wait for an earlier one, it returns false, and the caller must submit ops.
//
// It may be called only between Start and Close. A commit cannot be cancelled, so it takes no context.
func (e *Engine) TryCommit(ops []Op) bool {
	request := e.newRequest(ops, func() {})
	if request.bytes >= bulkBytes || !e.committing.TryLock() {
		return false
	}
	group := make([]*Op, len(ops))
	isFree := e.undispatched.Load() == 0
	for i := range ops {
		group[i] = &ops[i]
		isFree = isFree && e.laneHolding(group[i]) == nil
	}
	if isFree {
		request.bytes = 0 // it is charged to no budget
		e.round.begin()
		e.commit(e.applyAll(group))
		e.round.end()
	}
	// This is not deferred: once Pebble has panicked, no commit may follow while the process ends.
	e.committing.Unlock()
	return isFree
}

// dispatch hands operations to the lanes, and commits those that remain.
func (e *Engine) dispatch(ops []*Op) {
	// Format 1 has no tables of this kind.
	if e.Format() >= cluster.Format2 {
		e.chooseLanes(ops)
	}
	small := ops[:0]
	for _, op := range ops {
		if l := e.laneHolding(op); l != nil {
			l.waiting = append(l.waiting, op)
		} else {
			small = append(small, op)
		}
	}
	for i := range e.lanes {
		e.startBulkWrite(&e.lanes[i])
	}
	e.commit(e.applyAll(small))
}

// chooseLanes gives a lane the ledgers that ops add to, if together they bring it bulkBytes.
func (e *Engine) chooseLanes(ops []*Op) {
	var bytes [len(e.lanes)]int
	for _, op := range ops {
		if op.bytes > 0 && e.laneHolding(op) == nil {
			bytes[op.lane()] += op.bytes
		}
	}
	for _, op := range ops {
		if i := op.lane(); op.bytes > 0 && bytes[i] >= bulkBytes && e.laneHolding(op) == nil {
			e.lanes[i].ledgers[op.Ledger] = true
		}
	}
}

// lane returns the index of the lane that would write the operation's entries.
func (op *Op) lane() int {
	if op.Tier1 {
		return logsLane
	}
	return segmentsLane
}

// laneHolding returns the lane behind which an operation must wait, or nil.
func (e *Engine) laneHolding(op *Op) *lane {
	for i := range e.lanes {
		if e.lanes[i].ledgers[op.Ledger] && !op.anyLedger {
			return &e.lanes[i]
		}
	}
	return nil
}
