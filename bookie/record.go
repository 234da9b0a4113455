package bookie

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/metadata"
)

// statusInterval is how often a bookie brings the status in its record up to date.
const statusInterval = 5 * time.Second

// recordStatus is the fields of the bookie's metadata record that a running bookie keeps current. They include
// a copy of the commit mark, by which the bookie notices that its directory was restored from a backup. The
// commit mark's own file cannot show that, because it is restored too. full is set as soon as the disk is too
// full for segments, even if logs are still accepted.
type recordStatus struct {
	commitMark, freeBytes uint64
	full                  bool
}

func (b *Bookie) currentStatus(commit uint64) recordStatus {
	return recordStatus{
		commitMark: commit,
		freeBytes:  b.disk.free.Load(),
		full:       admission.Room(b.disk.room.Load()) != admission.Ample,
	}
}

func (s recordStatus) storeIn(record *recordsv1.Bookie) {
	record.CommitMark = s.commitMark
	record.FreeBytes = s.freeBytes
	record.Full = s.full
}

// isCloseTo reports whether two statuses are equal, except that the free space may differ by a sixteenth. Such a
// change is not published, so an idle bookie does not write to the metadata store.
func (s recordStatus) isCloseTo(other recordStatus) bool {
	return s.commitMark == other.commitMark && s.full == other.full &&
		max(s.freeBytes, other.freeBytes)-min(s.freeBytes, other.freeBytes) <= s.freeBytes/16
}

// keepRecord publishes the bookie's status in its record, and watches the record for changes by others.
func (b *Bookie) keepRecord(ctx context.Context) {
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	changed := b.followMode(ctx)
	for {
		select {
		case <-changed:
			changed = nil
		case <-ticker.C:
			b.publishStatus(ctx)
		case <-b.disk.changed:
			b.publishStatus(ctx)
		case <-ctx.Done():
			return
		}
		if changed == nil {
			changed = b.followMode(ctx)
		}
	}
}

// followMode reads the bookie's record, adopts the mode that an operator has set there, and returns a channel
// that is closed when the record changes. It returns nil if the record cannot be read, or if the record has
// another incarnation, which means that the bookie has been replaced.
func (b *Bookie) followMode(ctx context.Context) <-chan struct{} {
	path := cluster.BookiePath(b.dirIdentity.BookieId)
	record := &recordsv1.Bookie{}
	changed, err := b.unjournalled.Watch(ctx, path)
	if err == nil {
		_, err = cluster.Get(ctx, b.unjournalled, path, record)
	}
	if err != nil {
		return nil
	}

	if record.Incarnation != b.dirIdentity.Incarnation {
		b.noteReplaced()
		return nil
	}
	readOnly := record.Mode != cluster.Normal
	wasReadOnly := b.operatorReadOnly.Swap(readOnly)
	if wasReadOnly != readOnly {
		b.log.Info("an operator has changed this bookie's mode", "read_only", readOnly)
	}
	return changed
}

// publishStatus stores the current status in the bookie's record, unless it has hardly changed or the record
// belongs to another incarnation.
func (b *Bookie) publishStatus(ctx context.Context) {
	commit, err := b.engine.SyncCommitMark()
	now := b.currentStatus(commit)
	if err != nil || now.isCloseTo(b.published) {
		return
	}

	path := cluster.BookiePath(b.dirIdentity.BookieId)
	record := &recordsv1.Bookie{}
	version, err := cluster.Get(ctx, b.unjournalled, path, record)
	if err == nil && record.Incarnation == b.dirIdentity.Incarnation {
		now.storeIn(record)
		_, err = b.unjournalled.Commit(ctx, metadata.Set(path, cluster.Encode(record), version))
	}
	if err != nil {
		b.log.Debug("cannot update this bookie's record", "error", err)
		return
	}
	b.published = now
}
