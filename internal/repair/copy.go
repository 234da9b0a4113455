package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerhook"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
	"github.com/daybook-storage/daybook/ledger"
)

const (
	// framesAhead is how many frames a copy reads ahead of sending them.
	framesAhead    = 2
	framesPerBurst = rpc.BurstBytes / rpc.FrameBytes
	// lostEntryCost is what the search for an entry counts against the rate.
	lostEntryCost = 32 << 10
)

// frame is whole entries, as bookies store them.
type frame struct {
	pieces [][]byte
	bytes  int
	// reads are the releases of those that no later frame has a part of. Frames are done with in order.
	reads []func()
}

func (f frame) release() {
	for _, release := range f.reads {
		release()
	}
}

// readFaults passes on the entries of a share that faults cover, from whichever bookies
// have them. It goes on past those that it cannot read, and then returns errOutOfReach or else errLost.
func (j *job) readFaults(ctx context.Context, share protocol.Share, faults []fault, take func(frame) error) (missed error) {
	reader, err := j.Ledgers.OpenAt(j.pin(ctx), j.Id, -1)
	if err != nil {
		return err
	}
	quorum, filling := j.quorum(), frame{}
	for _, f := range faults {
		part := share.Within(f.first, f.last)
		for next := quorum.NextEntry(share.Slot, part.First); next <= part.Last; next = quorum.NextEntry(share.Slot, next) {
			entries, release, err := ledgerhook.ReadEncoded(ctx, reader, next, part.Last)
			if errors.Is(err, ledger.ErrTrimmed) {
				return errOvertaken
			} else if err != nil {
				if next, err = j.skip(ctx, part.Within(next+1, part.Last), err, &missed); err != nil {
					return err
				}
				continue
			}
			for _, encoded := range entries {
				if quorum.WriteSet(next).Has(share.Slot) {
					filling.pieces, filling.bytes = entry.AppendPiece(filling.pieces, encoded), filling.bytes+len(encoded)
				}
				if next++; filling.bytes >= rpc.FrameBytes {
					if err := take(filling); err != nil {
						return err
					}
					filling = frame{}
				}
			}
			filling.reads = append(filling.reads, release)
		}
	}
	if filling.bytes > 0 {
		return cmp.Or(take(filling), missed)
	}
	return missed
}

// skip returns where to go on after an entry that could not be read, and notes why in missed.
func (j *job) skip(ctx context.Context, rest protocol.Share, cause error, missed *error) (next int64, _ error) {
	lost := errors.Is(cause, ledger.ErrCorrupt)
	if !lost && !errors.Is(cause, ledger.ErrUnavailable) {
		return 0, cause
	}
	next, err := j.nextHeld(ctx, rest, !lost)
	if err != nil {
		return 0, err
	}
	if lost {
		*missed = cmp.Or(*missed, errLost)
	} else {
		*missed = fmt.Errorf("%w: %w", errOutOfReach, cause)
	}
	return next, j.pace(ctx, "", lostEntryCost)
}

// nextHeld skips the start of a share that none of its fragment's bookies has, of whichever incarnation.
// It skips nothing past a bookie that cannot say, or that is down unless those are left for later.
func (j *job) nextHeld(ctx context.Context, share protocol.Share, ignoreDown bool) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	next := share.Last + 1
	for _, member := range j.Fragments[share.Fragment].Ensemble {
		b := j.view[member.BookieId]
		if !b.IsUp() && ignoreDown {
			continue
		} else if !b.IsUp() || share.IsEmpty() {
			return share.First, nil
		}
		service, err := j.serviceOf(b)
		if err != nil {
			return 0, err
		}
		response, err := service.Read(rpc.ForBookie(ctx, b.Id), &bookiev1.ReadRequest{
			LedgerId: j.Id, LedgerIdentity: j.Identity, FirstEntry: share.First, LastEntry: share.Last, MaxBytes: 1,
		})
		held, damage := entry.DecodeAll(nil, response.GetEntries(), j.Id)
		switch {
		case err != nil && status.Code(err) != codes.DataLoss:
			return 0, blame(b, err)
		case err != nil || damage != nil:
			next = share.First
		case len(held) > 0:
			next = min(next, max(held[0].ID, share.First))
		}
	}
	return next, nil
}

func (j *job) hasLost(ctx context.Context, share protocol.Share, faults []fault) bool {
	return errors.Is(j.readFaults(ctx, share, faults, func(f frame) error { return j.pace(ctx, "", int64(f.bytes)) }), errLost)
}

// copy returns once the bookie has synced all that could be read.
func (j *job) copy(ctx context.Context, share protocol.Share, faults []fault, to *Bookie) error {
	group, ctx := errgroup.WithContext(ctx)
	frames := make(chan frame, framesAhead)
	var missed error
	group.Go(func() error {
		defer close(frames)
		err := j.readFaults(ctx, share, faults, func(f frame) error {
			select {
			case frames <- f:
				return j.pace(ctx, to.Id, int64(f.bytes))
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if errors.Is(err, errLost) || errors.Is(err, errOutOfReach) {
			missed, err = err, nil
		}
		return err
	})
	group.Go(func() error { return j.send(ctx, frames, to) })
	err := group.Wait()
	return cmp.Or(err, missed)
}

func (j *job) send(ctx context.Context, frames <-chan frame, to *Bookie) error {
	service, err := j.serviceOf(to)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(rpc.ForBookie(ctx, to.Id))
	defer cancel()
	// It runs only while the bookie is waited for, and not the throttle.
	silence := time.AfterFunc(callTimeout, cancel)
	defer silence.Stop()
	stream, err := local.To(j.Ledgers.ClusterID(), to.Id, service).Add(ctx)
	if err != nil {
		return blame(to, err)
	}
	// Until its answer, gRPC or the bookie may still read a frame. So one without an answer is never released.
	var unanswered []frame
	for sent, more := 0, true; more; {
		var next frame
		silence.Stop()
		next, more = <-frames
		if silence.Reset(callTimeout); more {
			sent, unanswered = sent+1, append(unanswered, next)
			add := &bookiev1.Add{LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: to.member().Incarnation, Repair: true, Entries: next.pieces}
			_ = stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}, More: sent%framesPerBurst != 0}) // Recv has the error
		} else {
			_ = stream.CloseSend()
		}
		for len(unanswered) > 2*framesPerBurst || !more && len(unanswered) > 0 {
			n, err := receiveAnswers(stream, to)
			if err != nil {
				return err
			} else if n > len(unanswered) {
				return fmt.Errorf("%s answered adds that were not sent", to.Id)
			}
			for _, answered := range unanswered[:n] {
				answered.release()
			}
			unanswered = slices.Delete(unanswered, 0, n)
			silence.Reset(callTimeout)
		}
	}
	return nil
}

func receiveAnswers(stream bookiev1.BookieService_AddClient, from *Bookie) (int, error) {
	response, err := stream.Recv()
	if err != nil {
		return 0, blame(from, err)
	}
	for _, result := range response.Results {
		if result == bookiev1.AddResult_ADD_RESULT_FENCED {
			return 0, fmt.Errorf("%w: %s has deleted it", ledger.ErrNotFound, from.Id)
		} else if err := protocol.AddError(result); err != nil {
			return 0, fmt.Errorf("%s: %w: %w", from.Id, errInPlace, err)
		}
	}
	return len(response.Results), nil
}
