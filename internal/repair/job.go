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

// These keep a ledger that changes all the time, or a failing disk, from holding a worker.
const (
	maxSteps    = 1024
	maxDiscards = 16
)

var (
	// errInPlace means that a bookie answers, and cannot take the entries that it lacks.
	errInPlace    = errors.New("it cannot be mended in place")
	errLost       = errors.New("some entries have no good copy on any bookie")
	errOutOfReach = errors.New("some entries may be only on bookies that do not answer")
	errDiscarded  = errors.New("damage keeps coming back")
	errOvertaken  = errors.New("the ledger has changed meanwhile")
)

// job is the work on one ledger.
type job struct {
	*Repairer
	Stored
	// lock is needed to mend.
	lock      *coord.Hold
	view      View
	rebalance bool
	// pace is told of the bytes that a bookie has read or is sent, and waits as the limits need.
	pace func(ctx context.Context, bookie string, bytes int64) error
}

func (j *job) quorum() fencing.Quorum { return cluster.QuorumOf(j.Quorum) }

// pin keeps a call of the ledger client from reaching another ledger that has been given this one's id.
func (j *job) pin(ctx context.Context) context.Context { return ledgerref.Of(j.Ledger).Pin(ctx) }

func (j *job) refresh(ctx context.Context) error {
	latest, err := j.Latest(ctx, j.Id)
	if err == nil && latest.Identity != j.Identity {
		err = fmt.Errorf("%w: %d; %w", ledger.ErrNotFound, j.Id, ledger.ErrIDReused)
	}
	if err == nil {
		j.Stored = latest
	}
	return err
}

// update applies change to the record as it stands, again after each conflict or lost reply.
func (j *job) update(ctx context.Context, change func(*recordsv1.Ledger)) error {
	_, err := cluster.Retry(ctx, func() (struct{}, error) {
		wanted := proto.CloneOf(j.Ledger)
		if change(wanted); proto.Equal(wanted, j.Ledger) {
			return struct{}{}, nil
		}
		err := cluster.SetLedger(ctx, j.Metadata, wanted, j.version)
		if err == nil {
			j.Stored = Stored{wanted, j.version + 1}
			return struct{}{}, nil
		}
		return struct{}{}, cmp.Or(j.refresh(ctx), err)
	})
	return err
}

// mend takes every step that it can. One that fails does not stop the others.
func (j *job) mend(ctx context.Context) (failure error) {
	tried, discards := map[step]bool{}, 0
	for len(tried) < maxSteps && ctx.Err() == nil {
		steps := j.view.steps(j.Ledger, j.rebalance)
		i := slices.IndexFunc(steps, func(s step) bool { return !tried[s] })
		if i < 0 {
			break
		}
		var err error
		if tried[steps[i]] = true; steps[i].to != nil {
			err = j.move(ctx, steps[i].share, steps[i].to)
		} else {
			err = j.fillGap(ctx, steps[i].gap)
		}
		switch {
		case errors.Is(err, ledger.ErrNotFound):
			return err
		case errors.Is(err, errDiscarded) && discards < maxDiscards:
			discards++
			delete(tried, steps[i])
		case !errors.Is(err, errOvertaken):
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(ctx.Err(), failure)
}

// fillGap turns to a spare for a share that its own member cannot take.
func (j *job) fillGap(ctx context.Context, gap protocol.Gap) (failure error) {
	for _, share := range partsIn(protocol.Shares(j.Ledger), gap) {
		err := j.fill(ctx, share.In(gap), j.view[gap.Member.ID])
		if errors.Is(err, errInPlace) && !share.Growing {
			if spare, found := j.view.spare(j.Ledger, share); found {
				err = j.move(ctx, share, spare)
			}
		} else if errors.Is(err, errLost) {
			err = cmp.Or(j.noteLoss(ctx, share.In(gap)), err)
		}
		if failure = cmp.Or(failure, err); errors.Is(err, errDiscarded) {
			return err
		}
	}
	if failure != nil {
		return failure
	}
	return j.update(ctx, func(record *recordsv1.Ledger) {
		protocol.ClearGap(record, gap)
		record.HasLostEntries = record.HasLostEntries && len(record.Gaps) > 0
	})
}

func gapOver(share protocol.Share) protocol.Gap {
	return protocol.Gap{Member: share.Member, First: share.First, End: share.Last + 1}
}

func (j *job) noteLoss(ctx context.Context, share protocol.Share) error {
	return j.update(ctx, func(record *recordsv1.Ledger) {
		protocol.NoteGap(record, gapOver(share))
		record.HasLostEntries = true
	})
}

// move copies first, and then names the new member. A copy that is short of lost
// entries replaces only a disk that is gone, and is marked as such.
func (j *job) move(ctx context.Context, share protocol.Share, to *Bookie) error {
	err := j.fill(ctx, share, to)
	short := errors.Is(err, errLost)
	if short && !j.view.isGone(share.Member) {
		return cmp.Or(j.noteLoss(ctx, share), err)
	} else if err != nil && !short {
		return err
	}
	copied := share
	copied.Member = to.member()
	updateErr := j.update(ctx, func(record *recordsv1.Ledger) {
		if protocol.Replace(record, share, copied.Member) && short {
			protocol.NoteGap(record, gapOver(copied))
			record.HasLostEntries = true
		}
	})
	if updateErr == nil && protocol.MemberOf(j.Fragments[share.Fragment].Ensemble[share.Slot]) != copied.Member {
		return errOvertaken
	}
	return cmp.Or(updateErr, err)
}

// fill makes a bookie hold a share, durably. It sends only what the bookie lacks.
func (j *job) fill(ctx context.Context, share protocol.Share, to *Bookie) error {
	faults, err := j.inspect(ctx, share, to)
	if err != nil || len(faults) == 0 {
		return err
	}
	if !to.IsWritable() {
		return fmt.Errorf("%s: %w: it is read-only", to.Id, errInPlace)
	}
	if damage := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.damaged }); len(damage) > 0 {
		if err = j.discard(ctx, to, damage); errors.Is(err, errUnsafe) && j.hasLost(ctx, share, damage) {
			return errLost
		}
		return err
	}
	return j.copy(ctx, share, faults, to)
}
