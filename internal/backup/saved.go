package backup

import (
	"errors"
	"fmt"
	"path"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/settings"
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
}

func decode(f *File) (*saved, error) {
	segments, segmentsErr := recordsOf[*recordsv1.SegmentHead](f, cluster.Segments)
	logs, logsErr := recordsOf[*recordsv1.LogHead](f, cluster.Logs)
	pages, pagesErr := recordsOf[*recordsv1.ChainPage](f, cluster.ChainPages)
	intents, intentsErr := recordsOf[*recordsv1.Intent](f, cluster.Intents)
	ledgers, ledgersErr := recordsOf[*recordsv1.Ledger](f, cluster.Ledgers)
	counter := &recordsv1.IdCounter{}
	err := errors.Join(segmentsErr, logsErr, pagesErr, intentsErr, ledgersErr, cluster.Decode(f.nodes[cluster.CounterPath], counter))
	s := &saved{
		File: f, nextID: counter.Next, ledgers: ledgers, pages: pages,
		bookies: map[string]*recordsv1.Bookie{}, settings: map[string][]byte{}, condemned: map[uint64]bool{},
	}
	for node, data := range f.nodes {
		switch path.Dir(node) {
		case cluster.BookiesPath:
			record := &recordsv1.Bookie{}
			err = errors.Join(err, cluster.Decode(data, record))
			s.bookies[record.Id] = record
		case settings.Path:
			s.settings[node] = data
		}
	}
	for id, record := range ledgers {
		if record.Id != id || !protocol.IsWellFormed(record) {
			err = errors.Join(err, fmt.Errorf("%w: that of ledger %d in the backup is malformed", cluster.ErrBadRecord, id))
		}
	}
	for _, intent := range intents {
		for _, link := range s.extentsOf(intent.GetDeletion().GetLinks()) {
			s.condemned[link.GetExtent().GetLedgerId()] = true
		}
	}
	for id, head := range segments {
		s.owners = append(s.owners, segmentOwner(id, head, s.extentsOf(head.Chain)))
	}
	for id, head := range logs {
		s.owners = append(s.owners, logOwner(id, head, s.extentsOf(head.Chain)))
	}
	return s, err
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
