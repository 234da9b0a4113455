package engine

import (
	"context"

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
	Kind    OpKind
	Ledger  uint64
	Entries []entry.Entry
	LAC     int64
	// Before is the first entry that a Trim keeps.
	Before int64

	// The outcome: the ledger's state just after the Op, or why it was refused.
	State State
	Err   error
}

// entryCost stands for the decoded form of an entry.
const entryCost = 128

// Request is operations that are applied in order.
type Request struct {
	Ops []Op
	// alone, if set, runs between two commits.
	alone func()
	bytes int64
	done  chan struct{}
}

// Submit queues ops behind all earlier ones, waiting for room if need be.
func (e *Engine) Submit(ctx context.Context, ops []Op) (*Request, error) {
	request := &Request{Ops: ops, done: make(chan struct{})}
	for i := range ops {
		request.bytes += int64(rawSize(ops[i].Entries) + entryCost*len(ops[i].Entries))
	}
	return e.enqueue(ctx, request)
}

// betweenCommits runs work on the committer, once all that the store shows is durable.
func (e *Engine) betweenCommits(ctx context.Context, work func() error) error {
	var outcome error
	request, err := e.enqueue(ctx, &Request{done: make(chan struct{}), alone: func() {
		if failure := e.failed.Load(); failure != nil {
			outcome = *failure
		} else {
			outcome = work()
		}
	}})
	if err == nil {
		err = request.Wait(ctx)
	}
	if err != nil {
		return err
	}
	return outcome
}

func (e *Engine) enqueue(ctx context.Context, request *Request) (*Request, error) {
	request.bytes = min(request.bytes, admittedBytes)
	// A fence carries no bytes and must not wait in line for room.
	if request.bytes > 0 {
		if err := e.admitted.Acquire(ctx, request.bytes); err != nil {
			return nil, err
		}
	}
	select {
	case e.queue <- request:
		return request, nil
	case <-ctx.Done():
		e.admitted.Release(request.bytes)
		return nil, ctx.Err()
	}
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
