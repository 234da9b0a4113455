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

const ledgersPerPage = 512

// Stored is a ledger's record, with the version at which it was read from the metadata store.
type Stored struct {
	*recordsv1.Ledger
	version int64
}

// read returns a ledger's record, or ledger.ErrNotFound if there is none. It does not sync first, so the
// result can be stale.
func (r *Repairer) read(ctx context.Context, id uint64) (Stored, error) {
	record, version, err := damage.ReadLedger(ctx, r.Metadata, id)
	if errors.Is(err, metadata.ErrNotFound) {
		err = fmt.Errorf("%w: %d", ledger.ErrNotFound, id)
	}
	return Stored{record, version}, err
}

// LatestRecord returns a ledger's up-to-date record, or ledger.ErrNotFound if there is none.
func (r *Repairer) LatestRecord(ctx context.Context, id uint64) (Stored, error) {
	if err := r.Metadata.Sync(ctx); err != nil {
		return Stored{}, err
	}
	return r.read(ctx, id)
}

// Page is one batch of a listing of the ledgers' records, in order of id.
type Page struct {
	Ledgers     []Stored
	Undecodable []*adminv1.UndecodableRecord
	// Last is the id to pass to PageAfter for the next page. It is 0, and the page is empty, at the end of the
	// listing.
	Last uint64
}

// PageAfter returns the next page of ledgers whose ids are greater than after. It leaves out a ledger that is
// deleted while the page is read.
func (r *Repairer) PageAfter(ctx context.Context, after uint64) (Page, error) {
	if err := r.Metadata.Sync(ctx); err != nil {
		return Page{}, err
	}
	ids, err := cluster.Ledgers.List(ctx, r.Metadata, after, ledgersPerPage)
	if err != nil || len(ids) == 0 {
		return Page{}, err
	}

	records := make([]Stored, len(ids))
	failures := make([]error, len(ids))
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
		undecodable, isUndecodable := errors.AsType[*damage.RecordError](err)
		switch {
		case err == nil:
			page.Ledgers = append(page.Ledgers, records[i])
		case isUndecodable:
			page.Undecodable = append(page.Undecodable, undecodable.Record())
		case !errors.Is(err, ledger.ErrNotFound):
			return Page{}, err
		}
	}
	return page, nil
}

func (r *Repairer) eachPage(ctx context.Context, visit func(Page)) error {
	var after uint64
	for {
		page, err := r.PageAfter(ctx, after)
		if err != nil || page.Last == 0 {
			return err
		}
		visit(page)
		after = page.Last
	}
}

// eachLedger visits every ledger's record that can be decoded, and returns the number of those that cannot.
func (r *Repairer) eachLedger(ctx context.Context, visit func(Stored)) (undecodable int64, _ error) {
	err := r.eachPage(ctx, func(page Page) {
		for _, stored := range page.Ledgers {
			visit(stored)
		}
		undecodable += int64(len(page.Undecodable))
	})
	return undecodable, err
}
