package engine

import (
	"context"
	"sync"
)

// WaitLAC serves a long poll. It returns the ledger's LAC once that is greater than known, or the current LAC
// when ctx ends. A fence does not end the wait, because the LAC can still advance during recovery.
func (e *Engine) WaitLAC(ctx context.Context, ledger, identity uint64, known int64) (int64, error) {
	for {
		// Join before reading the state, so that an advance between the two is not missed.
		waiting := e.waiters.join(ledger)
		state, err := e.CommittedState(ledger, identity)
		done := err != nil || state.LAC > known || ctx.Err() != nil
		if !done {
			select {
			case <-waiting.changed:
			case <-ctx.Done():
			}
		}
		e.waiters.leave(ledger, waiting)
		if done {
			return state.LAC, err
		}
	}
}

// CommittedState returns a ledger's state from the cache or else from the store, and applies CheckRead to it.
// The state includes every operation that has been answered.
func (e *Engine) CommittedState(ledger, identity uint64) (State, error) {
	state, cached := e.cachedState(ledger)
	var err error
	if !cached {
		state, err = e.stateToRead(ledger, identity)
	}
	if err == nil {
		err = state.CheckRead(identity)
	}
	return state, err
}

// lacWaiters tracks the long polls, by ledger.
type lacWaiters struct {
	mu       sync.Mutex
	byLedger map[uint64]*lacWait
}

// lacWait is shared by the long polls on one ledger. changed is closed when the ledger's LAC advances or the
// ledger is deleted.
type lacWait struct {
	changed chan struct{}
	waiters int
}

func (w *lacWaiters) join(ledger uint64) *lacWait {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byLedger == nil {
		w.byLedger = map[uint64]*lacWait{}
	}
	if w.byLedger[ledger] == nil {
		w.byLedger[ledger] = &lacWait{changed: make(chan struct{})}
	}
	w.byLedger[ledger].waiters++
	return w.byLedger[ledger]
}

func (w *lacWaiters) leave(ledger uint64, wait *lacWait) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wait.waiters--
	if wait.waiters == 0 && w.byLedger[ledger] == wait {
		delete(w.byLedger, ledger)
	}
}

func (w *lacWaiters) wake(ledger uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if wait := w.byLedger[ledger]; wait != nil {
		close(wait.changed)
		delete(w.byLedger, ledger)
	}
}
