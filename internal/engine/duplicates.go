package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/entry"
)

// checkDuplicates returns ErrConflict if an entry has the id of an earlier entry and different bytes. The
// earlier entry may be in the store, in this change, or in entries itself. The store keeps the earlier entry,
// so accepting the later one would acknowledge bytes that are not stored.
//
// The usual add has only new, ascending ids, and is accepted without reading the store.
func (e *Engine) checkDuplicates(c *change, entries []entry.Entry) error {
	if ascendFrom(entries, c.after.LastEntry) {
		return nil
	}
	c.unordered = true

	entries = slices.Clone(entries)
	slices.SortFunc(entries, byID)
	added := c.addedByID()
	for i := range entries {
		earlier := added[entries[i].ID]
		if i > 0 && entries[i-1].ID == entries[i].ID {
			earlier = entries[i-1].Raw
		}
		if err := checkDuplicate(&entries[i], earlier); err != nil {
			return err
		}
	}

	// Only the entries at or below the ledger's last stored entry can be in the store.
	late, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: c.before.LastEntry + 1}, byID)
	if late == 0 {
		return nil
	}
	runs := e.newCursor(c.ledger)
	held, err := checkAgainstRuns(runs, entries[:late])
	c.fillsHoles = c.fillsHoles || held < late
	return cmp.Or(err, runs.close())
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

// checkDuplicate compares an entry with the encoded earlier entry of the same id, which is nil if there is
// none.
func checkDuplicate(duplicate *entry.Entry, earlier []byte) error {
	if earlier != nil && !bytes.Equal(earlier, duplicate.Raw) {
		return fmt.Errorf("%w: entry %d", ErrConflict, duplicate.ID)
	}
	return nil
}

// addedByID brings c.byID up to date with c.added, and returns it.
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

// checkAgainstRuns compares entries, which are sorted, with the stored entries of the same ids. It returns how
// many of them the store has.
func checkAgainstRuns(runs *cursor, entries []entry.Entry) (held int, _ error) {
	runs.wantUpTo(entries[len(entries)-1].ID)
	for len(entries) > 0 && runs.seek(entries[0].ID) {
		bounds := runs.bounds()
		first, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: bounds.first}, byID)
		end, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: bounds.last + 1}, byID)
		spanned := entries[min(first, end):end]
		entries = entries[end:]
		if len(spanned) == 0 {
			continue
		}

		stored, err := runs.entries()
		if err != nil {
			return held, err
		}

		for i := range spanned {
			if at, found := slices.BinarySearchFunc(stored, spanned[i], byID); found {
				if err := checkDuplicate(&spanned[i], stored[at].Raw); err != nil {
					return held, err
				}
				held++
			}
		}
	}
	return held, nil
}
