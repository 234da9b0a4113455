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

// LossCheck fails with ErrNeeded if the cluster still needs the data on a bookie's earlier disk.
//
// If successor is 0, an empty directory is about to replace that disk, and the other bookies must have copies
// from which to refill it. Otherwise successor is the incarnation that has replaced the disk, and repair must
// have finished refilling it.
type LossCheck func(ctx context.Context, clusterID, bookieID string, successor uint64) error

// claim is a bookie id under which this process may join, with that id's record and the record's version.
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

// claimID chooses the id under which the bookie joins: normally the one stored in its directory, or else the
// configured id, or else its address. It does not take the id of a running bookie (see awaitVacancy). An empty
// directory replaces a bookie's disk only if Config.NewDisk or Config.CheckLoss allows it. stored is nil for an
// empty directory.
func (b *Bookie) claimID(ctx context.Context, clusterID string, stored *recordsv1.DirectoryIdentity) (claim, error) {
	id := cmp.Or(stored.GetBookieId(), b.config.ID, b.config.Address)
	if b.config.ID != "" && b.config.ID != id {
		return claim{}, fmt.Errorf("%w: %s holds bookie %s, not %s; give that id, or none",
			ErrUnusableID, b.config.Dir, id, b.config.ID)
	}

	if stored == nil && b.config.ID == "" {
		if err := b.checkBookiesAtAddress(ctx, clusterID); err != nil {
			return claim{}, err
		}
		named, err := b.readClaim(ctx, id)
		if err != nil {
			return claim{}, err
		}
		// If the bookie that has this address as its id has moved elsewhere, this directory is not its
		// replacement.
		if named.record != nil && named.record.Address != b.config.Address {
			return b.claimUnused(ctx)
		}
	}

	// occupied is ErrUnusableID if another process is still running under the id.
	occupied := b.awaitVacancy(ctx, id)
	if occupied != nil && !errors.Is(occupied, ErrUnusableID) {
		return claim{}, occupied
	}
	wanted, err := b.readClaim(ctx, id)
	switch {
	case err != nil:
		return claim{}, err
	case occupied != nil && (stored == nil || b.config.ID != "" || stored.Incarnation == wanted.record.GetIncarnation() ||
		wanted.record.GetAddress() == b.config.Address):
		// Further down, a directory whose id is taken may give it up and join as a new bookie (see yieldID). That
		// is not done if the directory is empty or a copy of the running bookie's, if the operator chose the
		// id, or if both servers have the same address. The start is refused instead.
		return claim{}, occupied
	case occupied != nil:
		return b.yieldID(ctx, clusterID, wanted)
	case stored == nil && wanted.record != nil:
		return wanted, b.checkReplaceable(ctx, clusterID, id)
	}
	return wanted, nil
}

// checkBookiesAtAddress runs checkReplaceable for the bookies that last ran at this address under an id other
// than the address. An empty directory with no configured id may be the mount point of any of them, with its
// disk not mounted.
func (b *Bookie) checkBookiesAtAddress(ctx context.Context, clusterID string) error {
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
			"or start the bookies that are down; if the disk is lost for good, start this one with --new-disk",
			b.config.Dir, id, err)
	}
	return nil
}

// yieldID handles a directory whose id now belongs to another server, which was started at this bookie's old
// address. The directory joins as a new bookie, but only once the cluster needs nothing that it holds.
func (b *Bookie) yieldID(ctx context.Context, clusterID string, taken claim) (claim, error) {
	if err := b.checkLoss(ctx, clusterID, taken.id, taken.record.GetIncarnation()); err != nil {
		return claim{}, fmt.Errorf("the server at %s has taken the id of bookie %s, whose data is in %s: %w; "+
			"keep this directory, and stop that server or wait until repair has refilled it",
			taken.record.GetAddress(), taken.id, b.config.Dir, err)
	}
	unused, err := b.claimUnused(ctx)
	if err == nil {
		b.log.Warn("another server has taken this bookie's id and its share of the data; this one joins as a new bookie",
			"was", taken.id, "bookie", unused.id)
	}
	return unused, err
}

// claimUnused returns an id that has no record: the bookie's address, with a random suffix if that is taken.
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
