package engine

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// MaxEntry is the highest id that an entry can have.
const MaxEntry = math.MaxInt64 - 1

// One call of Inspect stops when it has read inspectedBytes or found maxFaults.
const (
	inspectedBytes = 4 << 20
	maxFaults      = 1024
)

// Fault is a range of entry ids, both inclusive, in which the store cannot return the entries that it should
// have.
type Fault struct {
	First, Last int64
	// Damaged is set if the entries are stored but unreadable. Otherwise they are missing.
	Damaged bool
}

// Inspection is the result of Inspect.
type Inspection struct {
	Faults []Fault
	// Next is the first entry that was not inspected. The next call starts there.
	Next int64
	// Bytes is how much was read, plus a fixed charge for each damaged range.
	Bytes int64
}

// inspector builds an Inspection of one ledger, up to the entry last.
type inspector struct {
	Inspection
	ledger uint64
	last   int64
	// nextExpected returns the first entry, at or after from, that the store should have. A ledger may be
	// striped, so a bookie is not expected to have every entry.
	nextExpected func(from int64) int64
}

// Inspect verifies the entries from first to last, or as many of them as one call may read. Every expected
// entry before the result's Next that is in no Fault is readable and durable. nextExpected returns the first
// entry, at or after from, that this bookie should have.
func (e *Engine) Inspect(
	ctx context.Context, ledger, identity uint64, first, last int64, nextExpected func(from int64) int64,
) (Inspection, error) {
	in := inspector{Inspection: Inspection{Next: first}, ledger: ledger, last: last, nextExpected: nextExpected}
	// An error makes a Pebble iterator unusable, so each damaged range needs a new cursor to get past it.
	for in.wantsMore() && ctx.Err() == nil {
		before := in.Inspection
		err := e.walkRuns(ledger, func(runs *cursor) error {
			in.Inspection = before
			in.Faults = slices.Clone(before.Faults)
			return in.walk(runs)
		})
		if pebbledir.IsEnvironmental(err) {
			return Inspection{}, err
		} else if err != nil {
			e.log.Error("found damaged entries", "ledger", ledger, "error", err)
		}
	}

	// The walk may have seen entries that were still syncing, so wait for the ledger's commit in progress.
	err := e.betweenCommits(ctx, ledger, func() error {
		_, err := e.CommittedState(ledger, identity)
		return err
	})
	return in.Inspection, cmp.Or(err, ctx.Err())
}

func (in *inspector) wantsMore() bool {
	return in.Next <= in.last && in.Bytes < inspectedBytes && len(in.Faults) < maxFaults
}

// walk inspects runs from in.Next on. At the first damage it records a Fault and returns the cause.
func (in *inspector) walk(runs *cursor) error {
	runs.wants = func(next, _ *run, bytes int) bool {
		return next.first <= in.last && in.Bytes+int64(bytes) < inspectedBytes
	}
	for ok := runs.seek(in.Next); ok && runs.bounds().first <= in.last; ok = runs.next() {
		entries, err := runs.entries()
		if err != nil {
			in.noteDamaged(runs.bounds().first, runs.bounds().last)
			return err
		}
		in.Bytes += int64(rawSize(entries))
		for i := range entries {
			in.noteMissingBefore(entries[i].ID)
			in.Next = max(in.Next, entries[i].ID+1)
		}
		if !in.wantsMore() {
			return nil
		}
	}

	if runs.err != nil {
		in.noteDamaged(in.damagedRange(runs.err))
		return runs.err
	}
	in.noteMissingBefore(in.last + 1)
	return nil
}

// noteMissingBefore is called when the store has no entry from in.Next to before end. It records a Fault if
// any entry there was expected, and advances in.Next to end.
func (in *inspector) noteMissingBefore(end int64) {
	end = min(end, in.last+1)
	if end > in.Next {
		if first := in.nextExpected(in.Next); first < end {
			in.Faults = append(in.Faults, Fault{First: first, Last: end - 1})
		}
		in.Next = end
	}
}

// noteDamaged records a damaged range, joined to the previous one if they touch, and advances in.Next past it.
func (in *inspector) noteDamaged(first, last int64) {
	in.noteMissingBefore(first)
	if n := len(in.Faults); n > 0 && in.Faults[n-1].Damaged && in.Faults[n-1].Last+1 == first {
		in.Faults[n-1].Last = last
	} else {
		in.Faults = append(in.Faults, Fault{First: first, Last: last, Damaged: true})
	}
	in.Next = last + 1
	// Failed reads count as work too, so that one call handles at most 16 of them and stays short.
	in.Bytes += inspectedBytes / 16
}

// damagedRange returns the ledger's entries that belong to the main store's file whose keys could not be read, or all
// ids if err names no file. It covers the whole file because Pebble can drop an unreadable one only as a whole.
func (in *inspector) damagedRange(err error) (first, last int64) {
	first, last = 0, MaxEntry
	info := pebble.ExtractDataCorruptionInfo(err)
	if info == nil {
		return first, last
	}
	isRun := func(key []byte) bool {
		return len(key) == runKeySize && (key[0] == runPrefix || key[0] == indexPrefix) && ledgerOfKey(key) == in.ledger
	}
	if key := info.Bounds.Start; isRun(key) {
		first = boundsOf(key).first
	}
	if key := info.Bounds.End.Key; isRun(key) && boundsOf(key).last >= in.Next {
		last = boundsOf(key).last
	}
	return first, last
}
