package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Reasons for which an operation or a read is refused.
var (
	ErrFenced  = errors.New("ledger is fenced")
	ErrDeleted = errors.New("ledger is deleted")
	// ErrOtherLedger means that the store has a ledger with the same id and another identity. It tells the
	// caller nothing about the ledger that was asked for.
	ErrOtherLedger = errors.New("this bookie has another ledger under that id; " +
		"the metadata has gone back in time, so run `ledgerctl metadata restore`")
	// ErrConflict refuses an add that repeats an entry id with different bytes.
	ErrConflict = errors.New("an entry differs from the one that is stored under its id")
)

// State is what a bookie knows of a ledger besides its entries. Its methods decide which operations the ledger
// accepts. They do no I/O, so the simulation runs them too.
type State struct {
	// Identity tells apart ledgers that were given the same id, which happens when the metadata is rolled
	// back. The first operation on the id sets it for good. It is 0 for a ledger of format 1.
	Identity uint64
	Fenced   bool
	Deleted  bool
	LAC      int64
	// TrimmedBefore is the first entry that a Trim has kept, or 0. It lets a restore tell entries that were
	// freed on purpose from lost ones.
	TrimmedBefore int64
	// LastEntry is the highest entry held, or -1. It is not stored, but derived from the runs.
	LastEntry int64
}

// unseen is the state of an id under which the store has nothing.
var unseen = State{LAC: -1, LastEntry: -1}

// checkIdentity refuses a request that is meant for another ledger with the same id.
func (s *State) checkIdentity(identity uint64) error {
	if s.Identity != identity && *s != unseen {
		return ErrOtherLedger
	}
	return nil
}

// CheckRead refuses a read of another ledger with the same id, or of a deleted one.
func (s *State) CheckRead(identity uint64) error {
	err := s.checkIdentity(identity)
	if err == nil && s.Deleted {
		return ErrDeleted
	}
	return err
}

// Apply changes the state by op, or refuses it.
func (s *State) Apply(op *Op) error {
	if err := s.checkIdentity(op.Identity); err != nil {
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
			s.LAC = max(s.LAC, op.Entries[i].LAC)
			s.LastEntry = max(s.LastEntry, op.Entries[i].ID)
		}
	case AdvanceLAC:
		s.LAC = max(s.LAC, op.LAC)
	case Fence:
		s.Fenced = true
	case Trim:
		s.Fenced = true
		s.TrimmedBefore = max(s.TrimmedBefore, op.Before)
	case Delete:
		*s = State{Fenced: true, Deleted: true, LAC: -1, LastEntry: -1}
	}
	s.Identity = op.Identity
	return nil
}

// NeedsSync reports whether an applied op may be answered only after a sync, given the ledger's durable state.
// Two operations need none. An AdvanceLAC may be lost, since an older LAC is still true. A Fence of a ledger
// that is durably fenced changes nothing.
func (op *Op) NeedsSync(durable State) bool {
	return op.Kind != AdvanceLAC && op.Kind != Fence || op.State.Fenced != durable.Fenced
}

// storedState reads a ledger's state key alone, so LastEntry is always -1.
func storedState(db *pebble.DB, ledger uint64) (State, error) {
	state := unseen
	err := get(db, ledgerKey(statePrefix, ledger), state.decode)
	return state, err
}

// stateToRead loads as much of a ledger's state as CheckRead needs, which is usually the state key alone. But
// a crash can leave a ledger of format 1 with runs and no state key, and a read with another identity must not
// get those runs. So if the key is missing, it looks for runs too.
func (e *Engine) stateToRead(ledger, identity uint64) (State, error) {
	state, err := storedState(e.dir.DB, ledger)
	if err == nil && state == unseen && identity != 0 {
		return e.loadState(ledger)
	}
	return state, err
}

// loadState reads a ledger's whole state, with LastEntry. It reads the runs before the state key, because a
// commit may be in progress: an identity is stored no later than the ledger's first run, so in this order runs
// without a state key are certain to be of format 1.
func (e *Engine) loadState(ledger uint64) (State, error) {
	runs := e.newCursor(ledger)
	lastEntry := runs.lastEntry()
	if err := runs.close(); err != nil {
		return unseen, err
	}

	state, err := storedState(e.dir.DB, ledger)
	state.LastEntry = lastEntry
	return state, err
}

// cachedState returns a ledger's state if that is in memory. Unlike Pebble, memory never shows a write that is
// still syncing.
func (e *Engine) cachedState(ledger uint64) (State, bool) {
	if pending := e.pending.of(ledger); pending.runs != nil {
		return pending.state, true
	}
	return e.states.Get(ledger)
}

// stateToChange returns a ledger's committed state, and caches it before the ledger is changed. Readers prefer
// the cache, and so do not see the new state in Pebble while it is still syncing.
func (e *Engine) stateToChange(ledger uint64) (State, error) {
	if state, cached := e.cachedState(ledger); cached {
		return state, nil
	}
	state, err := e.loadState(ledger)
	if err == nil {
		e.states.Add(ledger, state)
	}
	return state, err
}
