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

// runBytes is where a run stops growing. It is also the least that a read loads.
const runBytes = 32 << 10

// runPlan turns a group's entries into runs that overlap no stored one.
type runPlan struct {
	// appended entries lie past everything stored.
	appended []entry.Entry
	// Each element of merged replaces a superseded run, whose entries it includes.
	merged     [][]entry.Entry
	superseded []runBounds
}

func byID(a, b entry.Entry) int { return cmp.Compare(a.ID, b.ID) }

// sortUnique keeps the first of the entries that share an id.
func sortUnique(entries []entry.Entry) []entry.Entry {
	for i := 1; i < len(entries); i++ {
		if entries[i].ID <= entries[i-1].ID {
			slices.SortStableFunc(entries, byID)
			return slices.CompactFunc(entries, func(a, b entry.Entry) bool { return a.ID == b.ID })
		}
	}
	return entries
}

// planRuns reads the store only for resent or written-back entries.
func planRuns(db *pebble.DB, c *change) (runPlan, error) {
	if c.after.Deleted {
		return runPlan{}, nil
	}
	entries := sortUnique(slices.Concat(c.added...))
	split, _ := slices.BinarySearchFunc(entries, entry.Entry{ID: c.before.LastEntry + 1}, byID)
	late, plan := entries[:split], runPlan{appended: entries[split:]}
	if len(late) == 0 {
		return plan, nil
	}
	runs, err := db.NewIter(runRange(c.ledger))
	if err != nil {
		return plan, err
	}
	// Each step takes the late entries up to the end of one stored run. Runs
	// that no late entry touches stay as they are, so new runs must not span them.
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

// merge folds late entries, none past the iterator's run, into that run.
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
		p.merged, p.superseded = append(p.merged, merged), append(p.superseded, bounds)
	}
	return nil
}

// decodeRun verifies a stored run against its checksums and its key. On an
// error it returns the entries before the damage.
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

// cutRuns yields ascending entries as runs, each with its size.
func cutRuns(entries []entry.Entry) iter.Seq2[[]entry.Entry, int] {
	return func(yield func([]entry.Entry, int) bool) {
		for len(entries) > 0 {
			n, size := 0, 0
			for ; n < len(entries) && size < runBytes; n++ {
				size += len(entries[n].Raw)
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

func (p *runPlan) addTo(batch *pebble.Batch, ledger uint64) error {
	for _, bounds := range p.superseded {
		if err := batch.Delete(bounds.key(ledger), nil); err != nil {
			return err
		}
	}
	for _, entries := range append(p.merged, p.appended) {
		for run, size := range cutRuns(entries) {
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
