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

// Verify checks every copy of a ledger's confirmed entries, without a limit on the
// rate, and unless checkOnly mends what it can. It adds the bytes read to checked.
func (r *Repairer) Verify(ctx context.Context, id uint64, checkOnly bool, checked *atomic.Int64) (*adminv1.Verification, error) {
	j := &job{Repairer: r, pace: func(_ context.Context, _ string, bytes int64) error { checked.Add(bytes); return nil }}
	var err error
	if !checkOnly {
		if j.lock, err = r.lockOf(id).Lock(ctx); err != nil {
			return nil, err
		}
		defer j.lock.Abandon()
	}
	if j.Stored, err = r.Latest(ctx, id); err != nil {
		return nil, err
	}
	if j.view, err = r.Survey(ctx); err != nil {
		return nil, err
	}
	last, findings, err := j.inspectConfirmed(ctx)
	if err != nil {
		return nil, err
	}
	result := &adminv1.Verification{Entries: max(0, last+1-j.FirstEntry), Unreadable: unvouched(j.quorum(), findings)}
	mending := !checkOnly && len(findings) > 0
	if mending {
		// A bookie that is down has not been shown to lack anything.
		shown := slices.DeleteFunc(slices.Clone(findings), func(f finding) bool { return errors.Is(f.cause, errDown) })
		if err := j.update(ctx, func(record *recordsv1.Ledger) { noteFindings(record, shown) }); err != nil {
			return nil, err
		}
		if err := j.mend(ctx); err != nil {
			result.Obstacle = strings.ToValidUTF8(err.Error(), "")
		}
	}
	for _, f := range findings {
		j.tally(result, f, mending && j.isMended(f))
	}
	return result, ctx.Err()
}

func (j *job) isMended(f finding) bool {
	shares := protocol.Shares(j.Ledger)
	now := shares[slices.IndexFunc(shares, func(s protocol.Share) bool { return s.Fragment == f.Fragment && s.Slot == f.Slot })]
	gap, found := protocol.GapOf(j.Ledger, now.Member)
	return j.view.isPresent(now.Member) && (!found || now.In(gap).IsEmpty())
}

// tally keeps one line for each bookie, with the cause of its first finding.
func (j *job) tally(result *adminv1.Verification, f finding, mended bool) {
	i := slices.IndexFunc(result.BadCopies, func(b *adminv1.BadCopies) bool { return b.BookieId == f.Member.ID })
	if i < 0 {
		i = len(result.BadCopies)
		result.BadCopies = append(result.BadCopies, &adminv1.BadCopies{BookieId: f.Member.ID, Cause: strings.ToValidUTF8(f.cause.Error(), ""), Mended: true})
	}
	line := result.BadCopies[i]
	line.Mended = line.Mended && mended
	for _, bad := range f.faults {
		part := f.Within(bad.first, bad.last)
		line.Entries += countEntries(j.quorum(), part.First, part.Last, func(writeSet fencing.Slots) bool { return writeSet.Has(f.Slot) })
	}
}
