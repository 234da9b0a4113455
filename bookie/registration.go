package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// vacancyWait is how long a start waits for another registration under its id to expire. It is longer than
	// the metadata session of a process that has died.
	vacancyWait   = 15 * time.Second
	registerRetry = 250 * time.Millisecond
	// joinWait bounds one attempt to register. An attempt checks the metadata first. If it could wait out a
	// long outage, it might then register in a store that was replaced or restored since the check.
	joinWait = 10 * time.Second
)

var errReplaced = fmt.Errorf("%w: another process has joined under it meanwhile; start this bookie again", ErrUnusableID)

// awaitVacancy waits until no other process is registered under id, and fails with ErrUnusableID if one still is
// after vacancyWait. So a copied directory or a reused id cannot displace a running bookie. A registration at
// this bookie's own address is taken for its own previous process and ignored, unless Config.Rejoining is set.
func (b *Bookie) awaitVacancy(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, vacancyWait)
	defer cancel()
	var occupied error
	for members, err := range roster.Live(b.unjournalled).Watch(ctx) {
		if err != nil {
			return cmp.Or(occupied, err)
		}
		occupied = b.checkVacant(members, id, b.config.Rejoining)
		if !errors.Is(occupied, ErrUnusableID) {
			break
		}
		b.log.Info("waiting for an earlier registration of this bookie to expire", "bookie", id)
	}
	return occupied
}

// checkVacant returns ErrUnusableID if members has a registration under id. A registration at this bookie's own
// address counts only if evenAtOwnAddress is set.
func (b *Bookie) checkVacant(members []coord.Member, id string, evenAtOwnAddress bool) error {
	found, err := roster.RegistrationIn(members, id)
	if err != nil || found == nil || found.Address == b.config.Address && !evenAtOwnAddress {
		return err
	}
	return fmt.Errorf("%w: bookie %s is running at %s; stop whichever of the two servers is not meant to be that bookie, "+
		"and keep both directories until `ledgerctl cluster check` passes", ErrUnusableID, id, found.Address)
}

// register adds the bookie to the group of running bookies. It runs at the start and whenever the registration
// is lost, so it first checks that the metadata and the bookie's record are still those that the bookie
// joined.
func (b *Bookie) register(ctx context.Context) (*coord.Hold, error) {
	ctx, cancel := context.WithTimeout(ctx, joinWait)
	defer cancel()
	live := roster.Live(b.unjournalled)
	id := b.dirIdentity.BookieId

	found, _, err := b.joinCluster(ctx, b.dirIdentity)
	if err != nil {
		return nil, err
	}
	if found.Era != b.dirIdentity.Era {
		return nil, errors.New("the metadata has been restored since this bookie started; start it again")
	}
	own, err := b.readClaim(ctx, id)
	if err != nil {
		return nil, err
	}
	if own.record.GetIncarnation() != b.dirIdentity.Incarnation {
		return nil, errReplaced
	}

	members, err := live.Members(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.checkVacant(members, id, false); err != nil {
		return nil, err
	}
	// The same incarnation at another address means that a copy of this directory has run there.
	if own.record.Address != b.config.Address {
		if err := b.retireShared(ctx, own); err != nil {
			return nil, err
		}
		return nil, errReplaced
	}

	// Any registration that is left is at this address, from an earlier process or session of this bookie.
	if err := live.Evict(ctx, id); err != nil {
		return nil, err
	}
	registration := &recordsv1.Registration{FormatVersion: cluster.Format1, Address: b.config.Address}
	return live.Join(ctx, id, cluster.Encode(registration))
}

// retireShared retires an incarnation under which both this directory and a copy of it have run. Each may lack
// adds and fences that the other accepted. So the incarnation's commit mark is not kept, and without it
// neither directory will report an entry of that incarnation as absent.
func (b *Bookie) retireShared(ctx context.Context, own claim) error {
	own.record.CommitMark = 0
	cluster.RetireIncarnation(own.record, rand.Uint64()|1)
	op := metadata.Set(cluster.BookiePath(own.id), cluster.Encode(own.record), own.version)
	return journal.CommitUnacknowledged(ctx, b.unjournalled, b.ClusterID(), op)
}

// stayRegistered registers the bookie again each time its registration is lost. The bookie goes on serving
// meanwhile.
func (b *Bookie) stayRegistered(ctx context.Context, membership *coord.Hold) {
	for membership != nil {
		select {
		case <-membership.Lost():
			membership = b.registerAgain(ctx)
		case <-ctx.Done():
			// Unregister now, so that clients need not wait for the session to expire.
			membership.Abandon()
			return
		}
	}
}

// registerAgain repeats register until it succeeds. It returns nil if ctx ends first, or if the bookie has
// been replaced.
func (b *Bookie) registerAgain(ctx context.Context) *coord.Hold {
	for attempt := 0; ctx.Err() == nil; attempt++ {
		membership, err := b.register(ctx)
		switch {
		case err == nil:
			b.log.Info("registered again")
			return membership
		case errors.Is(err, errReplaced):
			b.noteReplaced()
			return nil
		case attempt == 0 && ctx.Err() == nil:
			b.log.Warn("cannot register; still serving, and trying again", "error", err)
		}
		_ = background.Pause(ctx, registerRetry)
	}
	return nil
}
