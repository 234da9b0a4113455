package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/metadata"
)

var validID = regexp.MustCompile(`^[[:alnum:]\[][[:graph:]]{0,254}$`)

// LossCheck fails with ErrNeeded if the cluster needs a disk that a bookie has had. If successor is 0, that disk is
// about to be replaced, and the other bookies must be able to refill it. Otherwise successor is
// the incarnation that has replaced it, and repair must have finished that refill.
type LossCheck func(ctx context.Context, clusterID, bookieID string, successor uint64) error

// claim is the id under which a bookie joins.
type claim struct {
	id string
	// record is nil for a new bookie.
	record  *recordsv1.Bookie
	version int64
}

func (b *Bookie) readClaim(ctx context.Context, id string) (claim, error) {
	record := &recordsv1.Bookie{}
	version, err := cluster.GetLatest(ctx, b.unjournalled, cluster.BookiePath(id), record)
	if errors.Is(err, metadata.ErrNotFound) {
		return claim{id: id}, nil
	}
	return claim{id, record, version}, err
}

// claimID chooses an id that no running bookie has, and under which no data is hidden.
func (b *Bookie) claimID(ctx context.Context, clusterID string, stored *recordsv1.DirectoryIdentity) (claim, error) {
	id := cmp.Or(stored.GetBookieId(), b.config.ID, b.config.Address)
	if b.config.ID != "" && b.config.ID != id {
		return claim{}, fmt.Errorf("%w: %s holds bookie %s, not %s; give that id, or none", ErrIdentity, b.config.Dir, id, b.config.ID)
	}
	if stored == nil && b.config.ID == "" {
		if err := b.checkFormerTenants(ctx, clusterID); err != nil {
			return claim{}, err
		}
		// The bookie that was named after this address has moved to another, so this one is not its successor.
		if named, err := b.readClaim(ctx, id); err != nil {
			return claim{}, err
		} else if named.record != nil && named.record.Address != b.config.Address {
			return b.claimUnused(ctx)
		}
	}
	occupied := b.awaitVacancy(ctx, id)
	if occupied != nil && !errors.Is(occupied, ErrIdentity) {
		return claim{}, occupied
	}
	wanted, err := b.readClaim(ctx, id)
	switch {
	case err != nil:
		return claim{}, err
	case occupied != nil && (stored == nil || b.config.ID != "" || stored.Incarnation == wanted.record.GetIncarnation() ||
		wanted.record.GetAddress() == b.config.Address):
		return claim{}, occupied
	case occupied != nil:
		return b.yieldID(ctx, clusterID, wanted)
	case stored == nil && wanted.record != nil:
		return wanted, b.checkReplaceable(ctx, clusterID, id)
	}
	return wanted, nil
}

// checkFormerTenants is for an empty directory without an id. It may be the bare mount point of any bookie that last ran at its address.
func (b *Bookie) checkFormerTenants(ctx context.Context, clusterID string) error {
	bookies, err := roster.List(ctx, b.unjournalled)
	for _, other := range bookies {
		if err == nil && other.Address == b.config.Address && other.Id != b.config.Address {
			err = b.checkReplaceable(ctx, clusterID, other.Id)
		}
	}
	return err
}

// checkReplaceable returns nil if this empty directory may take the place of a bookie's disk.
func (b *Bookie) checkReplaceable(ctx context.Context, clusterID, id string) error {
	if b.config.NewDisk {
		return nil
	}
	if err := b.checkLoss(ctx, clusterID, id, 0); err != nil {
		return fmt.Errorf("%s is empty, and bookie %s had a disk with data: %w; mount that disk and start the bookie again, "+
			"or start the bookies that are down; if the disk is lost for good, start this one with --new-disk", b.config.Dir, id, err)
	}
	return nil
}

// yieldID is for a directory whose id a newcomer has taken by being started at its old address.
// It becomes a new bookie once the cluster needs nothing that it holds.
func (b *Bookie) yieldID(ctx context.Context, clusterID string, taken claim) (claim, error) {
	if err := b.checkLoss(ctx, clusterID, taken.id, taken.record.GetIncarnation()); err != nil {
		return claim{}, fmt.Errorf("the server at %s has taken the id of bookie %s, whose data is in %s: %w; "+
			"keep this directory, and stop that server or wait until repair has refilled it", taken.record.GetAddress(), taken.id, b.config.Dir, err)
	}
	unused, err := b.claimUnused(ctx)
	if err == nil {
		b.log.Warn("another server has taken this bookie's id and its share of the data; this one joins as a new bookie", "was", taken.id, "bookie", unused.id)
	}
	return unused, err
}

// claimUnused prefers the bookie's address as its id.
func (b *Bookie) claimUnused(ctx context.Context) (claim, error) {
	plain, err := b.readClaim(ctx, b.config.Address)
	if err != nil || plain.record == nil {
		return plain, err
	}
	return claim{id: fmt.Sprintf("%s-%08x", b.config.Address, rand.Uint32())}, nil
}

func (b *Bookie) checkLoss(ctx context.Context, clusterID, id string, successor uint64) error {
	if b.config.CheckLoss == nil {
		return nil
	}
	return b.config.CheckLoss(ctx, clusterID, id, successor)
}
