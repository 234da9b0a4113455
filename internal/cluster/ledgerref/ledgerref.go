// Package ledgerref names a ledger by its id and its identity, a random number chosen when the ledger is
// created. The id alone is not enough, because a metadata store that goes back in time hands the same ids out
// again. Segments, logs and repair refer to ledgers by Ref, and pass a Ref to package ledger with Pin.
package ledgerref

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// These keys of a ledger's custom metadata hold the name of the segment or log that created the ledger. A concat
// moves ledgers to another segment without updating the name.
const (
	SegmentTag = "segment"
	LogTag     = "log"
)

// Ref names one ledger, even if its id is reused. Identity is 0 for a ledger that was created at cluster
// format 1. The zero Ref names no ledger.
type Ref struct {
	ID, Identity uint64
}

// Of returns the Ref of the ledger that a record describes.
func Of(record *recordsv1.Ledger) Ref { return Ref{record.GetId(), record.GetIdentity()} }

// Pointer is a record or a message that refers to a ledger, such as a tail or an extent.
type Pointer interface {
	GetLedgerId() uint64
	GetLedgerIdentity() uint64
}

// In returns the Ref that p holds, or the zero Ref if p is a nil tail or extent.
func In(p Pointer) Ref { return Ref{p.GetLedgerId(), p.GetLedgerIdentity()} }

type pinKey struct{}

// Pin returns a context that carries r, for a call of ledger.Client about the id r.ID. It has two effects:
//
//   - If the ledger with that id has another identity, the call fails with ledger.ErrNotFound.
//   - Delete and Trim accept a ledger that belongs to a segment or log. This package is internal, so only
//     Daybook's own code can lift that protection.
func (r Ref) Pin(ctx context.Context) context.Context { return context.WithValue(ctx, pinKey{}, r) }

// Pinned returns the Ref that Pin put in ctx, and reports whether there is one for this id.
func Pinned(ctx context.Context, id uint64) (Ref, bool) {
	r, pinned := ctx.Value(pinKey{}).(Ref)
	return r, pinned && r.ID == id
}
