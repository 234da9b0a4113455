package engine

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Holding describes a ledger that the store has entries of. NextDeleted sets only its Ledger.
type Holding struct {
	Ledger     uint64
	FirstEntry int64
	// FirstRunEnd is the last entry of the ledger's first run. Only whole runs are freed, so a Trim frees
	// nothing unless it drops this entry.
	FirstRunEnd int64
}

func (e *Engine) keysFrom(prefix byte, ledger uint64) (*pebble.Iterator, error) {
	return e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: ledgerKey(prefix, ledger), UpperBound: []byte{prefix + 1}})
}

// NextLedger finds the ledger with the lowest id, at or after from, that has entries in the store.
func (e *Engine) NextLedger(from uint64) (held Holding, found bool, err error) {
	runs, err := e.keysFrom(runPrefix, from)
	if err != nil {
		return held, false, err
	}
	found = runs.First()
	if found {
		bounds := boundsOf(runs.Key())
		held = Holding{Ledger: binary.BigEndian.Uint64(runs.Key()[1:]), FirstEntry: bounds.first, FirstRunEnd: bounds.last}
	}
	return held, found, runs.Close()
}

// StateOf returns the stored state of the ledger with this id, whatever its identity. LastEntry is not filled
// in.
func (e *Engine) StateOf(ledger uint64) (State, error) { return storedState(e.dir.DB, ledger) }

// NextDeleted finds the ledger with the lowest id, at or after from, that has a tombstone.
func (e *Engine) NextDeleted(ctx context.Context, from uint64) (held Holding, found bool, err error) {
	states, err := e.keysFrom(statePrefix, from)
	if err != nil {
		return held, false, err
	}
	var state State
	for ok := states.First(); ok && !found && ctx.Err() == nil; ok = states.Next() {
		held.Ledger = binary.BigEndian.Uint64(states.Key()[1:])
		found = state.decode(states.Value()) == nil && state.Deleted
	}
	return held, found, errors.Join(ctx.Err(), states.Close())
}
