package protocol

import (
	"errors"
	"fmt"
	"math"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// ErrStorageFull is a read-only bookie's answer to an add.
var ErrStorageFull = errors.New("read-only, as its disk is nearly full or has failed, or by an operator's choice")

// ErrIDReused means that a bookie or the metadata store has a ledger with the same id and a different identity.
var ErrIDReused = errors.New("another ledger has that id; the metadata has gone back in time, so run `ledgerctl metadata restore`")

// ErrLostState answers a Fence when the bookie has taken a new incarnation since it joined the ensemble.
// Recovery also records it as the failure of a Read whose reply denies nothing.
var ErrLostState = errors.New("it has lost its state and cannot say what it held")

// DamagedCopy is the error that answers a Read when the bookie cannot read what it has stored. An ordinary
// recovery treats it as any other failure, but a salvage counts that copy as lost.
type DamagedCopy struct{ Cause error }

func (d DamagedCopy) Error() string { return d.Cause.Error() }

// Request returns the message for the bookie.
func (a Add) Request(ledger ledgerref.Ref) *bookiev1.Add {
	return &bookiev1.Add{
		LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Incarnation: a.To.Incarnation,
		Recovery: a.Recovery, Entries: a.Entries,
	}
}

// Request returns the message for the bookie.
func (u LACUpdate) Request(ledger ledgerref.Ref) *bookiev1.LacUpdate {
	return &bookiev1.LacUpdate{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Lac: u.LAC}
}

// Request returns the message for the bookie.
func (f Fence) Request(ledger ledgerref.Ref) *bookiev1.FenceRequest {
	return &bookiev1.FenceRequest{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Incarnation: f.To.Incarnation}
}

// Request returns the message for the bookie. It sets Fence, because the bookie may have missed the Fence
// request, and a denial counts only if the bookie can never accept that entry afterwards.
func (r Read) Request(ledger ledgerref.Ref, maxBytes uint32) *bookiev1.ReadRequest {
	return &bookiev1.ReadRequest{
		LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Incarnation: r.To.Incarnation,
		FirstEntry: r.First, LastEntry: math.MaxInt64, MaxBytes: maxBytes, Fence: true,
	}
}

// AddError converts a bookie's answer to an add into the error that AddAnswered takes.
func AddError(result bookiev1.AddResult) error {
	switch result {
	case bookiev1.AddResult_ADD_RESULT_STORED:
		return nil
	case bookiev1.AddResult_ADD_RESULT_FENCED:
		return ErrFenced
	case bookiev1.AddResult_ADD_RESULT_READ_ONLY:
		return ErrStorageFull
	case bookiev1.AddResult_ADD_RESULT_OTHER_LEDGER:
		return ErrIDReused
	}
	return fmt.Errorf("it refused an add: %v", result)
}

// AddCause returns causes, which may be nil, extended by "bookieID: err". The result wraps both errors.
func AddCause(causes error, bookieID string, err error) error {
	if causes == nil {
		return fmt.Errorf("%s: %w", bookieID, err)
	}
	return fmt.Errorf("%w; %s: %w", causes, bookieID, err)
}
