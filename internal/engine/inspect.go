package engine

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// MaxEntry is the highest id that an entry can have.
const MaxEntry = math.MaxInt64 - 1

// One inspection stops at either of these.
const (
	inspectedBytes = 4 << 20
	maxFaults      = 1024
)

// Fault is a range of entries of which the store cannot return those that it should have.
type Fault struct {
	First, Last int64
	Damaged     bool
}

// Inspection is what the store holds of the entries before Next.
type Inspection struct {
	Faults      []Fault
	Next, Bytes int64
}

// inspector has looked at the entries before Next.
type inspector struct {
	Inspection
	ledger uint64
	last   int64
	// due gives the first entry, from one on, that the store should have.
	due     func(from int64) int64
	entries []entry.Entry
}

// Inspect verifies a batch of the entries from first to last. Whatever it does not report is durable.
func (e *Engine) Inspect(ctx context.Context, ledger, identity uint64, first, last int64, due func(from int64) int64) (Inspection, error) {
	in := inspector{Inspection: Inspection{Next: first}, ledger: ledger, last: last, due: due}
	// An error ends an iterator, so the search goes on past damage with another.
	for in.wantsMore() && ctx.Err() == nil {
		runs, err := e.dir.DB.NewIter(runRange(ledger))
		if err != nil {
			return Inspection{}, err
		}
		err = in.walk(runs)
		_ = runs.Close() // its error is walk's
		if pebbledir.IsTrouble(err) {
			return Inspection{}, err
		} else if err != nil {
			e.log.Error("found damaged entries", "ledger", ledger, "error", err)
		}
	}
	err := e.betweenCommits(ctx, ledger, func() error {
		_, err := e.committedState(ledger, identity)
		return err
	})
	return in.Inspection, cmp.Or(err, ctx.Err())
}

func (in *inspector) wantsMore() bool {
	return in.Next <= in.last && in.Bytes < inspectedBytes && len(in.Faults) < maxFaults
}

// walk stops after the first damage, and returns its cause.
func (in *inspector) walk(runs *pebble.Iterator) error {
	for ok := runs.SeekGE(seekKey(in.ledger, in.Next)); ok && boundsOf(runs.Key()).first <= in.last; ok = runs.Next() {
		bounds := boundsOf(runs.Key())
		value, err := runs.ValueAndErr()
		if in.Bytes += int64(len(value)); err == nil {
			in.entries, err = decodeRun(in.entries, value, in.ledger, bounds)
		}
		if err != nil {
			in.damaged(bounds.first, bounds.last)
			return err
		}
		for i := range in.entries {
			in.missedUpTo(in.entries[i].ID)
			in.Next = max(in.Next, in.entries[i].ID+1)
		}
		if !in.wantsMore() {
			return nil
		}
	}
	if err := runs.Error(); err != nil {
		in.damaged(in.reachOf(err))
		return err
	}
	in.missedUpTo(in.last + 1)
	return nil
}

func (in *inspector) missedUpTo(end int64) {
	if end = min(end, in.last+1); end > in.Next {
		if first := in.due(in.Next); first < end {
			in.Faults = append(in.Faults, Fault{First: first, Last: end - 1})
		}
		in.Next = end
	}
}

func (in *inspector) damaged(first, last int64) {
	in.missedUpTo(first)
	if n := len(in.Faults); n > 0 && in.Faults[n-1].Damaged && in.Faults[n-1].Last+1 == first {
		in.Faults[n-1].Last = last
	} else {
		in.Faults = append(in.Faults, Fault{First: first, Last: last, Damaged: true})
	}
	// So that a file of damaged runs takes many short calls.
	in.Next, in.Bytes = last+1, in.Bytes+inspectedBytes/16
}

// reachOf is the ledger's part of the table whose keys cannot be read. Pebble can
// drop a table without reading it only as a whole.
func (in *inspector) reachOf(err error) (first, last int64) {
	first, last = 0, MaxEntry
	info := pebble.ExtractDataCorruptionInfo(err)
	if info == nil {
		return first, last
	}
	isRun := func(key []byte) bool {
		return len(key) == runKeySize && bytes.HasPrefix(key, ledgerKey(runPrefix, in.ledger))
	}
	if key := info.Bounds.Start; isRun(key) {
		first = boundsOf(key).first
	}
	if key := info.Bounds.End.Key; isRun(key) && boundsOf(key).last >= in.Next {
		last = boundsOf(key).last
	}
	return first, last
}

// Discard durably drops the runs that lie from first to last, if it finds damage
// among them. So a request that comes late leaves a range that is mended alone.
func (e *Engine) Discard(ctx context.Context, ledger, identity uint64, first, last int64) error {
	for next, damaged := first, false; !damaged; {
		if next > last {
			return nil
		}
		found, err := e.Inspect(ctx, ledger, identity, next, last, func(from int64) int64 { return from })
		if err != nil {
			return err
		}
		next, damaged = found.Next, slices.ContainsFunc(found.Faults, func(f Fault) bool { return f.Damaged })
	}
	return e.betweenCommits(ctx, ledger, func() error {
		span := pebble.KeyRange{Start: seekKey(ledger, first), End: seekKey(ledger, last+1)}
		runs, err := e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End})
		if err != nil {
			return err
		}
		if runs.First() && boundsOf(runs.Key()).first < first {
			span.Start = seekKey(ledger, boundsOf(runs.Key()).last+1)
		}
		_ = runs.Close() // damage is expected here
		if bytes.Equal(span.Start, span.End) {
			return nil
		}
		// Its last entry may be among them.
		defer e.states.Remove(ledger)
		return e.dir.DB.Excise(context.Background(), span)
	})
}
