package engine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// Pending runs are indexed once their records reach indexBytes, or there are indexRuns of them. At twice that,
// indexing has fallen behind, and commits store their runs for good themselves.
const (
	indexBytes = 4 << 20
	indexRuns  = 128 << 10
)

// pendingRuns holds the runs that are durable and not yet indexed. A commit stores all its runs in one pending
// record, which is much cheaper than a key for each ledger. The records are read only at a start, to fill this again.
//
// A ledger's pending runs are always its last. Only the holder of the sequencer's lock changes pendingRuns.
type pendingRuns struct {
	mu      sync.RWMutex
	ledgers map[uint64]*pendingLedger
	// The stored records have numbers below nextRecord.
	nextRecord uint64
	// recordBytes is the size of the stored records, and runs the number of pending runs.
	recordBytes, runs atomic.Int64
}

// pendingLedger is a ledger with pending runs. It has the ledger's state, whose stored LAC may be behind.
type pendingLedger struct {
	state State
	// runs is only ever appended to or replaced, so a reader may keep it.
	runs []run
}

func (p *pendingRuns) of(ledger uint64) pendingLedger {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if l := p.ledgers[ledger]; l != nil {
		return *l
	}
	return pendingLedger{}
}

func (p *pendingRuns) needIndexing() bool {
	return p.recordBytes.Load() >= indexBytes || p.runs.Load() >= indexRuns
}

// areOverdue reports whether indexing has fallen behind.
func (p *pendingRuns) areOverdue() bool {
	return p.recordBytes.Load() >= 2*indexBytes || p.runs.Load() >= 2*indexRuns
}

// sum adds up a size over all pending runs.
func (p *pendingRuns) sum(size func(*run) int) (total int64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, l := range p.ledgers {
		for i := range l.runs {
			total += int64(size(&l.runs[i]))
		}
	}
	return total
}

// bytesIn returns the size of the pending runs that are placed in a table.
func (p *pendingRuns) bytesIn(table tables.ID) int64 {
	return p.sum(func(r *run) int {
		if r.place.Table != table {
			return 0
		}
		return int(r.place.Size)
	})
}

// deadBytes returns how much of the stored records is not the entries of held runs.
func (p *pendingRuns) deadBytes() int64 {
	return p.recordBytes.Load() - p.sum(func(r *run) int { return len(r.held) })
}

// update appends runs to a ledger's pending runs and sets its state. It returns false, and does nothing, if the ledger
// would have none.
func (p *pendingRuns) update(ledger uint64, state State, runs []run) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.ledgers[ledger]
	switch {
	case l != nil:
		l.state, l.runs = state, append(l.runs, runs...)
	case len(runs) > 0:
		p.ledgers[ledger] = &pendingLedger{state, runs}
	default:
		return false
	}
	p.runs.Add(int64(len(runs)))
	return true
}

// settle forgets a ledger's pending runs up to the entry last. A run is settled once it is stored for good, or freed.
func (p *pendingRuns) settle(ledger uint64, last int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.ledgers[ledger]
	if l == nil {
		return
	}
	rest := runsFrom(l.runs, last+1)
	p.runs.Add(int64(len(rest) - len(l.runs)))
	l.runs = slices.Clone(rest)
	if len(rest) == 0 {
		delete(p.ledgers, ledger)
	}
}

// A pending record is a list of items. Each has a ledger id and a count of runs, which follow after the ledger's
// LAC. A count of itemSettled is followed instead by the entry up to which the ledger's runs are settled.
const itemSettled = 0

// The forms of a run in a pending record.
const (
	formHeld = iota
	formPlaced
)

func pendingKey(record uint64) []byte { return ledgerKey(pendingPrefix, record) }

// notePending adds runs to the batch's pending record.
func (b *batch) notePending(ledger uint64, lac int64, runs []run) {
	record := binary.AppendVarint(b.record, int64(ledger))
	record = binary.AppendVarint(record, int64(len(runs)))
	record = binary.AppendVarint(record, lac)
	previous := &run{}
	for i := range runs {
		r := &runs[i]
		if r.isPlaced() {
			record = binary.BigEndian.AppendUint64(binary.AppendVarint(record, formPlaced), uint64(r.place.Table))
			record = appendPlaced(record, r, previous)
		} else {
			for _, field := range [...]int64{formHeld, r.first, r.last, r.end, int64(len(r.held))} {
				record = binary.AppendVarint(record, field)
			}
			record = append(record, r.held...)
		}
		previous = r
	}
	b.record = record
}

// noteSettled adds to the batch's pending record that a ledger's runs up to the entry last are no longer pending.
func (b *batch) noteSettled(ledger uint64, last int64) {
	for _, field := range [...]int64{int64(ledger), itemSettled, last} {
		b.record = binary.AppendVarint(b.record, field)
	}
}

// replay applies a stored pending record. Of the ledgers' states it sets only the LAC.
func (p *pendingRuns) replay(record []byte) error {
	d := decoder{rest: record}
	for len(d.rest) > 0 {
		ledger, count := uint64(d.number()), d.number()
		if count == itemSettled {
			p.settle(ledger, min(d.number(), MaxEntry))
			continue
		}
		lac := d.number()
		var runs []run
		var r run
		for ; count > 0 && d.err == nil; count-- {
			if d.number() == formPlaced {
				r = d.placed(d.table(), &r)
			} else {
				r = run{runBounds: runBounds{first: d.number(), last: d.number(), end: d.number()}}
				r.held = bytes.Clone(d.bytes(d.number()))
			}
			runs = append(runs, r)
		}
		p.update(ledger, State{LAC: lac}, runs)
	}
	p.recordBytes.Add(int64(len(record)))
	return d.err
}

// loadPending fills e.pending from the stored records.
func (e *Engine) loadPending() error {
	records, err := e.dir.DB.NewIter(prefixRange(pendingPrefix))
	if err != nil {
		return err
	}
	for ok := records.First(); ok && err == nil; ok = records.Next() {
		var record []byte
		if record, err = records.ValueAndErr(); err == nil {
			err = e.pending.replay(record)
		}
		e.pending.nextRecord = binary.BigEndian.Uint64(records.Key()[1:]) + 1
	}
	if err := cmp.Or(records.Close(), err); err != nil {
		return err
	}

	for ledger, l := range e.pending.ledgers {
		state, err := storedState(e.dir.DB, ledger)
		if err != nil {
			return err
		}
		state.LAC = max(state.LAC, l.state.LAC)
		state.LastEntry = l.runs[len(l.runs)-1].last
		l.state = state
	}
	return nil
}
