// Package classify turns the errors of ledgers and of the metadata store into the typed errors
// that users of segments and logs see (package failure). It is apart from that package because
// clients import failure, and must not link the ledger client or the metadata store.
package classify

import (
	"context"
	"errors"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Error returns err as a typed error about subject. The result is a copy, which the caller may change.
// An error that has no better kind is ErrUnavailable, so that the client tries again.
func Error(subject failure.Subject, err error) *failure.Error {
	if typed, ok := errors.AsType[*failure.Error](err); ok {
		return new(*typed)
	}
	return subject.Wrap(kindOf(err), err)
}

func kindOf(err error) error {
	switch {
	case errors.Is(err, ledger.ErrStorageFull):
		return failure.ErrStorageFull
	case errors.Is(err, ledger.ErrTooFewBookies):
		return failure.ErrTooFewBookies
	case errors.Is(err, fencing.ErrInvalidQuorum), errors.Is(err, fencing.ErrInvalidEpoch), errors.Is(err, placement.ErrInvalidPool):
		return failure.ErrInvalidArgument
	case errors.Is(err, metadata.ErrConflict):
		return failure.ErrUnavailable
	// A missing head becomes ErrNotFound where it is read. So a ledger or a page that is missing here is one that a head
	// names, and that is damage. Any other missing node is an outage, such as lost metadata that is not restored yet.
	case errors.Is(err, ledger.ErrNotFound), errors.Is(err, ledger.ErrTrimmed), errors.Is(err, cluster.ErrPageMissing),
		errors.Is(err, ledger.ErrCorrupt), errors.Is(err, cluster.ErrBadRecord):
		return failure.ErrCorrupt
	}
	return failure.ErrUnavailable
}

// Call returns the error with which a call about subject ends: nil for nil, the context's
// error if the caller has given up, and otherwise the typed form of err.
func Call(ctx context.Context, subject failure.Subject, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return Error(subject, err)
}

// Change is like Call, for a call that commits to the metadata store. If an outage ended
// the call, its commit may have landed, so the error then has MaybeApplied set.
func Change(ctx context.Context, subject failure.Subject, err error) error {
	// A commit that the journal's bookies could not store is reported as TooFewBookies, but ZooKeeper has it.
	maybeCommitted := errors.Is(err, metadata.ErrUnavailable) || errors.Is(err, metadata.ErrOutcomeUnknown)
	err = Call(ctx, subject, err)
	if typed, ok := errors.AsType[*failure.Error](err); ok && (maybeCommitted || errors.Is(typed.Kind, failure.ErrUnavailable)) {
		typed.MaybeApplied = true
	}
	return err
}

// IsUnrecoverable reports whether err, from the recovery of a tail, says that the ledger
// cannot be recovered because its bookies or its data are missing.
func IsUnrecoverable(err error) bool {
	return errors.Is(err, ledger.ErrTooFewBookies) || errors.Is(err, ledger.ErrUnavailable) ||
		errors.Is(err, ledger.ErrCorrupt) || errors.Is(err, ledger.ErrNotFound)
}
