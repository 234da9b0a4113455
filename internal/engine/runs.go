package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
)

// runBytes is the size at which a run takes no more entries. A read loads whole runs, so this trades the cost
// of a small read against the number of keys.
const runBytes = 32 << 10

// runPlan says how to store a change's entries so that no two runs of the ledger overlap. An entry is late if
// its id is not above the ledger's last stored entry, as after a resend or a write-back. Late entries are
// merged into stored runs.
type runPlan struct {
	// appended holds the entries that are not late. They become new runs.
	appended []entry.Entry
	// merged[i] holds the entries of the stored run superseded[i] together with late ones, and replaces that
	// run.
	merged     [][]entry.Entry
	superseded []runBounds
}

func byID(a, b entry.Entry) int { return cmp.Compare(a.ID, b.ID) }

// sortUnique sorts entries by id, in place. Of several entries with one id it keeps the first.
func sortUnique(entries []entry.Entry) []entry.Entry {
	for i := 1; i < len(entries); i++ {
		if entries[i].ID <= entries[i-1].ID {
			slices.SortStableFunc(entries, byID)
			return slices.CompactFunc(entries, func(a, b entry.Entry) bool { return a.ID == b.ID })
		}
	}
	return entries
}

// planRuns plans the runs for a change. It reads the store only if the change has late entries.
func planRuns(db *pebble.DB, c *change) (runPlan, error) {
	if c.after.Deleted {
		return runPlan{}, nil
	}
	entries := sortUnique(slices.Concat(c.added...))
	split, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: c.before.LastEntry + 1}, byID)
	late := entries[:split]
	plan := runPlan{appended: entries[split:]}
	if len(late) == 0 {
		return plan, nil
	}

	runs, err := db.NewIter(runRange(c.ledger))
	if err != nil {
		return plan, err
	}
	// Each round merges one stored run with the late entries up to its end. The late entries cannot simply
	// form a new run, because its range could span a stored run.
	for len(late) > 0 && err == nil {
		if !runs.SeekGE(seekKey(c.ledger, late[0].ID)) {
			err = fmt.Errorf("%w: no run reaches entry %d", ErrCorrupt, late[0].ID)
			break
		}
		bounds := boundsOf(runs.Key())
		n, _ := slices.BinarySearchFunc(late, entry.Entry{ID: bounds.last + 1}, byID)
		err = plan.merge(runs, c.ledger, late[:n])
		late = late[n:]
	}
	return plan, errors.Join(runs.Close(), err)
}

// merge plans to replace the iterator's current run with one that has the late entries too. None of them lies
// past that run's end. If all are stored already, the run stays as it is.
func (p *runPlan) merge(runs *pebble.Iterator, ledger uint64, late []entry.Entry) error {
	value, err := runs.ValueAndErr()
	if err != nil {
		return err
	}
	bounds := boundsOf(runs.Key())
	stored, err := decodeRun(nil, bytes.Clone(value), ledger, bounds)
	if err != nil {
		return err
	}
	held := len(stored)
	if merged := sortUnique(append(stored, late...)); len(merged) > held {
		p.merged = append(p.merged, merged)
		p.superseded = append(p.superseded, bounds)
	}
	return nil
}

// decodeRun decodes a stored run, reusing the memory of entries. It verifies each entry's checksum, and that
// the run matches its key. On an error it returns the entries before the damage.
func decodeRun(entries []entry.Entry, value []byte, ledger uint64, bounds runBounds) ([]entry.Entry, error) {
	entries, err := entry.DecodeAll(entries[:0], value, ledger)
	if err != nil {
		return entries, fmt.Errorf("%w: entries %d to %d: %w", ErrCorrupt, bounds.first, bounds.last, err)
	}
	if len(entries) == 0 || boundsOfRun(entries) != bounds {
		return nil, fmt.Errorf("%w: entries %d to %d do not match their key", ErrCorrupt, bounds.first, bounds.last)
	}
	return entries, nil
}

func boundsOfRun(run []entry.Entry) runBounds {
	last := &run[len(run)-1]
	return runBounds{first: run[0].ID, last: last.ID, end: last.End}
}

// splitIntoRuns splits ascending entries into runs of about runBytes, and yields each with its encoded size.
func splitIntoRuns(entries []entry.Entry) iter.Seq2[[]entry.Entry, int] {
	return func(yield func([]entry.Entry, int) bool) {
		for len(entries) > 0 {
			n, size := 0, 0
			for n < len(entries) && size < runBytes {
				size += len(entries[n].Raw)
				n++
			}
			if !yield(entries[:n], size) {
				return
			}
			entries = entries[n:]
		}
	}
}

func appendRun(value []byte, run []entry.Entry) []byte {
	for i := range run {
		value = append(value, run[i].Raw...)
	}
	return value
}

// addTo adds the plan's deletions and runs to batch. It copies the entries straight into the batch's memory.
func (p *runPlan) addTo(batch *pebble.Batch, ledger uint64) error {
	for _, bounds := range p.superseded {
		if err := batch.Delete(bounds.key(ledger), nil); err != nil {
			return err
		}
	}
	for _, entries := range append(p.merged, p.appended) {
		for run, size := range splitIntoRuns(entries) {
			set := batch.SetDeferred(runKeySize, size)
			copy(set.Key, boundsOfRun(run).key(ledger))
			appendRun(set.Value[:0], run)
			if err := set.Finish(); err != nil {
				return err
			}
		}
	}
	return nil
}
