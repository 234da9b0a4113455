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
	framesAhead = 2
	// framesPerBurst is how many frames the target bookie is asked to store together.
	framesPerBurst = rpc.BurstBytes / rpc.FrameBytes
	// lostEntryCost is how many bytes the search past an unreadable entry counts against the rate limit.
	lostEntryCost = 32 << 10
)

// frame is the entries of one add request, encoded as bookies store them. They point into the pooled memory of
// the reads that returned them.
type frame struct {
	pieces [][]byte
	bytes  int
	// releases frees the reads that no later frame points into. Earlier frames may point into them too, so
	// frames must be released in order.
	releases []func()
}

func (f frame) release() {
	for _, release := range f.releases {
		release()
	}
}

// readFaults reads the entries of a share that lie in faults, from whichever bookies have them, and passes
// them to take in frames. It continues past entries that it cannot read. It then returns errOutOfReach if one
// of them may be on a bookie that does not answer, and otherwise errLost.
func (j *job) readFaults(ctx context.Context, share protocol.Share, faults []fault, take func(frame) error) error {
	reader, err := j.Ledgers.OpenAt(j.pin(ctx), j.Id, -1)
	if err != nil {
		return err
	}

	quorum := j.quorum()
	var filling frame
	var missed error
	for _, f := range faults {
		part := share.Within(f.first, f.last)
		next := part.First
		for {
			next = quorum.NextEntry(share.Slot, next)
			if next > part.Last {
				break
			}
			entries, release, err := ledgerhook.ReadEncoded(ctx, reader, next, part.Last)
			if errors.Is(err, ledger.ErrTrimmed) {
				return errLedgerChanged
			}
			if err != nil {
				next, err = j.skipUnreadable(ctx, part.Within(next+1, part.Last), err, &missed)
				if err != nil {
					return err
				}
				continue
			}

			for _, encoded := range entries {
				// A read returns consecutive entries, of which some may belong only to other slots.
				if quorum.WriteSet(next).Has(share.Slot) {
					filling.pieces = entry.AppendPiece(filling.pieces, encoded)
					filling.bytes += len(encoded)
				}
				next++
				if filling.bytes >= rpc.FrameBytes {
					if err := take(filling); err != nil {
						return err
					}
					filling = frame{}
				}
			}
			filling.releases = append(filling.releases, release)
		}
	}

	if filling.bytes > 0 {
		if err := take(filling); err != nil {
			return err
		}
	}
	return missed
}

// skipUnreadable handles an entry whose read failed with cause, and returns the entry of rest at which to
// continue. It sets *missed to errLost or errOutOfReach, of which errOutOfReach takes precedence. If cause
// means neither, it fails with cause.
func (j *job) skipUnreadable(ctx context.Context, rest protocol.Share, cause error, missed *error) (int64, error) {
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

// nextHeld returns the first entry of a share that some bookie of the fragment may hold, under any
// incarnation, or share.Last+1 if none does. This lets a copy jump over a long range of lost entries. If a
// bookie reports damage, nothing is skipped. The same goes for a bookie that is down, unless ignoreDown is set
// because a later attempt will look for its entries.
func (j *job) nextHeld(ctx context.Context, share protocol.Share, ignoreDown bool) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	next := share.Last + 1
	for _, member := range j.Fragments[share.Fragment].Ensemble {
		b := j.view[member.BookieId]
		if !b.IsUp() && ignoreDown {
			continue
		}
		if !b.IsUp() || share.IsEmpty() {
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
			return 0, bookieError(b, err)
		case err != nil || damage != nil:
			next = share.First
		case len(held) > 0:
			next = min(next, max(held[0].ID, share.First))
		}
	}
	return next, nil
}

// hasLost reads a share's faulty ranges from the other bookies, and reports whether some entries there have no
// good copy anywhere.
func (j *job) hasLost(ctx context.Context, share protocol.Share, faults []fault) bool {
	err := j.readFaults(ctx, share, faults, func(f frame) error { return j.pace(ctx, "", int64(f.bytes)) })
	return errors.Is(err, errLost)
}

// copy sends a bookie the entries of a share that lie in faults, reading ahead while it sends. It returns once
// the bookie has synced every entry that could be read, with errLost or errOutOfReach if some could not.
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
			// Failing here would cancel the sending of the entries that were read.
			missed = err
			return nil
		}
		return err
	})
	group.Go(func() error { return j.send(ctx, frames, to) })
	err := group.Wait()
	return cmp.Or(err, missed)
}

// send adds frames to a bookie until the channel is closed, and waits for all answers.
func (j *job) send(ctx context.Context, frames <-chan frame, to *Bookie) error {
	service, err := j.serviceOf(to)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(rpc.ForBookie(ctx, to.Id))
	defer cancel()
	// This timer gives up on a bookie that is silent. It is stopped during the wait for the next frame, which
	// the rate limit can make long.
	silence := time.AfterFunc(callTimeout, cancel)
	defer silence.Stop()
	stream, err := local.To(j.Ledgers.ClusterID(), to.Id, service).Add(ctx)
	if err != nil {
		return bookieError(to, err)
	}

	// gRPC or a bookie in this process may read a frame's memory until the frame is answered. So after a
	// failure the unanswered frames are not released, but left to the garbage collector.
	var unanswered []frame
	sent := 0
	more := true
	for more {
		var next frame
		silence.Stop()
		next, more = <-frames
		silence.Reset(callTimeout)
		if more {
			sent++
			unanswered = append(unanswered, next)
			add := &bookiev1.Add{
				LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: to.member().Incarnation, Repair: true, Entries: next.pieces,
			}
			// If Send fails, Recv returns the cause.
			_ = stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}, More: sent%framesPerBurst != 0})
		} else {
			_ = stream.CloseSend()
		}

		// Keep at most two bursts in flight, and after the last frame wait for all answers.
		for len(unanswered) > 2*framesPerBurst || !more && len(unanswered) > 0 {
			n, err := receiveAnswers(stream, to)
			if err != nil {
				return err
			}
			if n > len(unanswered) {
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

// receiveAnswers receives one response, and returns how many adds it acknowledges. An add for repair passes a
// fence, so the answer FENCED means that the bookie has deleted the ledger.
func receiveAnswers(stream bookiev1.BookieService_AddClient, from *Bookie) (int, error) {
	response, err := stream.Recv()
	if err != nil {
		return 0, bookieError(from, err)
	}
	for _, result := range response.Results {
		if result == bookiev1.AddResult_ADD_RESULT_FENCED {
			return 0, fmt.Errorf("%w: %s has deleted it", ledger.ErrNotFound, from.Id)
		}
		if err := protocol.AddError(result); err != nil {
			return 0, fmt.Errorf("%s: %w: %w", from.Id, errCannotMendInPlace, err)
		}
	}
	return len(response.Results), nil
}
