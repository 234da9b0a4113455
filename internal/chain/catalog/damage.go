package catalog

import (
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
)

// maxRereads bounds how often one read follows a head that keeps changing.
const maxRereads = 8

// Overtaken judges the failure of a read, once its head has been read again. It
// returns nil if the read is to be repeated. Only an unchanged head shows damage.
func Overtaken(err error, headChanged bool, tries int) error {
	switch {
	case !headChanged:
		return err
	case tries < maxRereads:
		return nil
	}
	return errors.New("it keeps changing under the read; try again")
}

// IsStranded reports whether err says that an open ledger cannot be recovered,
// for want of its bookies or its data.
func IsStranded(err error) bool {
	return errors.Is(err, ledger.ErrTooFewBookies) || errors.Is(err, ledger.ErrUnavailable) ||
		errors.Is(err, ledger.ErrCorrupt) || errors.Is(err, ledger.ErrNotFound)
}

// Abandon fences a stranded tail, and returns the link under which it is
// discarded. That must be committed with the deletion of its head.
func Abandon(ctx context.Context, ledgers ledgerapi.Client, tail *recordsv1.Tail) (*chain.Link, error) {
	err := ledgers.Fence(ctx, ledgerref.In(tail))
	if errors.Is(err, ledger.ErrNotFound) {
		err = nil
	}
	return chain.Extent(ledgerref.In(tail), 0, 0), err
}
