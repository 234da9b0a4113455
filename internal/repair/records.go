package repair

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/repair/damage"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

const ledgerPage = 512

// Stored is a ledger's record at a version.
type Stored struct {
	*recordsv1.Ledger
	version int64
}

// read fails with ledger.ErrNotFound for a ledger that is gone. It can be stale.
func (r *Repairer) read(ctx context.Context, id uint64) (Stored, error) {
	record, version, err := damage.ReadLedger(ctx, r.Metadata, id)
	if errors.Is(err, metadata.ErrNotFound) {
		err = fmt.Errorf("%w: %d", ledger.ErrNotFound, id)
	}
	return Stored{record, version}, err
}

// Latest reads a ledger's record.
func (r *Repairer) Latest(ctx context.Context, id uint64) (Stored, error) {
	if err := r.Metadata.Sync(ctx); err != nil {
		return Stored{}, err
	}
	return r.read(ctx, id)
}

// Page is ledgers in order of id.
type Page struct {
	Ledgers     []Stored
	Undecodable []*adminv1.UndecodableRecord
	// Last is where the next page starts after, or 0 at the end.
	Last uint64
}

// PageAfter reads the records that follow an id.
func (r *Repairer) PageAfter(ctx context.Context, after uint64) (Page, error) {
	if err := r.Metadata.Sync(ctx); err != nil {
		return Page{}, err
	}
	ids, err := cluster.Ledgers.List(ctx, r.Metadata, after, ledgerPage)
	if err != nil || len(ids) == 0 {
		return Page{}, err
	}
	records, failures := make([]Stored, len(ids)), make([]error, len(ids))
	var reads errgroup.Group
	reads.SetLimit(cluster.ParallelReads)
	for i, id := range ids {
		reads.Go(func() error {
			records[i], failures[i] = r.read(ctx, id)
			return nil
		})
	}
	_ = reads.Wait() // failures has the errors
	page := Page{Last: ids[len(ids)-1]}
	for i, err := range failures {
		switch undecodable, ok := errors.AsType[*damage.RecordError](err); {
		case err == nil:
			page.Ledgers = append(page.Ledgers, records[i])
		case ok:
			page.Undecodable = append(page.Undecodable, undecodable.Record())
		case !errors.Is(err, ledger.ErrNotFound):
			return Page{}, err
		}
	}
	return page, nil
}

func (r *Repairer) eachPage(ctx context.Context, visit func(Page)) error {
	for after := uint64(0); ; {
		page, err := r.PageAfter(ctx, after)
		if after = page.Last; after == 0 {
			return err
		}
		visit(page)
	}
}

// EachLedger visits every record, and counts those that cannot be decoded.
func (r *Repairer) EachLedger(ctx context.Context, visit func(Stored)) (undecodable int64, _ error) {
	err := r.eachPage(ctx, func(page Page) {
		for _, stored := range page.Ledgers {
			visit(stored)
		}
		undecodable += int64(len(page.Undecodable))
	})
	return undecodable, err
}
