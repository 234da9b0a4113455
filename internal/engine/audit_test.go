package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

func (e *Engine) eachKey(prefix byte, visit func(key, value []byte) error) error {
	keys, err := e.dir.DB.NewIter(prefixRange(prefix))
	if err != nil {
		return err
	}
	for ok := keys.First(); ok && err == nil; ok = keys.Next() {
		err = visit(keys.Key(), keys.Value())
	}
	return errors.Join(err, keys.Close())
}

// audit checks that the store's keys agree with one another, and with the files of its tables. Run it as upkeep.
func (e *Engine) audit() error {
	return e.onSequencer(func() error {
		live, wanted, runsOf := map[tables.ID]int64{}, map[string]bool{}, map[uint64][]run{}
		note := func(ledger uint64, runs []run) {
			runsOf[ledger] = append(runsOf[ledger], runs...)
			for _, r := range runs {
				if r.isPlaced() {
					live[r.place.Table] += int64(r.place.Size)
				}
			}
		}
		err := errors.Join(e.eachKey(indexPrefix, func(key, value []byte) error {
			row, err := decodeRow(nil, value, boundsOf(key))
			if err == nil {
				note(ledgerOfKey(key), row)
				wanted[string(useKey(row[0].place.Table, ledgerOfKey(key), boundsOf(key).last))] = true
			}
			return err
		}), e.eachKey(runPrefix, func(key, _ []byte) error {
			note(ledgerOfKey(key), []run{{runBounds: boundsOf(key)}})
			return nil
		}))
		for ledger, runs := range runsOf {
			slices.SortFunc(runs, func(a, b run) int { return int(a.first - b.first) })
			runsOf[ledger] = runs
		}
		for ledger, l := range e.pending.ledgers {
			note(ledger, l.runs)
		}
		for ledger, runs := range runsOf {
			for i := 1; i < len(runs); i++ {
				if runs[i].first <= runs[i-1].last {
					err = errors.Join(err, fmt.Errorf("ledger %d has the runs %v and %v", ledger, runs[i-1].runBounds, runs[i].runBounds))
				}
			}
		}

		open, listErr := e.files.List(e.files.PathJoin(e.path, TablesName, "open"))
		rows := int64(0)
		err = errors.Join(err, listErr, e.eachKey(tablePrefix, func(key, value []byte) error {
			var row tableRow
			table := tables.ID(ledgerOfKey(key))
			if err := row.decode(value); err != nil || row.live != live[table] {
				return errors.Join(err, fmt.Errorf("table %v counts %d live bytes, and has %d", table, row.live, live[table]))
			}
			if row.rank() != rankDense {
				wanted[string(wasteKey(row.rank(), table))] = true
			}
			delete(live, table)
			open = slices.DeleteFunc(open, func(name string) bool { return name == table.String()+".sst" })
			rows++
			return nil
		}))
		if len(live) > 0 || len(open) > 0 || e.tables.Ingested() > rows {
			err = errors.Join(err, fmt.Errorf("tables without a row: %v, %v, or %d ingested for %d rows", live, open, e.tables.Ingested(), rows))
		}

		stored := map[string]bool{}
		for _, prefix := range []byte{usePrefix, wastePrefix} {
			err = errors.Join(err, e.eachKey(prefix, func(key, _ []byte) error {
				stored[string(key)] = true
				return nil
			}))
		}
		if !maps.Equal(stored, wanted) {
			err = errors.Join(err, fmt.Errorf("the use and waste keys are %x, and should be %x", slices.Sorted(maps.Keys(stored)), slices.Sorted(maps.Keys(wanted))))
		}
		return err
	})
}
