package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/background"
)

const (
	// maxDeletedSpans bounds the ranges of keys that wait to be compacted.
	maxDeletedSpans = 1024
	// idleCommits is how many commits in a rewriteInterval a store may make and still count as idle.
	idleCommits = 100
)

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

// compactDeleted has Pebble free the space of deleted keyed runs, and on an idle store that of removed pending records.
// By itself Pebble compacts only when more is written, so any ranges beyond maxDeletedSpans wait for that.
func (e *Engine) compactDeleted(ctx context.Context) {
	var commits uint64
	var spans []pebble.KeyRange
	for background.Pause(ctx, rewriteInterval) == nil {
		// The last round may have left garbage in blob files that were too young to be rewritten. Pebble looks at
		// them again only after a flush.
		var err error
		if len(spans) > 0 {
			_, err = e.dir.DB.AsyncFlush()
		}

		spans = e.upkeep.deleted.take()
		before := commits
		commits = e.synced.Load()
		if commits-before < idleCommits && e.hasRemovedRecords() {
			err = cmp.Or(err, e.dir.DB.Compact(ctx, []byte{pendingPrefix}, []byte{pendingPrefix + 1}, false))
		}
		for _, span := range spans {
			err = cmp.Or(err, e.dir.DB.Compact(ctx, span.Start, span.End, false))
		}
		if err != nil && ctx.Err() == nil {
			e.log.Error("cannot free the space of deleted entries", "error", err)
		}
	}
}

// hasRemovedRecords reports whether the files of pending records are much larger than the records that are left.
func (e *Engine) hasRemovedRecords() bool {
	size, err := e.dir.DB.EstimateDiskUsage([]byte{pendingPrefix}, []byte{pendingPrefix + 1})
	return err == nil && int64(size) > 2*e.pending.recordBytes.Load()+keptWaste
}
