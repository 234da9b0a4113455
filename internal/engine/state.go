package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Refusals.
var (
	ErrFenced  = errors.New("ledger is fenced")
	ErrDeleted = errors.New("ledger is deleted")
	// ErrOtherLedger says nothing about the ledger that was asked for.
	ErrOtherLedger = errors.New("this bookie has another ledger under that id; the metadata has gone back in time, so run `ledgerctl metadata restore`")
	ErrConflict    = errors.New("an entry differs from the one that is stored under its id")
)

// State is what a bookie knows of a ledger besides its entries. Its methods are
// the admission rules, and do no I/O.
type State struct {
	// Identity tells apart ledgers that were given the same id. The first operation
	// sets it for good. It is 0 for a ledger of format 1.
	Identity uint64
	Fenced   bool
	Deleted  bool
	LAC      int64
	// TrimmedBefore lets a restore tell entries that were given up from lost ones.
	TrimmedBefore int64
	// LastEntry is the highest entry held. It is derived from the runs: an
	// ingested run can survive a crash that the rest of its commit does not.
	LastEntry int64
}

// unseen is the state of an id under which the store has nothing.
var unseen = State{LAC: -1, LastEntry: -1}

// CheckIdentity refuses a request that is meant for another ledger with the same id.
func (s *State) CheckIdentity(identity uint64) error {
	if s.Identity != identity && *s != unseen {
		return ErrOtherLedger
	}
	return nil
}

// CheckRead refuses a read of another ledger with the same id, or of a deleted one.
func (s *State) CheckRead(identity uint64) error {
	err := s.CheckIdentity(identity)
	if err == nil && s.Deleted {
		return ErrDeleted
	}
	return err
}

// Apply changes the state by op, or refuses it.
func (s *State) Apply(op *Op) error {
	if err := s.CheckIdentity(op.Identity); err != nil {
		return err
	}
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
	s.Identity = op.Identity
	return nil
}

// NeedsSync reports whether an applied op may be answered only after a sync, given
// the state that is durable.
func (op *Op) NeedsSync(durable State) bool {
	return op.Kind != AdvanceLAC && op.Kind != Fence || op.State.Fenced != durable.Fenced
}

// storedState leaves out LastEntry.
func storedState(db *pebble.DB, ledger uint64) (State, error) {
	state := unseen
	err := get(db, ledgerKey(statePrefix, ledger), state.decode)
	return state, err
}

// stateToRead is enough of the stored state for CheckRead. A crash can leave a ledger
// of format 1 with runs and no state, which must not pass for an unseen id.
func stateToRead(db *pebble.DB, ledger, identity uint64) (State, error) {
	state, err := storedState(db, ledger)
	if err == nil && state == unseen && identity != 0 {
		return loadState(db, ledger)
	}
	return state, err
}

// loadState looks at the runs first. An identity is stored no later than the first run,
// so runs that have no state even afterwards are of format 1.
func loadState(db *pebble.DB, ledger uint64) (State, error) {
	runs, err := db.NewIter(runRange(ledger))
	if err != nil {
		return unseen, err
	}
	lastEntry := unseen.LastEntry
	if runs.Last() {
		lastEntry = boundsOf(runs.Key()).last
	}
	if err := runs.Close(); err != nil {
		return unseen, err
	}
	state, err := storedState(db, ledger)
	state.LastEntry = lastEntry
	return state, err
}
