package cluster

import (
	"context"
	"fmt"

	"github.com/daybook-storage/daybook/metadata"
)

// Reads is for a caller who may acknowledge a change, or free something because of one, that it has only read.
// Whoever committed that change may have died before the bookies' journal had it. A commit needs no Reads,
// since it waits for the journal by itself, even if it is refused.
type Reads struct {
	store metadata.Store
	// replaced is closed once the metadata that was read may have been replaced.
	replaced <-chan struct{}
	err      error
}

// journalled is a store that has a journal.
type journalled interface {
	Checked(context.Context) (<-chan struct{}, error)
}

// BeginReads comes before the reads.
func BeginReads(ctx context.Context, store metadata.Store) Reads {
	r := Reads{store: store}
	if store, ok := store.(journalled); ok {
		r.replaced, r.err = store.Checked(ctx)
	}
	return r
}

// AwaitJournal returns once the bookies hold every change that the store has shown since BeginReads.
func (r Reads) AwaitJournal(ctx context.Context) error {
	if r.err != nil {
		return r.err
	}
	if _, err := r.store.Commit(ctx); err != nil {
		return err
	}
	select {
	// A rollback may have undone a change that had not reached the bookies, and left no sign.
	case <-r.replaced:
		return fmt.Errorf("%w: the connection to the metadata store was lost after the read", metadata.ErrOutcomeUnknown)
	default:
		return nil
	}
}
