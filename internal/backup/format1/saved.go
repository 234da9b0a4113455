package format1

import (
	"path"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// saved is a backup's records, decoded.
type saved struct {
	*File
	// nextID is the value of the cluster's id counter.
	nextID  uint64
	bookies map[string]*recordsv1.Bookie
	// settings has the data of each setting's node by its path.
	settings map[string][]byte
	ledgers  map[uint64]*recordsv1.Ledger
	pages    map[uint64]*recordsv1.ChainPage
	objects  []*object
	// toDelete has the ledgers under a deletion intent.
	toDelete map[uint64]bool
	// unreadable has the paths of records that were already damaged when the backup was taken.
	unreadable []string
}

// decode parses a node into record, and reports whether the record is usable. If not, it adds the node to
// s.unreadable.
func (s *saved) decode(node string, record cluster.Record) bool {
	err := cluster.Decode(s.Nodes[node], record)
	ledger, isLedger := record.(*recordsv1.Ledger)
	if err != nil || isLedger && (cluster.Ledgers.Path(ledger.Id) != node || !protocol.IsWellFormed(ledger)) {
		s.unreadable = append(s.unreadable, node)
		return false
	}
	return true
}

// recordsOf returns the usable records of a tree by id.
func recordsOf[R cluster.Record](s *saved, tree cluster.Tree) map[uint64]R {
	records := map[uint64]R{}
	for node := range s.Nodes {
		if id, ok := tree.ID(node); ok {
			var zero R
			record := zero.ProtoReflect().New().Interface().(R)
			if s.decode(node, record) {
				records[id] = record
			}
		}
	}
	return records
}

func decode(f *File) *saved {
	s := &saved{File: f, bookies: map[string]*recordsv1.Bookie{}, settings: map[string][]byte{}, toDelete: map[uint64]bool{}}
	s.ledgers = recordsOf[*recordsv1.Ledger](s, cluster.Ledgers)
	s.pages = recordsOf[*recordsv1.ChainPage](s, cluster.ChainPages)
	counter := &recordsv1.IdCounter{}
	if s.decode(cluster.CounterPath, counter) {
		s.nextID = counter.Next
	}
	for node, data := range f.Nodes {
		if path.Dir(node) == cluster.SettingsPath {
			s.settings[node] = data
		} else if record := new(recordsv1.Bookie); path.Dir(node) == cluster.BookiesPath && s.decode(node, record) {
			s.bookies[record.Id] = record
		}
	}

	for _, intent := range recordsOf[*recordsv1.Intent](s, cluster.Intents) {
		for _, link := range s.extentsOf(intent.GetDeletion().GetLinks()) {
			s.toDelete[link.GetExtent().GetLedgerId()] = true
		}
	}
	for id, head := range recordsOf[*recordsv1.SegmentHead](s, cluster.Segments) {
		s.objects = append(s.objects, segmentObject(id, head, s.extentsOf(head.Chain)))
	}
	for id, head := range recordsOf[*recordsv1.LogHead](s, cluster.Logs) {
		s.objects = append(s.objects, logObject(id, head, s.extentsOf(head.Chain)))
	}
	return s
}

// extentsOf flattens links by replacing each chain page with the extents below it. A link to a page that the
// backup lacks stays in the result, where it has a length but no ledger.
func (s *saved) extentsOf(links []*chain.Link) (extents []*chain.Link) {
	for _, link := range links {
		if page := s.pages[link.GetPage().GetPageId()]; page != nil {
			extents = append(extents, s.extentsOf(page.Links)...)
		} else {
			extents = append(extents, link)
		}
	}
	return extents
}
