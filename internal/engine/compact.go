package engine

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/background"
)

// maxDeletedSpans bounds the ranges of keys that wait to be compacted.
const maxDeletedSpans = 1024

// deletedKeys lists the ranges in which keyed runs were deleted. It is safe for concurrent use.
type deletedKeys struct {
	mu    sync.Mutex
	spans []pebble.KeyRange
}

func (d *deletedKeys) add(start, end []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.spans) < maxDeletedSpans {
		d.spans = append(d.spans, pebble.KeyRange{Start: start, End: end})
	}
}

// take returns the ranges in order, and forgets them.
func (d *deletedKeys) take() []pebble.KeyRange {
	d.mu.Lock()
	defer d.mu.Unlock()
	spans := d.spans
	d.spans = nil
	slices.SortFunc(spans, func(a, b pebble.KeyRange) int { return bytes.Compare(a.Start, b.Start) })
	return spans
}

// compactDeleted has Pebble free the space of deleted keyed runs, and on an idle store that of pending records. By itself
// Pebble compacts only when more is written, so any ranges beyond maxDeletedSpans wait for that.
func (e *Engine) compactDeleted(ctx context.Context) {
	// Each range of pending records is compacted once, since those that are still stored would be found again and again.
	var commits, compactedAt uint64
	for background.Pause(ctx, rewriteInterval) == nil {
		spans := e.upkeep.deleted.take()
		before := commits
		commits = e.synced.Load()
		if isIdle := commits-before < idleCommits; isIdle && commits != compactedAt {
			records := prefixRange(pendingPrefix)
			size, err := e.dir.DB.EstimateDiskUsage(records.LowerBound, records.UpperBound)
			if err == nil && int64(size) > e.pending.recordBytes.Load()+keptWaste {
				spans = append(spans, pebble.KeyRange{Start: records.LowerBound, End: records.UpperBound})
				compactedAt = commits
			}
		}
		for _, span := range spans {
			if err := e.dir.DB.Compact(ctx, span.Start, span.End, false); err != nil && ctx.Err() == nil {
				e.log.Error("cannot free the space of deleted entries", "error", err)
			}
		}
	}
}

// idleCommits is how many commits in a rewriteInterval a store may make and still count as idle.
const idleCommits = 100
