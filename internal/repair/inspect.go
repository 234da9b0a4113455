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
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
)

const (
	// callTimeout is generous, since Pebble searches a damaged block for a flipped bit.
	callTimeout = 30 * time.Second
	// maxFaults is where missing ranges stop being told apart.
	maxFaults = 4096
)

var errUnsafe = fmt.Errorf("%w: other bookies cannot vouch for all of its damaged file", errInPlace)

// fault is a range of which a bookie cannot return the entries that it should have.
type fault struct {
	first, last int64
	damaged     bool
}

// blame names the bookie, and drops gRPC's boilerplate.
func blame(b *Bookie, err error) error {
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.NotFound:
		return fmt.Errorf("%w: %s has deleted it", ledger.ErrNotFound, b.Id)
	case codes.DataLoss, codes.AlreadyExists:
		return fmt.Errorf("%s: %w: %s", b.Id, errInPlace, status.Convert(err).Message())
	}
	return fmt.Errorf("%s: %s", b.Id, status.Convert(err).Message())
}

// inspect has a bookie compare what it holds with a share, and verify each checksum.
func (j *job) inspect(ctx context.Context, share protocol.Share, b *Bookie) (faults []fault, _ error) {
	service, err := j.serviceOf(b)
	for next := share.First; err == nil && next <= share.Last; {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, b.Id), callTimeout)
		found, callErr := service.Inspect(call, &bookiev1.InspectRequest{
			LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: b.member().Incarnation, FirstEntry: next, LastEntry: share.Last,
			Ensemble: j.Quorum.Ensemble, WriteQuorum: j.Quorum.Write, Slot: uint32(share.Slot),
		})
		if cancel(); callErr != nil {
			return nil, cmp.Or(ctx.Err(), blame(b, callErr))
		}
		for _, f := range found.Faults {
			if n := len(faults) - 1; n >= 0 && faults[n].damaged == f.Damaged && (faults[n].last+1 == f.FirstEntry || n >= maxFaults) {
				faults[n].last = f.LastEntry
			} else {
				faults = append(faults, fault{f.FirstEntry, f.LastEntry, f.Damaged})
			}
		}
		next, err = found.NextEntry, j.pace(ctx, b.Id, found.BytesRead)
	}
	return faults, err
}

// finding is what is wrong with one share. One that could not be inspected is a fault all over.
type finding struct {
	protocol.Share
	faults []fault
	cause  error
}

var (
	errDown    = errors.New("it is down")
	errGone    = errors.New("it has lost its disk")
	errMissing = errors.New("it has no copy")
	errDamaged = errors.New("its copy is damaged")
)

// inspectAll looks at every share from first to last, except those of a bookie to pass over.
func (j *job) inspectAll(ctx context.Context, first, last int64, passOver string) ([]finding, error) {
	shares := protocol.Shares(j.Ledger)
	findings := make([]finding, len(shares))
	var calls errgroup.Group
	calls.SetLimit(j.quorum().Ensemble)
	for i, share := range shares {
		f := &findings[i]
		switch f.Share = share.Within(first, last); {
		case f.IsEmpty():
		case j.view.isGone(f.Member):
			f.cause = errGone
		case !j.view.isPresent(f.Member) || f.Member.ID == passOver:
			f.cause = errDown
		default:
			calls.Go(func() error {
				f.faults, f.cause = j.inspect(ctx, f.Share, j.view[f.Member.ID])
				return nil
			})
		}
	}
	_ = calls.Wait() // the findings have the errors
	for i := range findings {
		switch f := &findings[i]; {
		case errors.Is(f.cause, errPaused):
			return nil, f.cause
		case f.cause != nil:
			f.faults = []fault{{first: f.First, last: f.Last}}
		case slices.ContainsFunc(f.faults, func(f fault) bool { return f.damaged }):
			f.cause = errDamaged
		case len(f.faults) > 0:
			f.cause = errMissing
		}
	}
	return slices.DeleteFunc(findings, func(f finding) bool { return f.cause == nil }), ctx.Err()
}

// noteFindings makes them known as gaps. A disk that is gone is known already.
func noteFindings(record *recordsv1.Ledger, findings []finding) {
	for _, f := range findings {
		if !errors.Is(f.cause, errGone) {
			protocol.NoteGap(record, gapOver(f.Within(f.faults[0].first, f.faults[len(f.faults)-1].last)))
		}
	}
}

// countEntries counts those from first to last whose write sets match.
func countEntries(quorum fencing.Quorum, first, last int64, matches func(writeSet fencing.Slots) bool) (count int64) {
	for i := range min(int64(quorum.Ensemble), last-first+1) {
		if matches(quorum.WriteSet(first + i)) {
			count += (last-first-i)/int64(quorum.Ensemble) + 1
		}
	}
	return count
}

// unvouched counts the entries that are at fault on every member of their write sets.
func unvouched(quorum fencing.Quorum, findings []finding) (count int64) {
	type edge struct {
		at         int64
		slot, step int
	}
	var edges []edge
	for _, f := range findings {
		for _, bad := range f.faults {
			if part := f.Within(bad.first, bad.last); !part.IsEmpty() {
				edges = append(edges, edge{part.First, f.Slot, 1}, edge{part.Last + 1, f.Slot, -1})
			}
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })
	depths := make([]int, quorum.Ensemble)
	var faulty fencing.Slots
	for i, e := range edges {
		if i > 0 {
			count += countEntries(quorum, edges[i-1].at, e.at-1, func(writeSet fencing.Slots) bool { return writeSet&^faulty == 0 })
		}
		depths[e.slot] += e.step
		if faulty &^= fencing.Slot(e.slot); depths[e.slot] > 0 {
			faulty |= fencing.Slot(e.slot)
		}
	}
	return count
}

// discard has a bookie drop its damaged ranges, which may hold good entries too. So others
// must vouch for all of them first, and a gap must say that they may be missing. It
// succeeds with errDiscarded, as all that was known of the bookie is then out of date.
//
// The ledger must be closed, or recovery could take the bookie's denial for its end.
func (j *job) discard(ctx context.Context, b *Bookie, damage []fault) error {
	if j.State != protocol.Closed {
		return fmt.Errorf("%s: %w until the ledger is closed", b.Id, errInPlace)
	}
	for _, f := range damage {
		findings, err := j.inspectAll(ctx, f.first, f.last, b.Id)
		if err != nil {
			return err
		} else if unvouched(j.quorum(), findings) > 0 {
			return fmt.Errorf("%s: %w", b.Id, errUnsafe)
		}
	}
	reach := protocol.Gap{Member: b.member(), First: slices.MinFunc(damage, byFirst).first, End: min(damage[len(damage)-1].last, j.LastEntry) + 1}
	if err := j.update(ctx, func(record *recordsv1.Ledger) { protocol.NoteGap(record, reach) }); err != nil {
		return err
	}
	// Two at once could each discard what the other had vouched for.
	if _, err := j.Metadata.Commit(ctx, j.lock.Check()); err != nil {
		return err
	}
	service, err := j.serviceOf(b)
	for i := 0; err == nil && i < len(damage); i++ {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, b.Id), callTimeout)
		_, err = service.Discard(call, &bookiev1.DiscardRequest{
			LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: reach.Member.Incarnation, FirstEntry: damage[i].first, LastEntry: damage[i].last,
		})
		cancel()
	}
	return cmp.Or(blame(b, err), errDiscarded)
}

func byFirst(a, b fault) int { return cmp.Compare(a.first, b.first) }
