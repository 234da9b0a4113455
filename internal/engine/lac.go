package engine

import (
	"context"
	"sync"
)

// WaitLAC returns the ledger's LAC once it is past known, or as it stands when
// ctx ends. A fence does not end the wait: the LAC can advance during recovery.
func (e *Engine) WaitLAC(ctx context.Context, ledger, identity uint64, known int64) (int64, error) {
	for {
		waiting := e.waiters.join(ledger)
		state, err := e.committedState(ledger, identity)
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

func (e *Engine) committedState(ledger, identity uint64) (State, error) {
	state, cached := e.states.Get(ledger)
	var err error
	if !cached {
		state, err = stateToRead(e.dir.DB, ledger, identity)
	}
	if err == nil {
		err = state.CheckRead(identity)
	}
	return state, err
}

// lacWaiters has an element for each ledger that someone is waiting on.
type lacWaiters struct {
	mu       sync.Mutex
	byLedger map[uint64]*lacWait
}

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
	if wait.waiters--; wait.waiters == 0 && w.byLedger[ledger] == wait {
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
