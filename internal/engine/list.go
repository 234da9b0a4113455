package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"math"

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

func ledgerOfKey(key []byte) uint64 { return binary.BigEndian.Uint64(key[1:]) }

// NextLedger finds the ledger with the lowest id, at or after from, that has entries in the store.
func (e *Engine) NextLedger(from uint64) (held Holding, found bool, err error) {
	for {
		ledger, found, err := e.nextCandidate(from)
		if err != nil || !found {
			return held, false, err
		}
		runs := e.newCursor(ledger)
		if found = runs.seek(0); found {
			held = Holding{Ledger: ledger, FirstEntry: runs.bounds().first, FirstRunEnd: runs.bounds().last}
		}
		if err := runs.close(); err != nil || found || ledger == math.MaxUint64 {
			return held, found && err == nil, err
		}
		from = ledger + 1
	}
}

// nextCandidate finds the next ledger that may have entries. Such a ledger has a state that is no tombstone, or keyed
// runs, which at format 1 can be without a state.
func (e *Engine) nextCandidate(from uint64) (ledger uint64, found bool, err error) {
	runs, err := e.keysFrom(runPrefix, from)
	if err != nil {
		return 0, false, err
	}
	ledger = math.MaxUint64
	if found = runs.First(); found {
		ledger = ledgerOfKey(runs.Key())
	}
	if err := runs.Close(); err != nil {
		return 0, false, err
	}

	states, err := e.keysFrom(statePrefix, from)
	if err != nil {
		return 0, false, err
	}
	var state State
	for ok := states.First(); ok && ledgerOfKey(states.Key()) <= ledger; ok = states.Next() {
		if state.decode(states.Value()) != nil || !state.Deleted {
			ledger, found = ledgerOfKey(states.Key()), true
			break
		}
	}
	return ledger, found, states.Close()
}

// StateOf returns the stored state of the ledger with this id, whatever its identity. LastEntry is not filled
// in, and LAC may be behind.
func (e *Engine) StateOf(ledger uint64) (State, error) { return storedState(e.dir.DB, ledger) }

// NextDeleted finds the ledger with the lowest id, at or after from, that has a tombstone.
func (e *Engine) NextDeleted(ctx context.Context, from uint64) (held Holding, found bool, err error) {
	states, err := e.keysFrom(statePrefix, from)
	if err != nil {
		return held, false, err
	}
	var state State
	for ok := states.First(); ok && !found && ctx.Err() == nil; ok = states.Next() {
		held.Ledger = ledgerOfKey(states.Key())
		found = state.decode(states.Value()) == nil && state.Deleted
	}
	return held, found, errors.Join(ctx.Err(), states.Close())
}
