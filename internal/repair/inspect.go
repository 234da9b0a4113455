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
	// callTimeout limits one call to a bookie. It is generous because Pebble, on meeting a damaged block,
	// searches it for a flipped bit, which is slow.
	callTimeout = 30 * time.Second
	// maxFaults limits the faults listed for one share. Past it, a fault is merged with the previous one if
	// both are of the same kind, along with the good entries between them.
	maxFaults = 4096
)

// errUnsafeToDiscard means that a damaged range stays, because it may hold entries of which no other bookie
// has shown a good copy.
var errUnsafeToDiscard = fmt.Errorf("%w: other bookies cannot vouch for all of its damaged file", errCannotMendInPlace)

// fault is a range of entries, from first to last inclusive, in which a bookie cannot return what it should
// have.
type fault struct {
	first, last int64
	// damaged means that the bookie has data there and cannot read it. Otherwise the entries are missing.
	damaged bool
}

// bookieError turns the error of a call to a bookie into one that names the bookie and lacks gRPC's boilerplate. The
// result matches ledger.ErrNotFound or errCannotMendInPlace where the status code means that.
func bookieError(b *Bookie, err error) error {
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.NotFound:
		return fmt.Errorf("%w: %s has deleted it", ledger.ErrNotFound, b.Id)
	case codes.DataLoss, codes.AlreadyExists:
		return fmt.Errorf("%s: %w: %s", b.Id, errCannotMendInPlace, status.Convert(err).Message())
	}
	return fmt.Errorf("%s: %s", b.Id, status.Convert(err).Message())
}

// inspect asks a bookie to compare what it holds with a share and to verify each checksum, and returns the
// faults in order. Only the faults cross the network, not the entries.
func (j *job) inspect(ctx context.Context, share protocol.Share, b *Bookie) ([]fault, error) {
	service, err := j.serviceOf(b)
	if err != nil {
		return nil, err
	}

	var faults []fault
	next := share.First
	for next <= share.Last {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, b.Id), callTimeout)
		found, err := service.Inspect(call, &bookiev1.InspectRequest{
			LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: b.member().Incarnation, FirstEntry: next, LastEntry: share.Last,
			Ensemble: j.Quorum.Ensemble, WriteQuorum: j.Quorum.Write, Slot: uint32(share.Slot),
		})
		cancel()
		if err != nil {
			return nil, cmp.Or(ctx.Err(), bookieError(b, err))
		}
		for _, f := range found.Faults {
			faults = appendFault(faults, fault{first: f.FirstEntry, last: f.LastEntry, damaged: f.Damaged})
		}
		if err := j.pace(ctx, b.Id, found.BytesRead); err != nil {
			return faults, err
		}
		next = found.NextEntry
	}
	return faults, nil
}

// appendFault adds f to faults. It extends the last fault instead if both are of one kind, and they are
// adjacent or the list is past maxFaults.
func appendFault(faults []fault, f fault) []fault {
	i := len(faults) - 1
	if i >= 0 && faults[i].damaged == f.damaged && (faults[i].last+1 == f.first || i >= maxFaults) {
		faults[i].last = f.last
		return faults
	}
	return append(faults, f)
}

// finding is what is wrong with one share. A share that could not be inspected has one fault that covers all
// of it.
type finding struct {
	protocol.Share
	faults []fault
	cause  error
}

// These are the usual causes of a finding. Operators see them after the bookie's id.
var (
	errDown    = errors.New("it is down")
	errGone    = errors.New("it has lost its disk")
	errMissing = errors.New("it has no copy")
	errDamaged = errors.New("its copy is damaged")
)

