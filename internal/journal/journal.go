// Package journal keeps a copy of the metadata on the bookies, so that a loss or rollback of the metadata
// store is noticed and can be repaired. It has nothing to do with BookKeeper's journal, which is a bookie's
// write-ahead log. docs/journal.md has the design.
//
// Each transaction on a journalled record also creates a marker: a sequential node that holds what the
// transaction wrote. The markers' numbers put all transactions in one order. A transaction is acknowledged
// only when it, and every one before it, is on a quorum of the journal's ensemble, normally two of three
// bookies. Any client can copy a marker to the bookies, so a client that dies after its commit blocks no
// other.
//
// The journal is divided into generations. Each has a fixed ensemble, and a snapshot of the metadata that
// makes the earlier generations obsolete. Each restore begins a new era: a number above all earlier ids and
// generations, from which both continue.
//
// Servers and ledger clients wrap their metadata.Store in a Store, and commit as usual. Package bookie stores
// the copies, and package backup restores the metadata from them. Start with store.go. Then:
//   - markers.go, flush.go and quorum.go take a committed transaction to the bookies;
//   - check.go and state.go detect a rollback and halt the cluster;
//   - ensemble.go has the quorum rules, and progress.go a bookie's side of them;
//   - keeper.go, members.go, snapshot.go and format.go begin new generations;
//   - halted.go and replay.go serve a restore.
package journal

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// Position is a transaction's place in the journal. The zero value comes before every transaction.
type Position struct {
	Generation uint64
	Index      int64
}

// PositionOf reads a stored position. A nil record gives the zero Position.
func PositionOf(record *recordsv1.JournalPosition) Position {
	return Position{record.GetGeneration(), record.GetIndex()}
}

// Record returns the stored form of p.
func (p Position) Record() *recordsv1.JournalPosition {
	return &recordsv1.JournalPosition{Generation: p.Generation, Index: p.Index}
}

// Compare returns -1, 0 or +1 as p comes before, at or after other.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Generation, other.Generation), cmp.Compare(p.Index, other.Index))
}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool { return p.Compare(other) < 0 }

func (p Position) String() string { return fmt.Sprintf("%d.%d", p.Generation, p.Index) }

// The journalled records are the records in trees, the direct children of directories, and singleNodes. The
// name indexes are left out: they are large, and a restore rebuilds them from the heads.
var (
	trees       = slices.DeleteFunc(slices.Clone(cluster.Trees), func(t cluster.Tree) bool { return t == cluster.IndexPages })
	directories = []string{cluster.BookiesPath, cluster.SettingsPath}
	singleNodes = []string{cluster.CounterPath, cluster.EpochFloorPath, cluster.BrokerViewPath}
)

// IsJournalled reports whether the journal keeps the record at a path.
func IsJournalled(node string) bool {
	if tree := cluster.Tree(topDirectory(node)); slices.Contains(trees, tree) {
		_, isRecord := tree.ID(node)
		return isRecord
	}
	return slices.Contains(singleNodes, node) || slices.Contains(directories, path.Dir(node))
}

// Roots returns the paths that a restore deletes, with everything below them, when it rewrites the store.
func Roots() []string {
	roots := slices.Concat(directories, singleNodes, []string{cluster.SegmentNames, cluster.LogNames})
	for _, tree := range cluster.Trees {
		roots = append(roots, string(tree))
	}
	return roots
}

// checkedRoots are the paths that may be read only after a check for a rollback. The bookies' records are
// exempt, because the check itself needs the addresses in them.
var checkedRoots = slices.DeleteFunc(Roots(), func(root string) bool { return root == cluster.BookiesPath })

// needsCheck reports whether a node may be read only from metadata that is known to be up to date.
func needsCheck(node string) bool {
	return slices.Contains(checkedRoots, topDirectory(node)) || slices.Contains(checkedRoots, node)
}

// topDirectory returns the first element of a path, with its leading slash.
func topDirectory(node string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(node, "/"), "/")
	return "/" + name
}
