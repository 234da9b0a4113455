package cluster

import (
	"context"
	"fmt"

	"github.com/daybook-storage/daybook/metadata"
)

// Reads lets a caller wait until what it has read from the metadata is in the bookies' journal. The caller must
// do so before it acknowledges a change that it has only read, or frees data because of one: the client that
// committed the change may have died before journalling it, and a restore would then undo it. A caller that
// goes on to change or check a journalled record needs no Reads, since such a commit waits for the journal even
// if it is refused.
type Reads struct {
	store metadata.Store
	// replaced is closed once the metadata may have been rolled back since BeginReads, as after any reconnection
	// to the store. It is nil for a store without a journal.
	replaced <-chan struct{}
	// err is the failure of BeginReads, which AwaitJournal returns.
	err error
}

// journalled is implemented by journal.Store, which this package cannot import.
type journalled interface {
	Checked(context.Context) (<-chan struct{}, error)
}

// BeginReads returns a Reads that covers the reads made on store after this call.
func BeginReads(ctx context.Context, store metadata.Store) Reads {
	r := Reads{store: store}
	if store, ok := store.(journalled); ok {
		r.replaced, r.err = store.Checked(ctx)
	}
	return r
}

// AwaitJournal returns once the bookies hold every change that the caller has read since BeginReads.
func (r Reads) AwaitJournal(ctx context.Context) error {
	if r.err != nil {
		return r.err
	}
	// An empty commit does nothing but wait for the journal.
	if _, err := r.store.Commit(ctx); err != nil {
		return err
	}
	select {
	case <-r.replaced:
		// A rollback may have undone a change that was read but had not reached the bookies. The journal never had
		// that change, so comparing the store with it would not show the loss.
		return fmt.Errorf("%w: the connection to the metadata store was lost after the read", metadata.ErrOutcomeUnknown)
	default:
		return nil
	}
}
