package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// join decides the bookie's cluster, id and incarnation. It stores them in the directory, which starts the
// engine, and then in the bookie's record.
func (b *Bookie) join(ctx context.Context) error {
	stored := b.engine.DirectoryIdentity()
	if id := cmp.Or(stored.GetBookieId(), b.config.ID, b.config.Address); !validID.MatchString(id) {
		return fmt.Errorf("%w: %q must be up to 255 visible ASCII characters, starting with a letter or digit", ErrUnusableID, id)
	}
	joined, position, err := b.joinCluster(ctx, stored)
	if err != nil {
		return err
	}
	claimed, err := b.claimID(ctx, joined.Id, stored)
	if err != nil {
		return err
	}

	disk := admission.Disk{Identity: stored, Loss: b.engine.Loss()}
	disk.Commit, err = b.engine.SyncCommitMark()
	if err != nil {
		return err
	}
	if stored.GetBookieId() != claimed.id {
		disk.Identity = nil // a directory that takes another id counts as empty
	} else if b.config.NewDisk {
		b.log.Warn("the directory is not empty; leave --new-disk out, or a disk that fails to mount will be taken for lost")
	}
	// A new incarnation is random, and never 0. A counter could repeat a value after the metadata is restored.
	start := disk.Start(claimed.record, rand.Uint64()|1)
	if start.Former != nil && start.Cause != "" {
		b.log.Info("this bookie's disk is back, and joins as a new incarnation that answers for the old",
			"bookie", claimed.id, "dir", b.config.Dir)
	} else if start.Cause != "" {
		b.log.Warn("this bookie has lost state and joins as a new incarnation",
			"bookie", claimed.id, "dir", b.config.Dir, "cause", start.Cause)
	}

	b.dirIdentity = &recordsv1.DirectoryIdentity{
		FormatVersion:       cluster.Format1,
		ClusterId:           joined.Id,
		Era:                 joined.Era,
		BookieId:            claimed.id,
		Standalone:          b.config.Standalone,
		Incarnation:         start.Incarnation,
		FormerIncarnations:  start.Former,
		ReplacedIncarnation: start.Replaced,
	}
	if joined.Journal != nil {
		b.dirIdentity.FormatVersion = cluster.Format2
		b.dirIdentity.JournalPosition = position.Record()
	}
	if err := b.engine.Start(b.dirIdentity); err != nil {
		return err
	}

	// A mode that an operator set, such as read-only, was meant for the old disk, so an empty one starts as
	// normal.
	if stored == nil && claimed.record != nil {
		claimed.record.Mode = cluster.Normal
	}
	return b.publishRecord(ctx, claimed.record, claimed.version)
}

// joinCluster finds the directory's cluster, and checks that its metadata is not older than what the directory
// has seen. That must come first: rolled-back metadata cannot be trusted to decide the bookie's id and
// incarnation.
func (b *Bookie) joinCluster(ctx context.Context, stored *recordsv1.DirectoryIdentity) (journal.State, journal.Position, error) {
	clusterID, err := b.findCluster(ctx, stored)
	if err != nil {
		return journal.State{}, journal.Position{}, err
	}
	state, position, err := journal.CheckOrHalt(ctx, b.unjournalled, clusterID, b.replica.describe(stored))
	if err == nil && state.FormatVersion > b.config.MaxFormat {
		err = fmt.Errorf("the cluster is at format %d already, and cannot go back to %d; leave out --max-format",
			state.FormatVersion, b.config.MaxFormat)
	}
	return state, position, err
}

