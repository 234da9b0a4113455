package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// revision is a plan to remove some of a ledger's runs: those that a deletion, a trim or a discard frees, and those
// that are replaced because late entries have to be merged into them.
type revision struct {
	ledger uint64
	// The runs that lie wholly within the entries from first to before end are freed.
	first, end int64
	// superseded has the runs that merged replaces, in order. The merged runs become keyed runs.
	superseded []runBounds
	merged     []run
	rows       []rowEdit
	// rowsDamaged is set if an index row could not be read, and so has no edit. hasKeyed is set if the ledger may have
	// keyed runs.
	rowsDamaged, hasKeyed bool
}

func (v *revision) removes() bool { return v.end > v.first || len(v.superseded) > 0 }

func (v *revision) frees(r run) bool { return r.first >= v.first && r.last < v.end }

func (v *revision) gone(r run) bool {
	_, superseded := slices.BinarySearchFunc(v.superseded, r.last, func(b runBounds, last int64) int { return cmp.Compare(b.last, last) })
	return superseded || v.frees(r)
}

// planRevision plans the removals of a change. It reads the store only if the change has any, or has late entries.
func (e *Engine) planRevision(c *change) (revision, error) {
	v := revision{ledger: c.ledger, end: c.trimBefore}
	if c.after.Deleted && !c.before.Deleted {
		v.end = MaxEntry + 1
	}
	if len(c.late) > 0 {
		runs := e.newCursor(c.ledger)
		err := v.planMerges(runs, c.late)
		if err := cmp.Or(runs.close(), err); err != nil {
			return v, err
		}
	}
	if !v.removes() {
		return v, nil
	}
	err := e.planRemovals(&v)
	return v, err
}

// planMerges merges each late entry into the stored run that covers or follows its id. The late entries cannot simply
// form a new run, because its range could span a stored run. A run that has all of them already stays as it is.
func (v *revision) planMerges(runs *cursor, late []entry.Entry) error {
	runs.wantUpTo(late[len(late)-1].ID)
	for len(late) > 0 {
		if !runs.seek(late[0].ID) {
			return fmt.Errorf("%w: no run reaches entry %d", ErrCorrupt, late[0].ID)
		}
		stored, err := runs.entries()
		if err != nil {
			return err
		}
		n, _ := slices.BinarySearchFunc(late, entry.Entry{ID: runs.bounds().last + 1}, byID)
		if merged := sortUnique(slices.Concat(stored, late[:n])); len(merged) > len(stored) {
			v.merged = append(v.merged, heldRuns(merged)...)
			v.superseded = append(v.superseded, runs.bounds())
		}
		late = late[n:]
	}
	return nil
}

// planRemovals finds the index rows that a revision alters. Damage does not keep runs from being freed, but a
// superseded run must go for certain.
func (e *Engine) planRemovals(v *revision) (err error) {
	first, last := v.first, v.end-1
	if n := len(v.superseded); n > 0 {
		last = max(last, v.superseded[n-1].last)
		if v.end == v.first {
			first = v.superseded[0].first
		}
	}
	v.rows, err = planRowEdits(e.dir.DB, v.ledger, first, last, v.gone)
	if pebbledir.IsEnvironmental(err) || err != nil && len(v.superseded) > 0 {
		return err
	}
	v.rowsDamaged = err != nil

	v.hasKeyed, err = hasKey(e.dir.DB, ledgerRange(runPrefix, v.ledger))
	v.hasKeyed = v.hasKeyed || err != nil
	return nil
}

// removeStart adds to the sequencer's batch what revise leaves out, for a revision that frees the start of a ledger.
func (e *Engine) removeStart(v revision) {
	if v.end > 0 && v.hasKeyed {
		start, end := ledgerKey(runPrefix, v.ledger), seekKey(runPrefix, v.ledger, v.end)
		e.batch.removeRange(start, end)
		e.upkeep.deleted.add(start, end)
	}
	if v.end > 0 && v.rowsDamaged {
		e.batch.removeRange(ledgerKey(indexPrefix, v.ledger), seekKey(indexPrefix, v.ledger, v.end))
		e.upkeep.miscounted.Store(v.ledger, true)
	}
}

// revise adds a revision to the sequencer's batch, and stores for good the ledger's pending runs that it keeps, and
// after them the appended ones. The caller must settle the pending runs in memory after the commit.
// It does not remove the freed runs that no edit reaches: keyed runs, and those of unreadable rows.
func (e *Engine) revise(v revision, appended []run) {
	b := e.batch
	for _, edit := range v.rows {
		b.editRow(v.ledger, edit)
	}
	for _, bounds := range v.superseded {
		if v.hasKeyed {
			b.remove(bounds.key(runPrefix, v.ledger))
		}
	}
	b.addRuns(v.ledger, slices.DeleteFunc(v.merged, v.frees))

	pending := e.pending.of(v.ledger).runs
	if len(pending) > 0 {
		b.noteSettled(v.ledger, MaxEntry)
	}
	kept := slices.DeleteFunc(slices.Concat(pending, appended), v.gone)
	b.addRuns(v.ledger, kept)
	b.count(pending, -1)
	b.count(kept, 1)
}
