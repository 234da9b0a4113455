package engine

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/entry"
)

// OpKind says what an Op does.
type OpKind int

// The kinds of Op.
const (
	// Add stores a writer's entries. It is refused once the ledger is fenced.
	Add OpKind = iota + 1
	// WriteBack is an add that a fence does not stop. Recovery, repair and the journal use it.
	WriteBack
	// AdvanceLAC raises the ledger's LAC without adding an entry.
	AdvanceLAC
	// Fence refuses all later Adds. Once it is answered, every earlier add to the ledger is durable too.
	Fence
	// Delete frees the ledger's entries, and leaves a tombstone that refuses adds for good.
	Delete
	// Trim fences the ledger, and frees the runs that end before Op.Before.
	Trim
)

// Op is one change to a ledger.
type Op struct {
	Kind   OpKind
	Ledger uint64
	// Identity is the identity in the ledger's record. See State.Identity.
	Identity uint64
	// Entries is what an Add or a WriteBack stores.
	Entries []entry.Entry
	// LAC is the value that an AdvanceLAC announces.
	LAC int64
	// Before is the first entry that a Trim keeps.
	Before int64
	// Tier1 is set on writes that should not wait behind bulk data: those of logs and of the journal. A
	// request's first Op decides which budget the whole request uses.
	Tier1 bool

	// State and Err are the outcome: the ledger's state just after the Op, or why the Op failed.
	State State
	Err   error

	request *Request
	// bytes is the encoded size of Entries.
	bytes   int
	spanSum *spanSum
	// work, if set, is run by the sequencer, and Kind is ignored. With anyLedger, Ledger is ignored too.
	work      func() error
	anyLedger bool
}

// entryCost is what each entry is charged beyond its encoded size, for the memory of its entry.Entry.
const entryCost = 128

// Request is operations that were submitted together. The operations on one ledger are applied in order, but
// the request is not atomic: each Op has its own outcome.
type Request struct {
	Ops []Op
	// budget is the semaphore that the request is charged to, and bytes is the charge. It is released when the
	// request is answered.
	budget *semaphore.Weighted
	bytes  int64
	// unanswered counts the Ops that have no outcome yet. done is closed after the last gets one.
	unanswered atomic.Int64
	done       chan struct{}
	free       func()
}

// Submit queues ops behind all earlier ones, waiting for room if need be.
func (e *Engine) Submit(ctx context.Context, ops []Op) (*Request, error) {
	return e.SubmitBorrowed(ctx, ops, func() {})
}

// SubmitBorrowed is Submit for entries in pooled memory. The engine calls free once each Op has its outcome, and it
// no longer needs the entries' bytes. free must not block. If SubmitBorrowed returns an error, free is not called.
func (e *Engine) SubmitBorrowed(ctx context.Context, ops []Op, free func()) (*Request, error) {
	request := e.newRequest(ops, free)
	if len(ops) == 0 {
		request.finish()
		return request, nil
	}

	e.prepareLoans(ops)
	// A request that is larger than its whole budget is charged the whole budget, or it would wait for ever.
	request.bytes = min(request.bytes, budgetBytes)
	if ops[0].Tier1 {
		request.budget = e.tier1Budget
		request.bytes = min(request.bytes, tier1BudgetBytes)
	}
	// A request without entries, such as a fence, skips the budget. Even acquiring 0 would queue behind
	// waiting adds.
	if request.bytes > 0 {
		if err := request.budget.Acquire(ctx, request.bytes); err != nil {
			return nil, err
		}
	}

	e.undispatched.Add(1)
	select {
	case e.queue <- request:
		return request, nil
	case <-ctx.Done():
		e.undispatched.Add(-1)
		request.budget.Release(request.bytes)
		return nil, ctx.Err()
	}
}

// newRequest returns a request that has yet to be charged to its budget.
func (e *Engine) newRequest(ops []Op, free func()) *Request {
	request := &Request{Ops: ops, done: make(chan struct{}), free: free, budget: e.budget}
	request.unanswered.Store(int64(len(ops)))
	for i := range ops {
		ops[i].request = request
		ops[i].bytes = rawSize(ops[i].Entries)
		request.bytes += int64(ops[i].bytes + entryCost*len(ops[i].Entries))
	}
	return request
}

// betweenCommits runs work on the sequencer's goroutine at a moment when the ledger is in no commit. Pebble
// shows writes before they are synced, so only then is every entry that it shows of the ledger durable.
func (e *Engine) betweenCommits(ctx context.Context, ledger uint64, work func() error) error {
	_, err := e.Do(ctx, Op{Ledger: ledger, work: work})
	return err
}

// onSequencer runs work on the sequencer's goroutine, while nothing else writes to the main store. It waits until work has
// ended, so the two may share variables.
func (e *Engine) onSequencer(work func() error) error {
	_, err := e.Do(context.Background(), Op{work: work, anyLedger: true})
	return err
}

func (op *Op) answer(err error) {
	op.Err = err
	// The budget is about to be released, so the Op must not keep the entries' memory alive.
	op.Entries, op.spanSum = nil, nil
	if op.request.unanswered.Add(-1) == 0 {
		op.request.finish()
	}
}

func (r *Request) finish() {
	r.free()
	r.free = nil
	r.budget.Release(r.bytes)
	close(r.done)
}

// Wait returns nil once each Op holds its outcome. The outcome is then durable, except that of an AdvanceLAC,
// which a crash may undo.
func (r *Request) Wait(ctx context.Context) error {
	select {
	case <-r.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func rawSize(entries []entry.Entry) int {
	size := 0
	for i := range entries {
		size += len(entries[i].Raw)
	}
	return size
}
