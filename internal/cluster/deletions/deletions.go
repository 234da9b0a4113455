// Package deletions removes the records of deleted ledgers, once no bookie needs them.
//
// A bookie that missed a deletion frees the ledger only on such a record. Any bookie may hold a copy, also
// one that the ledger's record no longer named, and a copy may still be on its way to one. So a record
// goes only after every bookie that is not decommissioned has a tombstone, which refuses late copies too.
package deletions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// batchRecords is how many records one transaction removes.
	batchRecords = 256
	// parallelCalls is for each bookie, which then stores many tombstones with one sync.
	parallelCalls   = 64
	parallelBookies = 8
	callTimeout     = 10 * time.Second
)

// Remover may crash anywhere, and several may run side by side.
type Remover struct {
	Metadata  metadata.Store
	ClusterID string
	Bookies   *rpc.Pool
}

// Remove makes one pass. While a bookie is down it keeps the records, which is no failure.
func (r Remover) Remove(ctx context.Context) error {
	var damage error
	for after := uint64(0); ; {
		ids, err := cluster.DeletedLedgers.List(ctx, r.Metadata, after, batchRecords)
		if err != nil || len(ids) == 0 {
			return errors.Join(damage, err)
		}
		switch err := r.removeBatch(ctx, ids); {
		case errors.Is(err, errBookieDown):
			return damage
		case errors.Is(err, cluster.ErrBadRecord):
			damage = err
		// A record that is missing was removed by another Remover. The next pass takes the rest of its batch.
		case err != nil && !errors.Is(err, metadata.ErrNotFound):
			return err
		}
		after = ids[len(ids)-1]
	}
}

var errBookieDown = errors.New("a bookie is down")

// removeBatch leaves the records that it cannot decode, and reports one of them at the end.
func (r Remover) removeBatch(ctx context.Context, ids []uint64) error {
	bookies, err := roster.List(ctx, r.Metadata)
	if err != nil {
		return err
	}
	bookies = slices.DeleteFunc(bookies, func(b roster.Bookie) bool { return b.Mode == cluster.Decommissioned })
	if slices.ContainsFunc(bookies, func(b roster.Bookie) bool { return b.Registration == nil }) {
		return errBookieDown
	}
	var requests []*bookiev1.DeleteRequest
	var removals []metadata.Op
	var damage error
	for _, id := range ids {
		path, record := cluster.DeletedLedgers.Path(id), &recordsv1.DeletedLedger{}
		version, err := cluster.Get(ctx, r.Metadata, path, record)
		if errors.Is(err, cluster.ErrBadRecord) {
			damage = err
			continue
		} else if err != nil {
			return err
		}
		requests = append(requests, &bookiev1.DeleteRequest{LedgerId: id, LedgerIdentity: record.Identity})
		removals = append(removals, metadata.Delete(path, version))
	}
	if len(removals) == 0 {
		return damage
	}
	// One check is enough to show that the records came from this cluster's store, and that it may collect.
	if err := cluster.MayCollect(ctx, r.Metadata, r.ClusterID, metadata.Check(removals[0].Path, removals[0].Version)); err != nil {
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(parallelBookies)
	for _, b := range bookies {
		calls.Go(func() error { return r.tell(ctx, b, requests) })
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	_, err = r.Metadata.Commit(ctx, removals...)
	return errors.Join(damage, err)
}

// tell returns nil once a bookie cannot hold a copy of any of the ledgers.
func (r Remover) tell(ctx context.Context, b roster.Bookie, requests []*bookiev1.DeleteRequest) error {
	conn, err := r.Bookies.Get(b.Address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(rpc.ForBookie(ctx, b.Id), callTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, request := range requests {
		calls.Go(func() error {
			_, err := bookiev1.NewBookieServiceClient(conn).Delete(ctx, request)
			switch status.Code(err) {
			// A bookie that has another ledger under the id refuses this one for good.
			case codes.OK, codes.AlreadyExists:
				return nil
			case codes.Unavailable, codes.DeadlineExceeded:
				return errBookieDown
			}
			return fmt.Errorf("bookie %s cannot delete ledger %d: %w", b.Id, request.LedgerId, err)
		})
	}
	return calls.Wait()
}
