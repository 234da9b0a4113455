package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
)

// These limits on one job keep a ledger that changes all the time, or a failing disk, from occupying a worker
// forever.
const (
	maxSteps    = 1024
	maxDiscards = 16
)

var (
	// errCannotMendInPlace means that a bookie answers but cannot take the entries that it lacks, so they have to go to
	// a spare.
	errCannotMendInPlace = errors.New("it cannot be mended in place")
	// errLost and errOutOfReach mean that some entries could not be read for a copy. After errOutOfReach a
	// later attempt may succeed.
	errLost       = errors.New("some entries have no good copy on any bookie")
	errOutOfReach = errors.New("some entries may be only on bookies that do not answer")
	// errDiscarded means that a bookie has dropped its damaged data, and the step must start again to refill
	// it. The text is only seen after maxDiscards such restarts.
	errDiscarded = errors.New("damage keeps coming back")
	// errLedgerChanged means that a change to the ledger has made the step obsolete. It does not count as a
	// failure.
	errLedgerChanged = errors.New("the ledger has changed meanwhile")
)

// job is the repair, scrub or verification of one ledger.
type job struct {
	*Repairer
	// Stored is the ledger's record as the job last read or wrote it.
	Stored
	// lock is the ledger's repair lock. It is nil in a job that only inspects, which must not call mend.
	lock *coord.Hold
	view View
	// rebalance makes mend move misplaced shares too.
	rebalance bool
	// pace is called with the bytes that a bookie has read or been sent, and waits as long as the rate limit
	// requires. The bookie's id is empty for work that no single bookie does.
	pace func(ctx context.Context, bookie string, bytes int64) error
}

func (j *job) quorum() fencing.Quorum { return cluster.QuorumOf(j.Quorum) }

// pin returns a context that ties calls of the ledger client to this ledger's identity. Without it, a call
// could reach another ledger that got the same id after the metadata went back in time.
func (j *job) pin(ctx context.Context) context.Context { return ledgerref.Of(j.Ledger).Pin(ctx) }

// refresh reads the ledger's record again. It fails with ledger.ErrNotFound if the ledger is deleted, or its
// id now belongs to another ledger.
func (j *job) refresh(ctx context.Context) error {
	latest, err := j.LatestRecord(ctx, j.Id)
	if err != nil {
		return err
	}
	if latest.Identity != j.Identity {
		return fmt.Errorf("%w: %d; %w", ledger.ErrNotFound, j.Id, ledger.ErrIDReused)
	}
	j.Stored = latest
	return nil
}

// update applies change to the ledger's record by compare-and-swap. After a conflict or a lost reply it reads
// the record and applies change again, so change must be safe to repeat.
func (j *job) update(ctx context.Context, change func(*recordsv1.Ledger)) error {
	_, err := cluster.Retry(ctx, func() (struct{}, error) {
		wanted := proto.CloneOf(j.Ledger)
		change(wanted)
		if proto.Equal(wanted, j.Ledger) {
			return struct{}{}, nil
		}
		err := cluster.SetLedger(ctx, j.Metadata, wanted, j.version)
		if err == nil {
			j.Stored = Stored{wanted, j.version + 1}
			return struct{}{}, nil
		}
		refreshErr := j.refresh(ctx)
		return struct{}{}, cmp.Or(refreshErr, err)
	})
	return err
}

