package engine

import (
	"slices"

	"github.com/daybook-storage/daybook/internal/entry"
)

// change is what one group of requests does to one ledger.
type change struct {
	ledger uint64
	// before is the ledger's committed state, and after is its state with the accepted operations applied.
	before, after State
	// ops holds all operations to answer after the commit, including refused ones.
	ops []*Op
	// added holds the entries of each accepted operation. Once the group is applied, it has only those past the
	// ledger's last stored entry, in order. The others, which a resend or a write-back brings, are then in late.
	added [][]entry.Entry
	late  []entry.Entry
	// byID maps entry ids to encoded entries, for added[:indexed]. It is filled only when a duplicate is
	// possible.
	byID    map[int64][]byte
	indexed int
	// runs has the entries of added, once they are in a table or the commit has copied them.
	runs []run
	// trimBefore is the first entry to keep, or 0 if the change has no Trim.
	trimBefore int64
	// unordered is set if some entry did not lie past all before it.
	unordered bool
	// fillsHoles is set if some late entry is not stored yet.
	fillsHoles bool
	// sync is set if the change must be synced before it is answered. See Op.NeedsSync.
	sync bool
	// fences is set by a Fence or a Delete. The commit mark is then synced before the answer too, so that a
	// store which later loses the fence is sure to notice.
	fences bool
	// settles is set if the commit leaves the ledger without pending runs.
	settles bool
	// err is why the change cannot be stored. All its operations then fail with it.
	err error
}

// applyAll applies operations to in-memory copies of their ledgers' states, and returns one change for each ledger.
func (e *Engine) applyAll(ops []*Op) (changes []*change) {
	// Work goes first, because it may alter what the changes are based on.
	for _, op := range ops {
		if failure := e.failed.Load(); op.work != nil && failure != nil {
			op.answer(*failure)
		} else if op.work != nil {
			op.answer(op.work())
		}
	}

	defer clear(e.changing)
	failure := e.failed.Load()
	for _, op := range ops {
		if op.work != nil {
			continue
		} else if failure != nil {
			op.answer(*failure)
			continue
		}
		c := e.changing[op.Ledger]
		if c == nil {
			state, err := e.stateToChange(op.Ledger)
			if err != nil {
				op.answer(err)
				continue
			}
			c = &change{ledger: op.Ledger, before: state, after: state}
			e.changing[op.Ledger] = c
			changes = append(changes, c)
		}
		e.apply(c, op)
	}
	for _, c := range changes {
		c.sortEntries()
	}
	return changes
}

// apply adds op to the change. A refused op gets its error in op.Err and alters nothing, but like the others
// it is answered only after the commit.
func (e *Engine) apply(c *change, op *Op) {
	c.ops = append(c.ops, op)
	next := c.after
	op.Err = next.Apply(op)
	if op.Err != nil {
		return
	}
	op.Err = e.checkDuplicates(c, op.Entries)
	if op.Err != nil {
		return
	}

	c.after = next
	op.State = next
	if len(op.Entries) > 0 {
		c.added = append(c.added, op.Entries)
	}
	c.trimBefore = max(c.trimBefore, op.Before)
	c.sync = c.sync || op.NeedsSync(c.before)
	c.fences = c.fences || op.Kind == Fence || op.Kind == Delete
}

// sortEntries parts the late entries from the others, and drops all if the ledger is deleted.
func (c *change) sortEntries() {
	if c.after.Deleted {
		c.added = nil
	} else if c.unordered {
		entries := sortUnique(slices.Concat(c.added...))
		split, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: c.before.LastEntry + 1}, byID)
		c.added = nil
		if c.fillsHoles {
			c.late = entries[:split]
		}
		if split < len(entries) {
			c.added = append(c.added, entries[split:])
		}
	}
}