// inspectAll inspects the entries from first to last on every member, and returns a finding for each share
// that has a problem. If ignoredBookie is not empty, that bookie is not asked and counts as down.
func (j *job) inspectAll(ctx context.Context, first, last int64, ignoredBookie string) ([]finding, error) {
	shares := protocol.Shares(j.Ledger)
	findings := make([]finding, len(shares))
	var calls errgroup.Group
	calls.SetLimit(j.quorum().Ensemble)
	for i, share := range shares {
		f := &findings[i]
		f.Share = share.Within(first, last)
		switch {
		case f.IsEmpty():
		case j.view.isDiskGone(f.Member):
			f.cause = errGone
		case !j.view.isRunning(f.Member) || f.Member.ID == ignoredBookie:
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
		f := &findings[i]
		switch {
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

// recordFindings adds the findings to a ledger's record as gaps. A member whose disk is gone needs no gap,
// since an audit sees that from the incarnation.
func recordFindings(record *recordsv1.Ledger, findings []finding) {
	for _, f := range findings {
		if !errors.Is(f.cause, errGone) {
			faulty := f.Within(f.faults[0].first, f.faults[len(f.faults)-1].last)
			protocol.NoteGap(record, gapOver(faulty))
		}
	}
}

// countEntries counts the entries from first to last whose write sets satisfy matches. Write sets repeat with
// the size of the ensemble, so it tests each only once.
func countEntries(quorum fencing.Quorum, first, last int64, matches func(writeSet fencing.Slots) bool) (count int64) {
	for i := range min(int64(quorum.Ensemble), last-first+1) {
		if matches(quorum.WriteSet(first + i)) {
			count += (last-first-i)/int64(quorum.Ensemble) + 1
		}
	}
	return count
}

// countWithoutGoodCopy counts the entries that lie in a fault on every member of their write set.
func countWithoutGoodCopy(quorum fencing.Quorum, findings []finding) (count int64) {
	// An edge is the first entry of a fault on a slot (step 1), or the first entry past that fault (step -1).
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

	// Sweep over the edges. Between two of them the set of faulty slots is constant. depths counts, for each
	// slot, the faults that the sweep is inside.
	depths := make([]int, quorum.Ensemble)
	var faulty fencing.Slots
	for i, e := range edges {
		if i > 0 {
			allFaulty := func(writeSet fencing.Slots) bool { return writeSet&^faulty == 0 }
			count += countEntries(quorum, edges[i-1].at, e.at-1, allFaulty)
		}
		depths[e.slot] += e.step
		if depths[e.slot] > 0 {
			faulty |= fencing.Slot(e.slot)
		} else {
			faulty &^= fencing.Slot(e.slot)
		}
	}
	return count
}

// discard makes a bookie drop its damaged ranges, so that they can be copied to it again. A damaged range may
// hold good entries too. So discard first checks that other bookies have a good copy of every entry in it, and
// records a gap over it. On success it returns errDiscarded, because the caller's inspection of the bookie is
// then out of date.
//
// The ledger must be closed. Otherwise the bookie would tell a recovery that it lacks the dropped entries, and
// the recovery could take that for the ledger's end.
func (j *job) discard(ctx context.Context, b *Bookie, damage []fault) error {
	if j.State != protocol.Closed {
		return fmt.Errorf("%s: %w until the ledger is closed", b.Id, errCannotMendInPlace)
	}
	for _, f := range damage {
		findings, err := j.inspectAll(ctx, f.first, f.last, b.Id)
		if err != nil {
			return err
		}
		if countWithoutGoodCopy(j.quorum(), findings) > 0 {
			return fmt.Errorf("%s: %w", b.Id, errUnsafeToDiscard)
		}
	}

	gap := protocol.Gap{
		Member: b.member(),
		First:  slices.MinFunc(damage, byFirst).first,
		End:    min(damage[len(damage)-1].last, j.LastEntry) + 1,
	}
	if err := j.update(ctx, func(record *recordsv1.Ledger) { protocol.NoteGap(record, gap) }); err != nil {
		return err
	}
	// Check that the lock is still held. Two jobs at once could each discard the copy that the other relies
	// on.
	if _, err := j.Metadata.Commit(ctx, j.lock.Check()); err != nil {
		return err
	}

	service, err := j.serviceOf(b)
	if err != nil {
		return bookieError(b, err)
	}
	for _, f := range damage {
		call, cancel := context.WithTimeout(rpc.ForBookie(ctx, b.Id), callTimeout)
		_, err := service.Discard(call, &bookiev1.DiscardRequest{
			LedgerId: j.Id, LedgerIdentity: j.Identity, Incarnation: gap.Member.Incarnation, FirstEntry: f.first, LastEntry: f.last,
		})
		cancel()
		if err != nil {
			return bookieError(b, err)
		}
	}
	return errDiscarded
}

func byFirst(a, b fault) int { return cmp.Compare(a.first, b.first) }