// mend takes every repair step that is possible, and lists the steps anew after each, since a step changes the
// record. A failed step does not stop the others; mend returns the first failure at the end. The caller holds
// j.lock.
func (j *job) mend(ctx context.Context) error {
	var failure error
	tried := map[step]bool{}
	discards := 0
	for len(tried) < maxSteps && ctx.Err() == nil {
		steps := j.view.steps(j.Ledger, j.rebalance)
		i := slices.IndexFunc(steps, func(s step) bool { return !tried[s] })
		if i < 0 {
			break
		}
		next := steps[i]
		tried[next] = true

		var err error
		if next.to != nil {
			err = j.move(ctx, next.share, next.to)
		} else {
			err = j.fillGap(ctx, next.gap)
		}
		switch {
		case errors.Is(err, ledger.ErrNotFound):
			return err
		case errors.Is(err, errDiscarded) && discards < maxDiscards:
			discards++
			delete(tried, next)
		case !errors.Is(err, errLedgerChanged):
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(ctx.Err(), failure)
}

// fillGap copies a gap's entries to its member, and then removes the gap from the record. A share that the
// member cannot take moves to a spare instead.
func (j *job) fillGap(ctx context.Context, gap protocol.Gap) error {
	var failure error
	for _, share := range sharesInGap(protocol.Shares(j.Ledger), gap) {
		err := j.fill(ctx, share.InGap(gap), j.view[gap.Member.ID])
		if errors.Is(err, errCannotMendInPlace) && !share.Growing {
			if spare, found := j.view.spare(j.Ledger, share); found {
				err = j.move(ctx, share, spare)
			}
		} else if errors.Is(err, errLost) {
			recordErr := j.recordLoss(ctx, share.InGap(gap))
			err = cmp.Or(recordErr, err)
		}
		if errors.Is(err, errDiscarded) {
			return err
		}
		failure = cmp.Or(failure, err)
	}
	if failure != nil {
		return failure
	}

	return j.update(ctx, func(record *recordsv1.Ledger) {
		protocol.ClearGap(record, gap)
		// Lost entries are recorded together with a gap, so the flag is cleared when the last gap goes.
		record.HasLostEntries = record.HasLostEntries && len(record.Gaps) > 0
	})
}

// gapOver returns the gap that covers all of a share.
func gapOver(share protocol.Share) protocol.Gap {
	return protocol.Gap{Member: share.Member, First: share.First, End: share.Last + 1}
}

// recordLoss writes to the ledger's record that some entries of a share have no good copy anywhere.
func (j *job) recordLoss(ctx context.Context, share protocol.Share) error {
	return j.update(ctx, func(record *recordsv1.Ledger) {
		protocol.NoteGap(record, gapOver(share))
		record.HasLostEntries = true
	})
}

// move copies a share to a bookie, and only then puts that bookie in the ensemble.
//
// If some entries are lost, the copy is incomplete. The new member then replaces the old one only if the old
// one's disk is gone, since a disk that still exists may hold the last copy of something. Either way the record
// gets a gap and HasLostEntries.
func (j *job) move(ctx context.Context, share protocol.Share, to *Bookie) error {
	err := j.fill(ctx, share, to)
	incomplete := errors.Is(err, errLost)
	if incomplete && !j.view.isDiskGone(share.Member) {
		recordErr := j.recordLoss(ctx, share)
		return cmp.Or(recordErr, err)
	}
	if err != nil && !incomplete {
		return err
	}

	copied := share
	copied.Member = to.member()
	updateErr := j.update(ctx, func(record *recordsv1.Ledger) {
		replaced := protocol.Replace(record, share, copied.Member)
		if replaced && incomplete {
			protocol.NoteGap(record, gapOver(copied))
			record.HasLostEntries = true
		}
	})
	if updateErr != nil {
		return updateErr
	}
	if protocol.MemberOf(j.Fragments[share.Fragment].Ensemble[share.Slot]) != copied.Member {
		return errLedgerChanged
	}
	return err
}

// fill makes a bookie hold a share durably, by sending it the entries that it lacks. If the bookie has damaged
// entries, fill only tries to discard them, and returns errDiscarded so that the caller starts again.
func (j *job) fill(ctx context.Context, share protocol.Share, to *Bookie) error {
	faults, err := j.inspect(ctx, share, to)
	if err != nil || len(faults) == 0 {
		return err
	}
	if !to.IsWritable() {
		return fmt.Errorf("%s: %w: it is read-only", to.Id, errCannotMendInPlace)
	}

	damage := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.damaged })
	if len(damage) == 0 {
		return j.copy(ctx, share, faults, to)
	}
	err = j.discard(ctx, to, damage)
	if errors.Is(err, errUnsafeToDiscard) && j.hasLost(ctx, share, damage) {
		return errLost
	}
	return err
}
