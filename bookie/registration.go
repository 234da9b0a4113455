package bookie

import (
	"context"
	"errors"
	"fmt"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// vacancyWait outlasts the session of a process that has died.
	vacancyWait   = 15 * time.Second
	registerRetry = 250 * time.Millisecond
)

// registration says when to register again.
type registration struct {
	sessionDone, changed <-chan struct{}
}

func (b *Bookie) readRegistration(ctx context.Context, id string) (metadata.Node, *recordsv1.Registration, error) {
	node, err := b.config.Metadata.Get(ctx, cluster.RegistrationPath(id))
	if errors.Is(err, metadata.ErrNotFound) {
		return node, nil, nil
	}
	if err != nil {
		return node, nil, err
	}
	record := &recordsv1.Registration{}
	return node, record, cluster.Decode(node.Data, record)
}

// awaitVacancy keeps a copied directory or a reused id from displacing a live
// bookie. A registration at our own address is our predecessor's.
func (b *Bookie) awaitVacancy(ctx context.Context, id string) error {
	deadline := time.After(vacancyWait)
	for {
		changed, err := b.config.Metadata.Watch(ctx, cluster.RegistrationPath(id))
		if err != nil {
			return err
		}
		_, found, err := b.readRegistration(ctx, id)
		if err != nil || found == nil || found.Address == b.config.Address {
			return err
		}
		b.log.Info("waiting for an earlier registration of this bookie to expire", "bookie", id, "address", found.Address)
		select {
		case <-changed:
		case <-deadline:
			return errRunningElsewhere(id, found)
		case <-ctx.Done():
			return errors.Join(errRunningElsewhere(id, found), ctx.Err())
		}
	}
}

func errRunningElsewhere(id string, found *recordsv1.Registration) error {
	return fmt.Errorf("%w: bookie %s is running at %s; stop it, or give this one an empty directory and its own id",
		ErrIdentity, id, found.Address)
}

// register makes the ephemeral record ours and current.
func (b *Bookie) register(ctx context.Context) (registration, error) {
	store, id := b.config.Metadata, b.identity.BookieId
	path := cluster.RegistrationPath(id)
	return cluster.Retry(ctx, func() (registration, error) {
		session, err := store.Session(ctx)
		if err != nil {
			return registration{}, err
		}
		if _, err := b.joinCluster(ctx, b.identity); err != nil {
			return registration{}, err
		}
		changed, err := store.Watch(ctx, path)
		if err != nil {
			return registration{}, err
		}
		node, found, err := b.readRegistration(ctx, id)
		if err != nil {
			return registration{}, err
		}
		wanted := &recordsv1.Registration{FormatVersion: cluster.FormatVersion, Address: b.config.Address, ReadOnly: b.disk.readOnly.Load()}
		create := metadata.Op{Kind: metadata.OpCreate, Path: path, Data: cluster.Encode(wanted), Owner: session.ID}
		switch {
		case found == nil:
			_, err = store.Commit(ctx, create)
		case found.Address != wanted.Address:
			err = errRunningElsewhere(id, found)
		case node.Owner != session.ID || found.ReadOnly != wanted.ReadOnly:
			_, err = store.Commit(ctx, metadata.Delete(path, node.Version), create)
		}
		if errors.Is(err, metadata.ErrNotFound) || errors.Is(err, metadata.ErrExists) {
			err = fmt.Errorf("%w: %w", metadata.ErrConflict, err)
		}
		return registration{sessionDone: session.Done, changed: changed}, err
	})
}

// stayRegistered runs beside the service, which never waits for it.
func (b *Bookie) stayRegistered(ctx context.Context, current registration) {
	var retry <-chan time.Time
	for {
		select {
		case <-current.sessionDone:
		case <-current.changed:
		case <-b.disk.changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
		var err error
		switch current, err = b.register(ctx); {
		case err != nil:
			if retry == nil && ctx.Err() == nil {
				b.log.Warn("cannot register; still serving, and trying again", "error", err)
			}
			current, retry = registration{}, time.After(registerRetry)
		case retry != nil:
			b.log.Info("registered again")
			retry = nil
		}
	}
}

// deregister spares clients the wait for the session to end.
func (b *Bookie) deregister(ctx context.Context) {
	node, found, err := b.readRegistration(ctx, b.identity.BookieId)
	if err == nil && found.GetAddress() == b.config.Address {
		_, err = b.config.Metadata.Commit(ctx, metadata.Delete(cluster.RegistrationPath(b.identity.BookieId), node.Version))
	}
	if err != nil {
		b.log.Debug("cannot deregister; the session's end will", "error", err)
	}
}
