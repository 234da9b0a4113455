package admission

import (
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// Disk is what a bookie's directory knows of itself at a start.
type Disk struct {
	// Identity is nil for an empty directory.
	Identity *recordsv1.DirectoryIdentity
	// Commit is the latest that its store has synced.
	Commit uint64
	// Loss, if set, says how the store has found that synced writes are gone.
	Loss string
}

// Start is the incarnation under which a bookie starts.
type Start struct {
	Gate
	// Replaced is the incarnation that the bookie's record had when this one began.
	Replaced uint64
	// Cause says why the bookie does not go on as the incarnation in its record, or is empty.
	Cause string
}

// Start compares a disk with its bookie's record, which is nil for a new bookie. A new incarnation is fresh.
func (d Disk) Start(record *recordsv1.Bookie, fresh uint64) Start {
	stored := d.Identity
	renewed := Start{Gate: Gate{Incarnation: fresh}, Replaced: record.GetIncarnation()}
	switch {
	case d.Loss != "":
		renewed.Cause = d.Loss
	case stored == nil && record == nil:
	case stored == nil:
		renewed.Cause = "the directory is empty"
	// The record is behind the directory: the last start did not get as far, or the metadata has gone back in time.
	case record == nil, stored.ReplacedIncarnation == record.Incarnation,
		stored.Incarnation == record.Incarnation && d.Commit >= record.CommitMark:
		return Start{Gate: Gate{stored.Incarnation, stored.FormerIncarnations}, Replaced: stored.ReplacedIncarnation}
	case stored.Incarnation == record.Incarnation:
		renewed.Cause = fmt.Sprintf("the directory was rolled back (commit %d of %d)", d.Commit, record.CommitMark)
	// The disk cannot go on as it was, since whoever stood in for it may have been counted as fenced.
	case d.reachesRetiredMark(record):
		renewed.Cause = "the directory has returned, and holds all that it held"
		former := append(slices.Clone(stored.FormerIncarnations), stored.Incarnation)
		renewed.Former = former[max(0, len(former)-cluster.MaxRetired):]
	default:
		renewed.Cause = "the directory is of an earlier incarnation, and may lack some of what that stored"
	}
	return renewed
}

func (d Disk) reachesRetiredMark(record *recordsv1.Bookie) bool {
	return slices.ContainsFunc(record.Retired, func(retired *recordsv1.RetiredIncarnation) bool {
		return retired.Incarnation == d.Identity.Incarnation && d.Commit >= retired.CommitMark
	})
}
