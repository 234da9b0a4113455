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
	Add OpKind = iota + 1
	// WriteBack is an add by recovery or repair, which passes a fence.
	WriteBack
	AdvanceLAC
	// Fence is also a barrier: once it is done, so is every earlier add.
	Fence
	Delete
	// Trim fences, and frees the runs that end before an entry.
	Trim
)

// Op is one change to a ledger.
type Op struct {
	Kind   OpKind
	Ledger uint64
	// Identity is that in the ledger's record. See State.
	Identity uint64
	Entries  []entry.Entry
	LAC      int64
	// Before is the first entry that a Trim keeps.
	Before int64
	// Tier1 on a request's first Op admits the request within the budget for logs.
	Tier1 bool

	// The outcome: the ledger's state just after the Op, or why it was refused.
	State State
	Err   error

	request *Request
	// work takes the place of a Kind.
	work func() error
}

// entryCost stands for the decoded form of an entry.
const entryCost = 128

// Request is operations, of which those on one ledger are applied in order.
type Request struct {
	Ops        []Op
	budget     *semaphore.Weighted
	bytes      int64
	unanswered atomic.Int64
	done       chan struct{}
	free       func()
}

// Submit queues ops behind all earlier ones, waiting for room if need be.
func (e *Engine) Submit(ctx context.Context, ops []Op) (*Request, error) {
	return e.SubmitBorrowed(ctx, ops, func() {})
}

// SubmitBorrowed is Submit that calls free, unless it fails, once it has no more use for the entries' bytes.
func (e *Engine) SubmitBorrowed(ctx context.Context, ops []Op, free func()) (*Request, error) {
	request := &Request{Ops: ops, done: make(chan struct{}), free: free, budget: e.admitted}
	if request.unanswered.Store(int64(len(ops))); len(ops) == 0 {
		request.finish()
		return request, nil
	}
	for i := range ops {
		ops[i].request = request
		request.bytes += int64(rawSize(ops[i].Entries) + entryCost*len(ops[i].Entries))
	}
	if request.bytes = min(request.bytes, admittedBytes); ops[0].Tier1 {
		request.budget, request.bytes = e.admittedTier1, min(request.bytes, tier1Bytes)
	}
	// A fence carries no bytes and must not wait in line for room.
	if request.bytes > 0 {
		if err := request.budget.Acquire(ctx, request.bytes); err != nil {
			return nil, err
		}
	}
	select {
	case e.queue <- request:
		return request, nil
	case <-ctx.Done():
		request.budget.Release(request.bytes)
		return nil, ctx.Err()
	}
}

// betweenCommits runs work while a ledger is in no commit, so that all that the store shows of it is durable.
func (e *Engine) betweenCommits(ctx context.Context, ledger uint64, work func() error) error {
	_, err := e.Do(ctx, Op{Ledger: ledger, work: work})
	return err
}

func (op *Op) answer(err error) {
	op.Err, op.Entries = err, nil // they are no longer within the budget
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

// Wait returns nil once each Op holds its outcome, and that outcome is durable.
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
