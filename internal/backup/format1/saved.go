package format1

import (
	"path"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// saved is a backup's records.
type saved struct {
	*File
	nextID   uint64
	bookies  map[string]*recordsv1.Bookie
	settings map[string][]byte
	ledgers  map[uint64]*recordsv1.Ledger
	pages    map[uint64]*recordsv1.ChainPage
	owners   []*owner
	// condemned are the ledgers that were waiting to be deleted.
	condemned map[uint64]bool
	// unreadable are the paths of records that were damaged before the backup.
	unreadable []string
}

// decode reports whether a record can be used, and notes it if not.
func (s *saved) decode(node string, record cluster.Record) bool {
	err := cluster.Decode(s.Nodes[node], record)
	if ledger, ok := record.(*recordsv1.Ledger); err != nil || ok && (cluster.Ledgers.Path(ledger.Id) != node || !protocol.IsWellFormed(ledger)) {
		s.unreadable = append(s.unreadable, node)
		return false
	}
	return true
}

func recordsOf[R cluster.Record](s *saved, tree cluster.Tree) map[uint64]R {
	records := map[uint64]R{}
	for node := range s.Nodes {
		if id, ok := tree.ID(node); ok {
			if record := (*new(R)).ProtoReflect().New().Interface().(R); s.decode(node, record) {
				records[id] = record
			}
		}
	}
	return records
}

func decode(f *File) *saved {
	s, counter := &saved{File: f, bookies: map[string]*recordsv1.Bookie{}, settings: map[string][]byte{}, condemned: map[uint64]bool{}}, &recordsv1.IdCounter{}
	s.ledgers, s.pages = recordsOf[*recordsv1.Ledger](s, cluster.Ledgers), recordsOf[*recordsv1.ChainPage](s, cluster.ChainPages)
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
			s.condemned[link.GetExtent().GetLedgerId()] = true
		}
	}
	for id, head := range recordsOf[*recordsv1.SegmentHead](s, cluster.Segments) {
		s.owners = append(s.owners, segmentOwner(id, head, s.extentsOf(head.Chain)))
	}
	for id, head := range recordsOf[*recordsv1.LogHead](s, cluster.Logs) {
		s.owners = append(s.owners, logOwner(id, head, s.extentsOf(head.Chain)))
	}
	return s
}

// extentsOf leaves a page that the backup lacks as a link to no ledger.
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
