package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
)

// framesAhead is how many frames a copy reads, and sends, ahead of the answers.
const framesAhead = 4

// frame is whole entries, as bookies store them.
type frame struct {
	pieces [][]byte
	bytes  int
}

// readFaults passes on the entries of a share that faults cover, from whichever bookies
// have them. It goes on past those that none has, and then returns errLost.
func (j *job) readFaults(ctx context.Context, share protocol.Share, faults []fault, take func(frame) error) (lost error) {
	reader, err := j.Ledgers.OpenAt(ctx, j.Id, -1)
	if err != nil {
		return err
	}
	quorum, filling := j.quorum(), frame{}
	for _, f := range faults {
		part := share.Within(f.first, f.last)
		for next, stride := quorum.NextEntry(share.Slot, part.First), int64(1); next <= part.Last; next = quorum.NextEntry(share.Slot, next) {
			entries, err := reader.ReadEncoded(ctx, next, part.Last)
			switch {
			case errors.Is(err, ledger.ErrCorrupt):
				// The stride doubles, so that a long loss takes few reads.
				lost, next, stride = errLost, next+stride, min(2*stride, part.Last-next+1)
				continue
			case errors.Is(err, ledger.ErrTrimmed):
				return errOvertaken
			case err != nil:
				return err
			}
			for _, encoded := range entries {
				if quorum.WriteSet(next).Has(share.Slot) {
					filling.pieces, filling.bytes = entry.AppendPiece(filling.pieces, encoded), filling.bytes+len(encoded)
				}
				if next, stride = next+1, 1; filling.bytes >= rpc.FrameBytes {
					if err := take(filling); err != nil {
						return err
					}
					filling = frame{}
				}
			}
		}
	}
	if filling.bytes > 0 {
		return cmp.Or(take(filling), lost)
	}
	return lost
}

func (j *job) hasLost(ctx context.Context, share protocol.Share, faults []fault) bool {
	return errors.Is(j.readFaults(ctx, share, faults, func(f frame) error { return j.pace(ctx, "", int64(f.bytes)) }), errLost)
}

// copy returns once the bookie has synced all that could be read.
func (j *job) copy(ctx context.Context, share protocol.Share, faults []fault, to *Bookie) error {
	group, ctx := errgroup.WithContext(ctx)
	frames := make(chan frame, framesAhead)
	var lost error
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
		if errors.Is(err, errLost) {
			lost, err = err, nil
		}
		return err
	})
	group.Go(func() error { return j.send(ctx, frames, to) })
	err := group.Wait()
	return cmp.Or(err, lost)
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
	stream, err := service.Add(ctx)
	if err != nil {
		return blame(to, err)
	}
	for unanswered, more := 0, true; more || unanswered > 0; {
		var next frame
		silence.Stop()
		next, more = <-frames
		if silence.Reset(callTimeout); more {
			add := &bookiev1.Add{LedgerId: j.Id, Incarnation: to.member().Incarnation, Repair: true, Entries: next.pieces}
			_ = stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}}) // Recv has the error
			unanswered++
		}
		if unanswered > framesAhead || !more && unanswered > 0 {
			if err := receiveAnswer(stream, to); err != nil {
				return err
			}
			unanswered--
		}
	}
	return nil
}

func receiveAnswer(stream bookiev1.BookieService_AddClient, from *Bookie) error {
	response, err := stream.Recv()
	switch {
	case err != nil:
		return blame(from, err)
	case len(response.Results) != 1:
		return fmt.Errorf("%s answered adds that were not sent", from.Id)
	case response.Results[0] == bookiev1.AddResult_ADD_RESULT_FENCED:
		return fmt.Errorf("%w: %s has deleted it", ledger.ErrNotFound, from.Id)
	}
	if err := protocol.AddError(response.Results[0]); err != nil {
		return fmt.Errorf("%s: %w: %w", from.Id, errInPlace, err)
	}
	return nil
}
