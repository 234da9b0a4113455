package backup

import (
	"path"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// records is metadata in memory: the data of each node by its path.
type records map[string][]byte

// decode parses the node at a path into record, and reports whether that succeeded. A node that cannot be
// decoded is still restored, byte for byte.
func (r records) decode(node string, record cluster.Record) bool {
	return cluster.Decode(r[node], record) == nil
}

func (r records) count(tree cluster.Tree) (n int64) {
	for node := range r {
		if _, ok := tree.ID(node); ok {
			n++
		}
	}
	return n
}

// recordsOf returns the records of a tree by id, without those that cannot be decoded.
func recordsOf[R cluster.Record](r records, tree cluster.Tree) map[uint64]R {
	decoded := map[uint64]R{}
	for node := range r {
		if id, ok := tree.ID(node); ok {
			var zero R
			record := zero.ProtoReflect().New().Interface().(R)
			if r.decode(node, record) {
				decoded[id] = record
			}
		}
	}
	return decoded
}

// bookies returns the bookies' records by id.
func (r records) bookies() map[string]*recordsv1.Bookie {
	bookies := map[string]*recordsv1.Bookie{}
	for node := range r {
		record := &recordsv1.Bookie{}
		if path.Dir(node) == cluster.BookiesPath && r.decode(node, record) {
			bookies[record.Id] = record
		}
	}
	return bookies
}

// cluster returns the cluster's record, which is empty if there is none.
func (r records) cluster() *recordsv1.Cluster {
	record := &recordsv1.Cluster{}
	r.decode(cluster.RecordPath, record)
	return record
}
