// Package journal keeps a copy of the metadata on the bookies, so that metadata which is lost or
// goes back in time is noticed, and can be rebuilt. docs/journal.md has the design.
//
// Each transaction on a journalled record also creates a marker: a sequential node that holds what the
// transaction wrote. The markers' numbers put all transactions in one order. A transaction is acknowledged
// only when it, and every one before it, is on a quorum of the journal's ensemble, as a rule two of
// three bookies. Anyone can copy a marker there, so a client that dies after its commit holds up no one.
//
// The journal is cut into generations. Each has a fixed ensemble, and a snapshot that makes the earlier ones needless.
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

// Position is a transaction's place in the journal. The zero value comes before all.
type Position struct {
	Generation uint64
	Index      int64
}

// PositionOf reads a stored position. A nil record gives the zero Position.
func PositionOf(record *recordsv1.JournalPosition) Position {
	return Position{record.GetGeneration(), record.GetIndex()}
}

// Record undoes PositionOf.
func (p Position) Record() *recordsv1.JournalPosition {
	return &recordsv1.JournalPosition{Generation: p.Generation, Index: p.Index}
}

// Compare orders positions as cmp.Compare does numbers.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Generation, other.Generation), cmp.Compare(p.Index, other.Index))
}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool { return p.Compare(other) < 0 }

func (p Position) String() string { return fmt.Sprintf("%d.%d", p.Generation, p.Index) }

// The journalled records are those of the trees, the nodes directly below the directories, and the single nodes.
// The indexes of names are left out: they are large, and a restore builds them from the heads.
var (
	trees       = slices.DeleteFunc(slices.Clone(cluster.Trees), func(t cluster.Tree) bool { return t == cluster.IndexPages })
	directories = []string{cluster.BookiesPath, cluster.SettingsPath}
	singles     = []string{cluster.CounterPath, cluster.EpochFloorPath, cluster.BrokerViewPath}
)

// IsJournalled reports whether the journal keeps the record at a path.
func IsJournalled(node string) bool {
	if tree := cluster.Tree(topOf(node)); slices.Contains(trees, tree) {
		_, isRecord := tree.ID(node)
		return isRecord
	}
	return slices.Contains(singles, node) || slices.Contains(directories, path.Dir(node))
}

// Roots is the paths at and below which a restore replaces everything.
func Roots() []string {
	roots := slices.Concat(directories, singles, []string{cluster.SegmentNames, cluster.LogNames})
	for _, tree := range cluster.Trees {
		roots = append(roots, string(tree))
	}
	return roots
}

// checkedRoots leaves out the bookies' records. They have the addresses without which no check can be made.
var checkedRoots = slices.DeleteFunc(Roots(), func(root string) bool { return root == cluster.BookiesPath })

// needsCheck reports whether a node may be read only from metadata that is known to be up to date.
func needsCheck(node string) bool {
	return slices.Contains(checkedRoots, topOf(node)) || slices.Contains(checkedRoots, node)
}

// topOf is the first element of a path, with its slash.
func topOf(node string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(node, "/"), "/")
	return "/" + name
}
