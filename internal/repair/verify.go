package repair

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// Verify checks every copy of a ledger's confirmed entries, without a rate limit. Unless checkOnly is set, it
// then mends what it can. As it goes, it adds the bytes that it has read or copied to checked, from which the
// caller can show progress.
func (r *Repairer) Verify(ctx context.Context, id uint64, checkOnly bool, checked *atomic.Int64) (*adminv1.Verification, error) {
	countBytes := func(_ context.Context, _ string, bytes int64) error {
		checked.Add(bytes)
		return nil
	}
	j := &job{Repairer: r, pace: countBytes}
	var err error
	if !checkOnly {
		j.lock, err = r.ledgerLock(id).Lock(ctx)
		if err != nil {
			return nil, err
		}
		defer j.lock.Abandon()
	}
	j.Stored, err = r.LatestRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	j.view, err = r.Survey(ctx)
	if err != nil {
		return nil, err
	}

	last, findings, err := j.inspectConfirmed(ctx)
	if err != nil {
		return nil, err
	}
	result := &adminv1.Verification{Entries: max(0, last+1-j.FirstEntry), Unreadable: countWithoutGoodCopy(j.quorum(), findings)}

	mending := !checkOnly && len(findings) > 0
	if mending {
		// A bookie that is down gets no gap, since it has not been shown to lack anything.
		shown := slices.DeleteFunc(slices.Clone(findings), func(f finding) bool { return errors.Is(f.cause, errDown) })
		if err := j.update(ctx, func(record *recordsv1.Ledger) { recordFindings(record, shown) }); err != nil {
			return nil, err
		}
		if err := j.mend(ctx); err != nil {
			result.Obstacle = strings.ToValidUTF8(err.Error(), "")
		}
	}

	for _, f := range findings {
		j.addBadCopies(result, f, mending && j.isMended(f))
	}
	return result, ctx.Err()
}

// isMended reports whether, by the current record, a finding's slot has a running member with no gap in that
// fragment.
func (j *job) isMended(f finding) bool {
	shares := protocol.Shares(j.Ledger)
	i := slices.IndexFunc(shares, func(s protocol.Share) bool { return s.Fragment == f.Fragment && s.Slot == f.Slot })
	current := shares[i]
	gap, found := protocol.GapOf(j.Ledger, current.Member)
	return j.view.isRunning(current.Member) && (!found || current.InGap(gap).IsEmpty())
}

// addBadCopies adds a finding to result, which has one item for each bookie. The item gives the cause of the
// bookie's first finding, and counts as mended only if all its findings are.
func (j *job) addBadCopies(result *adminv1.Verification, f finding, mended bool) {
	i := slices.IndexFunc(result.BadCopies, func(b *adminv1.BadCopies) bool { return b.BookieId == f.Member.ID })
	if i < 0 {
		i = len(result.BadCopies)
		cause := strings.ToValidUTF8(f.cause.Error(), "")
		result.BadCopies = append(result.BadCopies, &adminv1.BadCopies{BookieId: f.Member.ID, Cause: cause, Mended: true})
	}

	item := result.BadCopies[i]
	item.Mended = item.Mended && mended
	for _, bad := range f.faults {
		part := f.Within(bad.first, bad.last)
		item.Entries += countEntries(j.quorum(), part.First, part.Last, func(writeSet fencing.Slots) bool { return writeSet.Has(f.Slot) })
	}
}
