package engine

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
)

// checkRepeats refuses entries of which one differs from an earlier entry with its id, whether that is
// in the store, in this change or among entries. The store keeps the first, so an answer for the
// second would acknowledge bytes that it does not have. The usual add repeats nothing, and reads nothing.
func (c *change) checkRepeats(db *pebble.DB, entries []entry.Entry) error {
	if ascendFrom(entries, c.after.LastEntry) {
		return nil
	}
	entries = slices.Clone(entries)
	slices.SortFunc(entries, byID)
	added := c.addedByID()
	for i := range entries {
		earlier := added[entries[i].ID]
		if i > 0 && entries[i-1].ID == entries[i].ID {
			earlier = entries[i-1].Raw
		}
		if err := checkRepeat(&entries[i], earlier); err != nil {
			return err
		}
	}
	late, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: c.before.LastEntry + 1}, byID)
	if late == 0 {
		return nil
	}
	runs, err := db.NewIter(runRange(c.ledger))
	if err != nil {
		return err
	}
	err = checkAgainstRuns(runs, c.ledger, entries[:late])
	return errors.Join(err, runs.Close())
}

// ascendFrom reports whether each entry lies past the one before it, and the first past last.
func ascendFrom(entries []entry.Entry, last int64) bool {
	for i := range entries {
		if entries[i].ID <= last {
			return false
		}
		last = entries[i].ID
	}
	return true
}

// checkRepeat takes nil if there is no earlier entry.
func checkRepeat(repeat *entry.Entry, earlier []byte) error {
	if earlier != nil && !bytes.Equal(earlier, repeat.Raw) {
		return fmt.Errorf("%w: entry %d", ErrConflict, repeat.ID)
	}
	return nil
}

func (c *change) addedByID() map[int64][]byte {
	if c.byID == nil {
		c.byID = map[int64][]byte{}
	}
	for _, entries := range c.added[c.indexed:] {
		for i := range entries {
			c.byID[entries[i].ID] = entries[i].Raw
		}
	}
	c.indexed = len(c.added)
	return c.byID
}

// checkAgainstRuns compares sorted entries with the stored ones. It loads only the runs that span one of them.
func checkAgainstRuns(runs *pebble.Iterator, ledger uint64, entries []entry.Entry) error {
	var stored []entry.Entry
	for len(entries) > 0 && runs.SeekGE(seekKey(ledger, entries[0].ID)) {
		bounds := boundsOf(runs.Key())
		first, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: bounds.first}, byID)
		end, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: bounds.last + 1}, byID)
		spanned := entries[min(first, end):end]
		entries = entries[end:]
		if len(spanned) == 0 {
			continue
		}
		value, err := runs.ValueAndErr()
		if err == nil {
			stored, err = decodeRun(stored, value, ledger, bounds)
		}
		if err != nil {
			return err
		}
		for i := range spanned {
			if at, found := slices.BinarySearchFunc(stored, spanned[i], byID); found {
				if err := checkRepeat(&spanned[i], stored[at].Raw); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
