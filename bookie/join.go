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

// join settles who this bookie is, and starts its store under that identity.
func (b *Bookie) join(ctx context.Context) error {
	stored := b.engine.Identity()
	if id := cmp.Or(stored.GetBookieId(), b.config.ID, b.config.Address); !validID.MatchString(id) {
		return fmt.Errorf("%w: %q must be up to 255 visible ASCII characters, starting with a letter or digit", ErrIdentity, id)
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
	if disk.Commit, err = b.engine.SyncMark(); err != nil {
		return err
	}
	if stored.GetBookieId() != claimed.id {
		disk.Identity = nil
	} else if b.config.NewDisk {
		b.log.Warn("the directory is not empty; leave --new-disk out, or a disk that fails to mount will be taken for lost")
	}
	// Random, so that not even a restored metadata store can repeat one.
	start := disk.Start(claimed.record, rand.Uint64()|1)
	if start.Former != nil && start.Cause != "" {
		b.log.Info("this bookie's disk is back, and joins as a new incarnation that answers for the old", "bookie", claimed.id, "dir", b.config.Dir)
	} else if start.Cause != "" {
		b.log.Warn("this bookie has lost state and joins as a new incarnation", "bookie", claimed.id, "dir", b.config.Dir, "cause", start.Cause)
	}
	b.identity = &recordsv1.DirectoryIdentity{
		FormatVersion: cluster.FormatVersion, ClusterId: joined.Id, Era: joined.Era, BookieId: claimed.id, Standalone: b.config.Standalone,
		Incarnation: start.Incarnation, FormerIncarnations: start.Former, ReplacedIncarnation: start.Replaced,
	}
	if joined.Journal != nil {
		b.identity.FormatVersion, b.identity.JournalPosition = cluster.Format2, position.Record()
	}
	if err := b.engine.Start(b.identity); err != nil {
		return err
	}
	// An operator's choice was about the old disk.
	if stored == nil && claimed.record != nil {
		claimed.record.Mode = cluster.Normal
	}
	return b.publishIdentity(ctx, claimed.record, claimed.version)
}

// joinCluster compares the metadata with what the directory knows of it, before the directory is judged by it.
func (b *Bookie) joinCluster(ctx context.Context, stored *recordsv1.DirectoryIdentity) (journal.State, journal.Position, error) {
	clusterID, err := b.findCluster(ctx, stored)
	if err != nil {
		return journal.State{}, journal.Position{}, err
	}
	state, position, err := journal.CheckOrHalt(ctx, b.unjournalled, clusterID, b.replica.describe(stored))
	if err == nil && state.FormatVersion > b.config.MaxFormat {
		err = fmt.Errorf("the cluster is at format %d already, and cannot go back to %d; leave out --max-format", state.FormatVersion, b.config.MaxFormat)
	}
	return state, position, err
}

// findCluster returns the id of the cluster that the directory is of, or is to join.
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
	// Restoring the embedded store would make a second cluster of the same name.
	case b.config.Standalone && !stored.Standalone && found == nil:
		return "", fmt.Errorf("%w: %s has a bookie's data and no embedded metadata; use `bookie serve`, or another directory", ErrWrongCluster, b.config.Dir)
	case b.config.Standalone && !stored.Standalone && found.Era < stored.Era:
		return "", fmt.Errorf("%w: %s has moved on to restored metadata, and this store is from before; use `bookie serve` with the restore's --metadata",
			ErrWrongCluster, b.config.Dir)
	}
	return stored.ClusterId, nil
}

var errEmptyBesideHalted = &journal.HaltError{Reason: "the metadata store is empty, and other bookies say that it held their cluster"}

// createCluster refuses to take the place of a cluster whose bookies wait for a restore.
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

// publishIdentity replaces the record that join judged by, and no other.
func (b *Bookie) publishIdentity(ctx context.Context, judged *recordsv1.Bookie, version int64) error {
	path := cluster.BookiePath(b.identity.BookieId)
	commit, err := b.engine.SyncMark()
	if err != nil {
		return err
	}
	record := &recordsv1.Bookie{
		FormatVersion: cluster.FormatVersion, Id: b.identity.BookieId,
		Address: b.config.Address, Pool: b.config.Pool, Rack: b.config.Rack, MaxFormat: b.config.MaxFormat,
		Mode: judged.GetMode(), Incarnation: judged.GetIncarnation(), CommitMark: judged.GetCommitMark(), Retired: judged.GetRetired(),
	}
	cluster.Retire(record, b.identity.Incarnation)
	b.published = b.vitals(commit)
	b.published.storeIn(record)
	b.madeReadOnly.Store(record.Mode != cluster.Normal)
	op := metadata.Create(path, cluster.Encode(record))
	if judged != nil {
		op = metadata.Set(path, op.Data, version)
	}
	_, err = cluster.Retry(ctx, func() (struct{}, error) {
		err := journal.CommitUnacknowledged(ctx, b.unjournalled, b.ClusterID(), op)
		if !errors.Is(err, metadata.ErrConflict) && !errors.Is(err, metadata.ErrExists) {
			return struct{}{}, err
		}
		found := &recordsv1.Bookie{}
		if _, err = cluster.GetLatest(ctx, b.unjournalled, path, found); err != nil {
			return struct{}{}, err
		}
		if found.Incarnation != record.Incarnation || found.Address != record.Address || found.CommitMark != commit {
			err = fmt.Errorf("%w: another process is joining as %s, at %s, or an operator has just changed it", ErrIdentity, found.Id, found.Address)
		}
		return struct{}{}, err
	})
	return err
}

func (b *Bookie) syncMark() {
	if _, err := b.engine.SyncMark(); err != nil {
		b.log.Error("cannot sync the commit mark", "error", err)
	}
}
