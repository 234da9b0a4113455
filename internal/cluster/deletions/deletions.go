// Package deletions removes deletion records once no bookie needs them. A server runs it as a background
// task.
//
// Deleting a ledger that has an identity leaves a deletion record in cluster.DeletedLedgers, and a bookie that
// missed the deletion frees its copy only on finding that record. Any bookie may hold a copy, even one that the
// ledger's ensembles no longer named, and a copy may still be in flight. So a deletion record is removed only
// after every bookie that is not decommissioned has stored a tombstone for the ledger. The tombstone also makes
// the bookie refuse late copies.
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
	// parallelCalls is the number of concurrent deletions on each bookie, which lets their tombstones share a
	// sync.
	parallelCalls   = 64
	parallelBookies = 8
	// callTimeout bounds all of one batch's deletions on one bookie together.
	callTimeout = 10 * time.Second
)

// Remover removes deletion records. It is safe to crash at any point, and to run on several servers at once.
type Remover struct {
	Metadata  metadata.Store
	ClusterID string
	Bookies   *rpc.Pool
}

// Remove makes one pass over the deletion records. If a bookie is down it stops and keeps the remaining
// records, which is not an error. It skips records that it cannot decode, and reports one of them at the end.
func (r Remover) Remove(ctx context.Context) error {
	var badRecord error
	var after uint64
	for {
		ids, err := cluster.DeletedLedgers.List(ctx, r.Metadata, after, batchRecords)
		if err != nil || len(ids) == 0 {
			return errors.Join(badRecord, err)
		}
		err = r.removeBatch(ctx, ids)
		switch {
		case errors.Is(err, errBookieDown):
			return badRecord
		case errors.Is(err, cluster.ErrBadRecord):
			badRecord = err
		case errors.Is(err, metadata.ErrNotFound):
			// Another Remover has removed one of the records. The next pass handles the rest of this batch.
		case err != nil:
			return err
		}
		after = ids[len(ids)-1]
	}
}

var errBookieDown = errors.New("a bookie is down")

// removeBatch deletes the ledgers on every bookie, and then removes their deletion records in one
// transaction. It leaves the records that it cannot decode, and returns the error of one of them.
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
	var badRecord error
	for _, id := range ids {
		path := cluster.DeletedLedgers.Path(id)
		record := &recordsv1.DeletedLedger{}
		version, err := cluster.Get(ctx, r.Metadata, path, record)
		if errors.Is(err, cluster.ErrBadRecord) {
			badRecord = err
			continue
		} else if err != nil {
			return err
		}
		requests = append(requests, &bookiev1.DeleteRequest{LedgerId: id, LedgerIdentity: record.Identity})
		removals = append(removals, metadata.Delete(path, version))
	}
	if len(removals) == 0 {
		return badRecord
	}

	// Checking one record together with the permit is enough to show that the whole batch came from this
	// cluster's metadata, and that collection is not on hold.
	if err := cluster.MayCollect(ctx, r.Metadata, r.ClusterID, metadata.Check(removals[0].Path, removals[0].Version)); err != nil {
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(parallelBookies)
	for _, b := range bookies {
		calls.Go(func() error { return r.deleteOn(ctx, b, requests) })
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	_, err = r.Metadata.Commit(ctx, removals...)
	return errors.Join(badRecord, err)
}

// deleteOn sends the deletions to one bookie. It returns nil once the bookie has none of the ledgers, and
// will refuse any copy that arrives later.
func (r Remover) deleteOn(ctx context.Context, b roster.Bookie, requests []*bookiev1.DeleteRequest) error {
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
			// AlreadyExists means that the bookie has a ledger with the same id but another identity, which
			// makes it refuse the deleted ledger for good.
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
