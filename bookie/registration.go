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
	// vacancyWait outlasts the session of a process that has died.
	vacancyWait   = 15 * time.Second
	registerRetry = 250 * time.Millisecond
	// joinWait keeps a join from waiting into a session on whose store the cluster was not checked.
	joinWait = 10 * time.Second
)

var errReplaced = fmt.Errorf("%w: another process has joined under it meanwhile; start this bookie again", ErrIdentity)

// awaitVacancy keeps a copied directory or a reused id from displacing a live
// bookie. A registration at our own address is our predecessor's, unless we are rejoining.
func (b *Bookie) awaitVacancy(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, vacancyWait)
	defer cancel()
	var occupied error
	for members, err := range roster.Live(b.unjournalled).Watch(ctx) {
		if err != nil {
			return cmp.Or(occupied, err)
		}
		if occupied = b.checkVacant(members, id, b.config.Rejoining); !errors.Is(occupied, ErrIdentity) {
			break
		}
		b.log.Info("waiting for an earlier registration of this bookie to expire", "bookie", id)
	}
	return occupied
}

func (b *Bookie) checkVacant(members []coord.Member, id string, evenAtOwnAddress bool) error {
	found, err := roster.RegistrationIn(members, id)
	if err != nil || found == nil || found.Address == b.config.Address && !evenAtOwnAddress {
		return err
	}
	return fmt.Errorf("%w: bookie %s is running at %s; stop whichever of the two servers is not meant to be that bookie, "+
		"and keep both directories until `ledgerctl cluster check` passes", ErrIdentity, id, found.Address)
}

func (b *Bookie) register(ctx context.Context) (*coord.Hold, error) {
	ctx, cancel := context.WithTimeout(ctx, joinWait)
	defer cancel()
	live, id := roster.Live(b.unjournalled), b.identity.BookieId
	if found, _, err := b.joinCluster(ctx, b.identity); err != nil {
		return nil, err
	} else if found.Era != b.identity.Era {
		return nil, errors.New("the metadata has been restored since this bookie started; start it again")
	}
	own, err := b.readClaim(ctx, id)
	if err != nil {
		return nil, err
	} else if own.record.GetIncarnation() != b.identity.Incarnation {
		return nil, errReplaced
	}
	members, err := live.Members(ctx)
	if err = cmp.Or(err, b.checkVacant(members, id, false)); err != nil {
		return nil, err
	}
	if own.record.Address != b.config.Address {
		return nil, cmp.Or(b.retireShared(ctx, own), errReplaced)
	}
	if err := live.Evict(ctx, id); err != nil {
		return nil, err
	}
	return live.Join(ctx, id, cluster.Encode(&recordsv1.Registration{FormatVersion: cluster.FormatVersion, Address: b.config.Address}))
}

// retireShared ends an incarnation under which a copy of the directory has run elsewhere. Each
// of the two may lack adds and fences that the other took, so no mark is kept, and neither denies anything.
func (b *Bookie) retireShared(ctx context.Context, own claim) error {
	own.record.CommitMark = 0
	cluster.Retire(own.record, rand.Uint64()|1)
	return journal.CommitUnacknowledged(ctx, b.unjournalled, b.ClusterID(), metadata.Set(cluster.BookiePath(own.id), cluster.Encode(own.record), own.version))
}

// stayRegistered runs beside the service, which never waits for it.
func (b *Bookie) stayRegistered(ctx context.Context, membership *coord.Hold) {
	for membership != nil {
		select {
		case <-membership.Lost():
			membership = b.registerAgain(ctx)
		case <-ctx.Done():
			// This spares clients the wait for the session to end.
			membership.Abandon()
			return
		}
	}
}

// registerAgain returns nil if ctx ends first, or if the bookie has been replaced.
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
