package engine

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Holding is a ledger that has entries in the store.
type Holding struct {
	Ledger     uint64
	FirstEntry int64
	// FirstRunEnd is the entry that a Trim must pass to free anything.
	FirstRunEnd int64
}

func (e *Engine) keysFrom(prefix byte, ledger uint64) (*pebble.Iterator, error) {
	return e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: ledgerKey(prefix, ledger), UpperBound: []byte{prefix + 1}})
}

// NextLedger finds the lowest ledger from an id on that has entries.
func (e *Engine) NextLedger(from uint64) (held Holding, found bool, err error) {
	runs, err := e.keysFrom(runPrefix, from)
	if err != nil {
		return held, false, err
	}
	if found = runs.First(); found {
		bounds := boundsOf(runs.Key())
		held = Holding{Ledger: binary.BigEndian.Uint64(runs.Key()[1:]), FirstEntry: bounds.first, FirstRunEnd: bounds.last}
	}
	return held, found, runs.Close()
}

// StateOf is the state of whichever ledger has an id here, without its LastEntry.
func (e *Engine) StateOf(ledger uint64) (State, error) { return storedState(e.dir.DB, ledger) }

// NextDeleted finds the lowest ledger from an id on that has a tombstone.
func (e *Engine) NextDeleted(ctx context.Context, from uint64) (held Holding, found bool, err error) {
	states, err := e.keysFrom(statePrefix, from)
	if err != nil {
		return held, false, err
	}
	var state State
	for ok := states.First(); ok && !found && ctx.Err() == nil; ok = states.Next() {
		held.Ledger, found = binary.BigEndian.Uint64(states.Key()[1:]), state.decode(states.Value()) == nil && state.Deleted
	}
	return held, found, errors.Join(ctx.Err(), states.Close())
}
