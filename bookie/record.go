package bookie

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/metadata"
)

const vitalsInterval = 5 * time.Second

// vitals is what a running bookie keeps current in its record. The commit mark is
// there so that restoring the directory cannot roll it back.
type vitals struct {
	commitMark, freeBytes uint64
	full                  bool
}

func (b *Bookie) vitals(commit uint64) vitals {
	return vitals{commit, b.disk.free.Load(), admission.Room(b.disk.room.Load()) != admission.Ample}
}

func (v vitals) storeIn(record *recordsv1.Bookie) {
	record.CommitMark, record.FreeBytes, record.Full = v.commitMark, v.freeBytes, v.full
}

// resembles lets an idle bookie leave the metadata store alone.
func (v vitals) resembles(other vitals) bool {
	return v.commitMark == other.commitMark && v.full == other.full &&
		max(v.freeBytes, other.freeBytes)-min(v.freeBytes, other.freeBytes) <= v.freeBytes/16
}

// keepRecord stores the bookie's vitals, and follows the mode that an operator sets.
func (b *Bookie) keepRecord(ctx context.Context) {
	ticker := time.NewTicker(vitalsInterval)
	defer ticker.Stop()
	for changed := b.followMode(ctx); ; {
		select {
		case <-changed:
			changed = nil
		case <-ticker.C:
			b.publishVitals(ctx)
		case <-b.disk.changed:
			b.publishVitals(ctx)
		case <-ctx.Done():
			return
		}
		if changed == nil {
			changed = b.followMode(ctx)
		}
	}
}

// followMode returns a channel that is closed when the record changes, or nil if it cannot be read.
func (b *Bookie) followMode(ctx context.Context) <-chan struct{} {
	path, record := cluster.BookiePath(b.identity.BookieId), &recordsv1.Bookie{}
	changed, err := b.unjournalled.Watch(ctx, path)
	if err == nil {
		_, err = cluster.Get(ctx, b.unjournalled, path, record)
	}
	if err != nil {
		return nil
	}
	if record.Incarnation != b.identity.Incarnation {
		b.noteReplaced()
		return nil
	}
	if readOnly := record.Mode != cluster.Normal; b.madeReadOnly.Swap(readOnly) != readOnly {
		b.log.Info("an operator has changed this bookie's mode", "read_only", readOnly)
	}
	return changed
}

func (b *Bookie) publishVitals(ctx context.Context) {
	commit, err := b.engine.SyncMark()
	now := b.vitals(commit)
	if err != nil || now.resembles(b.published) {
		return
	}
	path, record := cluster.BookiePath(b.identity.BookieId), &recordsv1.Bookie{}
	version, err := cluster.Get(ctx, b.unjournalled, path, record)
	if err == nil && record.Incarnation == b.identity.Incarnation {
		now.storeIn(record)
		_, err = b.unjournalled.Commit(ctx, metadata.Set(path, cluster.Encode(record), version))
	}
	if err != nil {
		b.log.Debug("cannot update this bookie's record", "error", err)
		return
	}
	b.published = now
}