// findCluster returns the id of the cluster that the directory belongs to. An empty directory gets the
// metadata store's cluster, which is created if there is none.
func (b *Bookie) findCluster(ctx context.Context, stored *recordsv1.DirectoryIdentity) (string, error) {
	found, err := cluster.Read(ctx, b.unjournalled)
	switch {
	case err != nil && !errors.Is(err, cluster.ErrNoCluster):
		return "", err
	case stored == nil && found != nil:
		return found.Id, nil
	case stored == nil:
		return b.createCluster(ctx)
	case found != nil && found.Id != stored.ClusterId:
		return "", fmt.Errorf("%w: %s is of cluster %s, and the metadata store holds %s; check the directory and the metadata path",
			ErrWrongCluster, b.config.Dir, stored.ClusterId, found.Id)
	case b.config.Standalone && !stored.Standalone && found == nil:
		// The directory belongs to a cluster on ZooKeeper. Restoring embedded metadata from its journal would make
		// a second cluster with the same id.
		return "", fmt.Errorf("%w: %s has a bookie's data and no embedded metadata; use `bookie serve`, or another directory",
			ErrWrongCluster, b.config.Dir)
	case b.config.Standalone && !stored.Standalone && found.Era < stored.Era:
		return "", fmt.Errorf("%w: %s has moved on to restored metadata, and this store is from before; "+
			"use `bookie serve` with the restore's --metadata", ErrWrongCluster, b.config.Dir)
	}
	return stored.ClusterId, nil
}

var errEmptyBesideHalted = &journal.HaltError{Reason: "the metadata store is empty, and other bookies say that it held their cluster"}

// createCluster initialises a new cluster in an empty metadata store. It refuses if halted bookies have
// announced themselves there, because the store then held their cluster and awaits a restore.
func (b *Bookie) createCluster(ctx context.Context) (string, error) {
	halted, err := journal.Announced(ctx, b.unjournalled)
	if err != nil {
		return "", err
	}
	if len(halted) > 0 {
		return "", errEmptyBesideHalted
	}
	return cluster.Initialize(ctx, b.unjournalled, b.config.MaxFormat)
}

// publishRecord writes the bookie's record with its incarnation and configuration. previous is the record on
// which join based its decisions, or nil, and version is its version. The write fails if that record has
// changed since.
func (b *Bookie) publishRecord(ctx context.Context, previous *recordsv1.Bookie, version int64) error {
	path := cluster.BookiePath(b.dirIdentity.BookieId)
	commit, err := b.engine.SyncCommitMark()
	if err != nil {
		return err
	}

	record := &recordsv1.Bookie{
		FormatVersion: cluster.Format1,
		Id:            b.dirIdentity.BookieId,
		Address:       b.config.Address,
		Pool:          b.config.Pool,
		Rack:          b.config.Rack,
		MaxFormat:     b.config.MaxFormat,
		Mode:          previous.GetMode(),
		Incarnation:   previous.GetIncarnation(),
		CommitMark:    previous.GetCommitMark(),
		Retired:       previous.GetRetired(),
	}
	cluster.RetireIncarnation(record, b.dirIdentity.Incarnation)
	b.published = b.currentStatus(commit)
	b.published.storeIn(record)
	b.operatorReadOnly.Store(record.Mode != cluster.Normal)

	op := metadata.Create(path, cluster.Encode(record))
	if previous != nil {
		op = metadata.Set(path, op.Data, version)
	}
	_, err = cluster.Retry(ctx, func() (struct{}, error) {
		err := journal.CommitUnacknowledged(ctx, b.unjournalled, b.ClusterID(), op)
		if !errors.Is(err, metadata.ErrConflict) && !errors.Is(err, metadata.ErrExists) {
			return struct{}{}, err
		}
		// The conflict may be with an earlier attempt of this call whose reply was lost.
		found := &recordsv1.Bookie{}
		_, err = cluster.GetLatest(ctx, b.unjournalled, path, found)
		if err != nil {
			return struct{}{}, err
		}
		if found.Incarnation != record.Incarnation || found.Address != record.Address || found.CommitMark != commit {
			err = fmt.Errorf("%w: another process is joining as %s, at %s, or an operator has just changed it",
				ErrUnusableID, found.Id, found.Address)
		}
		return struct{}{}, err
	})
	return err
}

func (b *Bookie) syncCommitMark() {
	if _, err := b.engine.SyncCommitMark(); err != nil {
		b.log.Error("cannot sync the commit mark", "error", err)
	}
}
