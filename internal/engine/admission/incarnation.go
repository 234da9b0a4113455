package admission

import (
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// Disk is what a bookie finds in its directory when it starts.
type Disk struct {
	// Identity is the cluster, bookie and incarnation that the directory last ran as, or nil if it is empty.
	Identity *recordsv1.DirectoryIdentity
	// Commit is the number of the latest commit that the store has synced.
	Commit uint64
	// Loss is empty unless the store has found that synced writes are gone. It then describes the evidence.
	Loss string
}

// Start is the incarnation under which a bookie starts.
type Start struct {
	Gate
	// Replaced is the incarnation that the bookie's record had when this incarnation began. A start writes the
	// directory before the record. So if a later start finds Replaced still in the record, the record is out of
	// date and the disk is not.
	Replaced uint64
	// Cause says why the bookie takes a new incarnation. It is empty for a new bookie, and for one that keeps
	// its incarnation.
	Cause string
}

// Start chooses the incarnation by comparing the disk with the bookie's record, which is nil for a new bookie.
// The disk keeps its incarnation only if nothing shows that it has lost state or was replaced. Otherwise the
// bookie takes fresh, an incarnation that was never used.
func (d Disk) Start(record *recordsv1.Bookie, fresh uint64) Start {
	stored := d.Identity
	renewed := Start{Gate: Gate{Incarnation: fresh}, Replaced: record.GetIncarnation()}
	switch {
	case d.Loss != "":
		renewed.Cause = d.Loss
	case stored == nil && record == nil: // a new bookie, which has lost nothing
	case stored == nil:
		renewed.Cause = "the directory is empty"
	case record == nil, stored.ReplacedIncarnation == record.Incarnation,
		stored.Incarnation == record.Incarnation && d.Commit >= record.CommitMark:
		// The disk keeps its incarnation. Either this is a normal restart, or the record is missing or still
		// has the incarnation that this disk replaced: the previous start ended before it updated the record, or the metadata was rolled back.
		return Start{Gate: Gate{stored.Incarnation, stored.FormerIncarnations}, Replaced: stored.ReplacedIncarnation}
	case stored.Incarnation == record.Incarnation:
		renewed.Cause = fmt.Sprintf("the directory was rolled back (commit %d of %d)", d.Commit, record.CommitMark)
	case d.reachesRetiredMark(record):
		// The disk is intact, but the bookie has run on another disk meanwhile. A fence that the other disk took
		// is missing here, so this disk must accept no more adds for its old incarnation.
		renewed.Cause = "the directory has returned, and holds all that it held"
		former := append(slices.Clone(stored.FormerIncarnations), stored.Incarnation)
		renewed.Former = former[max(0, len(former)-cluster.MaxRetired):]
	default:
		renewed.Cause = "the directory is of an earlier incarnation, and may lack some of what that stored"
	}
	return renewed
}

// reachesRetiredMark reports whether the record lists the disk's incarnation as retired, and the disk is not
// behind the commit mark recorded with it.
func (d Disk) reachesRetiredMark(record *recordsv1.Bookie) bool {
	return slices.ContainsFunc(record.Retired, func(retired *recordsv1.RetiredIncarnation) bool {
		return retired.Incarnation == d.Identity.Incarnation && d.Commit >= retired.CommitMark
	})
}
