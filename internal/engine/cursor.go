package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// cursor walks over one ledger's runs in order, whatever their form. It merges three sources: the pending runs, the
// index rows and the keyed runs.
//
// It misses no entry that was stored before it began, although runs move meanwhile. They move only from the pending
// runs to the other two sources, and from index rows to keyed runs, and the cursor takes its views in that order.
// A run that has moved may be seen twice.
type cursor struct {
	db     *pebble.DB
	ledger uint64
	// pending has the ledger's last runs. No other source has a run past the first of them, except as a copy.
	pending []run
	// rows and keyed are opened when they are first needed.
	rows, keyed *pebble.Iterator
	// row has the runs of the index row that was last decoded. It is the right row for the entries from rowFrom to its end.
	row     []run
	rowFrom int64
	// ahead has the current run, and any that follow it in the same source.
	ahead    []run
	keyedRun [1]run
	// wants, if set, says whether the caller will go on to a later run, after that many bytes from the current run on.
	// Such runs are loaded together with the current one.
	wants   func(next, previous *run, bytes int) bool
	reader  tables.Reader
	decoded []entry.Entry
	// err is why the runs cannot be listed. Damage within a run is not recorded here.
	err error
}

// newCursor returns a cursor that is at no run yet. The caller must close it.
func (e *Engine) newCursor(ledger uint64) *cursor {
	return &cursor{db: e.dir.DB, ledger: ledger, pending: e.pending.of(ledger).runs, reader: e.tables.NewReader()}
}

// wantUpTo says that the caller will load all runs up to an entry.
func (c *cursor) wantUpTo(last int64) {
	c.wants = func(next, _ *run, _ int) bool { return next.first <= last }
}

// close returns the error, if any, because of which a seek has failed.
func (c *cursor) close() error {
	c.reader.Close()
	for _, keys := range []*pebble.Iterator{c.rows, c.keyed} {
		if keys != nil {
			c.err = cmp.Or(c.err, keys.Close())
		}
	}
	return c.err
}

// open opens one of the iterators if need be, and reports whether the cursor is without an error.
func (c *cursor) open(keys **pebble.Iterator, prefix byte) bool {
	if *keys == nil && c.err == nil {
		*keys, c.err = c.db.NewIter(ledgerRange(prefix, c.ledger))
	}
	return c.err == nil
}

// seek moves to the first run that ends at or after entry. It returns false if there is none, or on an error.
func (c *cursor) seek(entry int64) bool {
	if len(c.pending) > 0 && entry >= c.pending[0].first {
		c.ahead = runsFrom(c.pending, entry)
		return len(c.ahead) > 0
	}

	c.ahead = c.indexedFrom(entry)
	if len(c.ahead) > 0 && c.ahead[0].first <= entry {
		return true
	}
	if !c.open(&c.keyed, runPrefix) {
		return false
	}
	if c.keyed.SeekGE(seekKey(runPrefix, c.ledger, entry)) {
		c.keyedRun[0].runBounds = boundsOf(c.keyed.Key())
		if len(c.ahead) == 0 || c.keyedRun[0].first <= c.ahead[0].first {
			c.ahead = c.keyedRun[:]
		}
	}
	if len(c.ahead) == 0 {
		c.ahead = c.pending
	}
	c.err = c.keyed.Error()
	return c.err == nil && len(c.ahead) > 0
}

// indexedFrom returns the runs of one index row, from the first indexed run that ends at or after entry.
func (c *cursor) indexedFrom(entry int64) []run {
	if runs := runsFrom(c.row, entry); len(runs) > 0 && entry >= c.rowFrom {
		return runs
	}
	c.row = c.row[:0]
	if !c.open(&c.rows, indexPrefix) {
		return nil
	}
	if !c.rows.SeekGE(seekKey(indexPrefix, c.ledger, entry)) {
		c.err = c.rows.Error()
		return nil
	}
	c.row, c.err = decodeRowAt(c.row, c.rows)
	c.rowFrom = min(entry, boundsOf(c.rows.Key()).first)
	return runsFrom(c.row, entry)
}

// next moves to the run after the current one.
func (c *cursor) next() bool { return c.seek(c.bounds().last + 1) }

func (c *cursor) bounds() runBounds { return c.ahead[0].runBounds }

// lastEntry returns the ledger's highest stored entry, or -1. It leaves the cursor at no run.
func (c *cursor) lastEntry() int64 {
	if n := len(c.pending); n > 0 {
		return c.pending[n-1].last
	}
	last := int64(-1)
	if c.open(&c.rows, indexPrefix) && c.open(&c.keyed, runPrefix) {
		for _, keys := range []*pebble.Iterator{c.rows, c.keyed} {
			if keys.Last() {
				last = max(last, boundsOf(keys.Key()).last)
			}
			c.err = cmp.Or(c.err, keys.Error())
		}
	}
	return last
}

// load returns the bytes of the current run, unverified. They are valid until the cursor moves.
func (c *cursor) load() ([]byte, error) {
	current := &c.ahead[0]
	if current.held != nil {
		return current.held, nil
	}
	if !current.isPlaced() {
		return c.keyed.ValueAndErr()
	}

	bytes := 0
	value, err := c.reader.Read(current.place, func(n int) tables.Place {
		bytes += int(c.ahead[n-1].place.Size)
		if n == len(c.ahead) || c.wants == nil || !c.wants(&c.ahead[n], &c.ahead[n-1], bytes) {
			return tables.Place{}
		}
		return c.ahead[n].place
	})
	return value, asDamage(err)
}

// entries returns the verified entries of the current run, which are valid until the cursor moves. With an error it
// returns those before the damage.
func (c *cursor) entries() ([]entry.Entry, error) {
	_, err := c.loadVerified()
	return c.decoded, err
}

// loadVerified is like load, but fails if the run is damaged. It leaves the entries before any damage in decoded.
func (c *cursor) loadVerified() ([]byte, error) {
	c.decoded = c.decoded[:0]
	value, err := c.load()
	if err == nil {
		c.decoded, err = decodeRun(c.decoded, value, c.ledger, c.bounds())
	}
	return value, err
}

// asDamage marks the error of a read as ErrCorrupt, unless it says nothing about the stored bytes.
func asDamage(err error) error {
	if err == nil || pebbledir.IsEnvironmental(err) || errors.Is(err, ErrCorrupt) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}
