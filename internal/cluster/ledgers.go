package cluster

import (
	"context"
	"errors"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// SetLedger is the compare-and-swap of a ledger's record. It fails with metadata.ErrConflict unless the stored record
// is that ledger's. The version alone cannot tell: a ledger that is given the same id again starts at version 0 again.
func SetLedger(ctx context.Context, store metadata.Store, record *recordsv1.Ledger, version int64) error {
	path, stored := Ledgers.Path(record.Id), &recordsv1.Ledger{}
	_, err := Get(ctx, store, path, stored)
	if err == nil && stored.Identity == record.Identity {
		_, err = store.Commit(ctx, metadata.Set(path, Encode(record), version))
	} else if err == nil {
		err = metadata.ErrNotFound
	}
	if errors.Is(err, metadata.ErrNotFound) {
		return fmt.Errorf("the record of ledger %d is gone: %w", record.Id, metadata.ErrConflict)
	}
	return err
}
