// Package ledgerref names a ledger by its id and its identity. The id alone is not enough,
// because a metadata store that goes back in time hands the same ids out again.
package ledgerref

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// The keys of a ledger's custom metadata that name the segment or log that made it. A concat leaves them stale.
const (
	SegmentTag = "segment"
	LogTag     = "log"
)

// Ref names one ledger for good. Identity is 0 for a ledger of format 1, and the zero Ref names no ledger.
type Ref struct {
	ID, Identity uint64
}

// Of is the ledger that a record describes.
func Of(record *recordsv1.Ledger) Ref { return Ref{record.GetId(), record.GetIdentity()} }

// Pointer is a record or a message that refers to a ledger, such as a tail or an extent.
type Pointer interface {
	GetLedgerId() uint64
	GetLedgerIdentity() uint64
}

// In is the ledger that p refers to. It is the zero Ref for a nil tail or extent.
func In(p Pointer) Ref { return Ref{p.GetLedgerId(), p.GetLedgerIdentity()} }

type pinKey struct{}

// Pin returns the context for one call of a ledger.Client about r.ID. That call takes any other ledger with the id
// for not found, and may delete or trim a ledger that a chain owns. Programs outside Daybook cannot import this.
func (r Ref) Pin(ctx context.Context) context.Context { return context.WithValue(ctx, pinKey{}, r) }

// Pinned returns the Ref that ctx has for id, if any.
func Pinned(ctx context.Context, id uint64) (Ref, bool) {
	r, pinned := ctx.Value(pinKey{}).(Ref)
	return r, pinned && r.ID == id
}
