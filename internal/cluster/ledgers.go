package cluster

import (
	"context"
	"errors"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// SetLedger replaces a ledger's record by compare-and-swap on version. It also fails with
// metadata.ErrConflict if the stored record is gone or has another identity. The version alone is not enough:
// if a rollback lets the id be used again, the new ledger's record counts its versions from 0 too.
func SetLedger(ctx context.Context, store metadata.Store, record *recordsv1.Ledger, version int64) error {
	path := Ledgers.Path(record.Id)
	stored := &recordsv1.Ledger{}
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
