package sim

import (
	"bytes"
	"maps"
	"math/bits"
	"slices"
	"strings"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// change is one journalled transaction, or the transaction that founded or restored the cluster.
type change struct {
	number int
	parent *change
	// transaction is the change's number in the store. After a rollback, the store uses such numbers again.
	transaction int
	// records is every journalled record as the change left it.
	records map[string][]byte
	// markers has the data of the change's markers, which the journal's bookies must store.
	markers [][]byte
	// serving is set if the cluster had a journal and served clients.
	serving bool
}

// includes reports whether c is the change earlier, or descends from it.
func (c *change) includes(earlier *change) bool {
	for c != nil && c.number > earlier.number {
		c = c.parent
	}
	return c == earlier
}

// lineage is the checker of the metadata. It keeps every change that was ever made, as a tree in which each
// rollback begins a branch.
type lineage struct {
	world   *world
	changes []*change
	// latest is the change whose state the store has now. It is nil after a wipe.
	latest *change
	// acknowledged is the latest change that any caller was told of. Neither it nor its ancestors may be
	// lost.
	acknowledged *change
	// copies has, for the data of each marker, a bit for each bookie that has synced it.
	copies map[string]uint
}

// add records a transaction that the store has just applied to the given records.
func (l *lineage) add(before map[string][]byte, ops []metadata.Op) {
	c := &change{number: len(l.changes), parent: l.latest, transaction: l.world.store.transactions, records: map[string][]byte{}}
	maps.Copy(c.records, before)
	for _, op := range ops {
		switch {
		case op.Sequential:
			c.markers = append(c.markers, op.Data)
		case op.Kind == metadata.OpCheck || !journal.IsJournalled(op.Path):
		case op.Kind == metadata.OpDelete:
			delete(c.records, op.Path)
		default:
			c.records[op.Path] = op.Data
		}
	}
	record := l.world.clusterRecord()
	c.serving = record.Journal.GetSnapshotGeneration() > 0 && !record.Restoring
	l.changes = append(l.changes, c)
	l.latest = c
	l.world.log("that is change #%d", c.number)
}

// madeBy returns the change that a transaction of the store made, or nil if the transaction was not
// journalled.
func (l *lineage) madeBy(transaction int) *change {
	for c := l.latest; c != nil; c = c.parent {
		if c.transaction == transaction {
			return c
		}
	}
	return nil
}

func (l *lineage) synced(b *bookie, request *bookiev1.StoreJournalRequest) {
	for i := 0; !request.Snapshot && i < len(request.Entries); i++ {
		// The sender has added the previous token to the marker's data, so take it out again.
		entry := &recordsv1.JournalEntry{}
		l.world.require(cluster.Decode(request.Entries[i].Data, entry) == nil, "%s got an unreadable entry", b.id)
		entry.PreviousToken = 0
		l.copies[string(cluster.Encode(entry))] |= 1 << b.index
	}
}

// acknowledge requires that a change, and each before it, has been synced on two bookies. It ignores nil.
func (l *lineage) acknowledge(c *change) {
	if c == nil || l.acknowledged.includes(c) {
		return
	}
	w := l.world
	w.require(c.includes(l.acknowledged), "change #%d is acknowledged, and was made without the acknowledged #%d", c.number, l.acknowledged.number)
	w.require(l.latest.includes(c), "change #%d is acknowledged after a rollback has undone it", c.number)
	for earlier := c; w.violation == "" && earlier != l.acknowledged; earlier = earlier.parent {
		for _, marker := range earlier.markers {
			copies := bits.OnesCount(l.copies[string(marker)])
			w.require(copies >= 2, "change #%d is acknowledged, and #%d is synced on %d bookies", c.number, earlier.number, copies)
		}
	}
	l.acknowledged = c
}

// requireWhole checks the result of a replay. The records must be exactly as some change left them, and that
// change must include every acknowledged one.
func (l *lineage) requireWhole(records map[string][]byte) {
	found := -1
	for _, c := range l.changes {
		if maps.EqualFunc(c.records, records, bytes.Equal) {
			if c.includes(l.acknowledged) {
				return
			}
			found = c.number
		}
	}
	l.world.require(found >= 0, "the replay gives records that the metadata never had together")
	l.world.require(found < 0, "the replay ends at change #%d, without the acknowledged #%d", found, l.acknowledged.number)
}

func isHead(path string) bool {
	return strings.HasPrefix(path, string(cluster.Segments)+"/") || strings.HasPrefix(path, string(cluster.Logs)+"/")
}

// headsAreAcknowledged reports whether no rollback can undo what the store says of segments and logs.
func (l *lineage) headsAreAcknowledged() bool {
	heads := func(c *change) map[string][]byte {
		records := maps.Clone(c.records)
		maps.DeleteFunc(records, func(path string, _ []byte) bool { return !isHead(path) })
		return records
	}
	return l.latest != nil && maps.EqualFunc(heads(l.latest), heads(l.acknowledged), bytes.Equal)
}

// head is what the heads of segments and logs have in common. start counts units (see unitBytes).
type head struct {
	epoch fencing.Epoch
	start int64
}

// head returns nil if the segment or log does not exist.
func (c *change) head() *head {
	for path, data := range c.records {
		segment, log := &recordsv1.SegmentHead{}, &recordsv1.LogHead{}
		if _, ok := cluster.Segments.ID(path); ok && cluster.Decode(data, segment) == nil && segment.Name == name {
			return &head{cluster.EpochOf(segment.Epoch), segment.StartOffset / unitBytes}
		}
		if _, ok := cluster.Logs.ID(path); ok && cluster.Decode(data, log) == nil {
			return &head{fencing.Epoch{Number: log.Epoch}, log.FirstAddress - 1}
		}
	}
	return nil
}

// confirmed is called when a client has been told of a change to its segment or log, such as a new epoch. It
// finds the first change whose head shows that, and counts it as acknowledged.
func (t *tier) confirmed(what string, shows func(*head) bool) {
	l := t.lineage
	if l == nil {
		return
	}
	candidates := []*change{l.acknowledged}
	for c := l.latest; c != nil && c.number > l.acknowledged.number; c = c.parent {
		candidates = slices.Insert(candidates, 1, c)
	}
	first := slices.IndexFunc(candidates, func(c *change) bool {
		h := c.head()
		// Unless this run deletes the segment or log, a missing head only means that it has not been created
		// yet.
		return (h != nil || t.deletes) && shows(h)
	})
	if t.require(first >= 0, "a client is told of %s, which the metadata lacks", what); first >= 0 {
		l.acknowledge(candidates[first])
	}
}

// follow resets the ledgers' histories to their records as change c left them.
func (w *world) follow(c *change) {
	for id, h := range w.ledgers {
		_, h.deleted = c.records[cluster.DeletedLedgers.Path(id)]
		if record := (&recordsv1.Ledger{}); cluster.Decode(c.records[h.path], record) == nil {
			h.record = record
		} else if !h.deleted {
			h.record = nil
		}
	}
}
