package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Refusals.
var (
	ErrFenced  = errors.New("ledger is fenced")
	ErrDeleted = errors.New("ledger is deleted")
)

// State is what a bookie knows of a ledger besides its entries. Its methods are
// the admission rules, and do no I/O.
type State struct {
	Fenced  bool
	Deleted bool
	LAC     int64
	// TrimmedBefore lets a restore tell entries that were given up from lost ones.
	TrimmedBefore int64
	// LastEntry is the highest entry held. It is derived from the runs: an
	// ingested run can survive a crash that the rest of its commit does not.
	LastEntry int64
}

// Apply changes the state by op, or refuses it.
func (s *State) Apply(op *Op) error {
	if s.Deleted && op.Kind != Delete {
		return ErrDeleted
	}
	switch op.Kind {
	case Add, WriteBack:
		if s.Fenced && op.Kind == Add {
			return ErrFenced
		}
		for i := range op.Entries {
			s.LAC, s.LastEntry = max(s.LAC, op.Entries[i].LAC), max(s.LastEntry, op.Entries[i].ID)
		}
	case AdvanceLAC:
		s.LAC = max(s.LAC, op.LAC)
	case Fence:
		s.Fenced = true
	case Trim:
		s.Fenced, s.TrimmedBefore = true, max(s.TrimmedBefore, op.Before)
	case Delete:
		*s = State{Fenced: true, Deleted: true, LAC: -1, LastEntry: -1}
	}
	return nil
}

// NeedsSync reports whether an applied op may be answered only after a sync, given
// the state that is durable.
func (op *Op) NeedsSync(durable State) bool {
	return op.Kind != AdvanceLAC && op.Kind != Fence || op.State.Fenced != durable.Fenced
}

// storedState leaves out LastEntry.
func storedState(db *pebble.DB, ledger uint64) (State, error) {
	state := State{LAC: -1, LastEntry: -1}
	err := get(db, ledgerKey(statePrefix, ledger), state.decode)
	return state, err
}

func loadState(db *pebble.DB, ledger uint64) (State, error) {
	state, err := storedState(db, ledger)
	if err != nil {
		return state, err
	}
	iter, err := db.NewIter(runRange(ledger))
	if err != nil {
		return state, err
	}
	if iter.Last() {
		state.LastEntry = boundsOf(iter.Key()).last
	}
	return state, iter.Close()
}
