package sim

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"sort"
	"strconv"
	"strings"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// history is the checker of one ledger. It knows all that was appended, and every step of the run is checked
// against it.
type history struct {
	world         *world
	id, identity  uint64
	path          string
	payloads      [][]byte
	record        *recordsv1.Ledger
	deleted       bool
	trimmedBefore int64
	// promised is the last entry that was acknowledged or shown to a reader. The ledger must never end before
	// it.
	promised int64
	// The entries from fencedFrom on were appended after a fence was complete, and must never be
	// acknowledged.
	fencedFrom int64
}

func (w *world) newHistory() *history {
	w.lastID++
	h := &history{world: w, id: w.lastID, identity: ^w.lastID, path: cluster.Ledgers.Path(w.lastID), promised: -1, fencedFrom: math.MaxInt64}
	w.ledgers[h.id] = h
	return h
}

func (h *history) ref() ledgerref.Ref { return ledgerref.Ref{ID: h.id, Identity: h.identity} }

// replicas returns the members of an entry's write set, according to a ledger's record.
func (w *world) replicas(record *recordsv1.Ledger, id int64) (members []protocol.Member) {
	after := sort.Search(len(record.Fragments), func(i int) bool { return record.Fragments[i].FirstEntry > id })
	for position, member := range record.Fragments[after-1].Ensemble {
		if w.quorum.WriteSet(id).Has(position) {
			members = append(members, protocol.MemberOf(member))
		}
	}
	return members
}

// isDurable requires that an ack quorum has synced an entry. A member whose disk is gone counts as having
// synced it.
func (h *history) isDurable(id int64) {
	w, copies := h.world, 0
	for _, member := range w.replicas(h.record, id) {
		b := w.bookie(member)
		if e, held := b.durable.entries(h.ref())[id]; held && bytes.Equal(e.Payload, h.payloads[id]) || b.member() != member {
			copies++
		}
	}
	if copies < w.quorum.Ack && !h.deleted {
		w.require(false, "entry %d of ledger %d is synced on %d of the bookies that its record names", id, h.id, copies)
	}
}

// isAccountedFor requires that repair can learn of every missing copy of an entry in a closed ledger: the
// record has a gap for the copy, or asks for an inspection.
func (h *history) isAccountedFor(id int64) {
	for _, member := range h.world.replicas(h.record, id) {
		b := h.world.bookie(member)
		gap, found := protocol.GapOf(h.record, member)
		_, held := b.durable.entries(h.ref())[id]
		known := found && id >= gap.First && (gap.End == 0 || id < gap.End)
		if !held && !known && b.member() == member && !h.record.NeedsInspection && !h.deleted {
			h.world.require(false, "%s lacks entry %d of ledger %d, and no gap says so", b.id, id, h.id)
		}
	}
}

func (h *history) promise(id int64) {
	h.promised = max(h.promised, id)
	if h.record.State == protocol.Closed && id > h.record.LastEntry {
		h.world.require(false, "entry %d of ledger %d was acknowledged or read, and the ledger is closed at %d", id, h.id, h.record.LastEntry)
	}
}

func (h *history) acknowledged(id int64) {
	h.world.log("entry %d of ledger %d is acknowledged", id, h.id)
	h.world.require(id < h.fencedFrom, "entry %d of ledger %d was appended after its fence, and acknowledged", id, h.id)
	h.promise(id)
	h.isDurable(id)
}

// endsAt checks the last entry that a writer's close or a recovery has reported.
func (h *history) endsAt(last int64) {
	h.world.require(h.record.State == protocol.Closed && h.record.LastEntry == last, "a client takes ledger %d for closed at %d", h.id, last)
}

func (h *history) recovered(record *recordsv1.Ledger, err error) {
	h.world.require(!errors.Is(err, protocol.ErrCorrupt) || h.world.wipes >= h.world.quorum.Ack, "recovery reports: %v", err)
	if err != nil {
		return
	}
	if h.fencedFrom = min(h.fencedFrom, int64(len(h.payloads))); record.State == protocol.Closed {
		h.endsAt(record.LastEntry)
	}
}

// stored is called with each change to the metadata store. It checks the changes of ledgers' records.
func (w *world) stored(op metadata.Op) {
	hex, isLedger := strings.CutPrefix(op.Path, string(cluster.Ledgers))
	if !isLedger || w.outOfDate {
		w.log("%s is %s", op.Path, [...]string{"created", "set", "deleted"}[op.Kind-metadata.OpCreate])
		return
	}
	id, _ := strconv.ParseUint(strings.ReplaceAll(hex, "/", ""), 16, 64)
	h, record := w.ledgers[id], &recordsv1.Ledger{}
	if op.Kind == metadata.OpDelete {
		w.log("ledger %d is deleted", id)
		h.deleted = true
		return
	}
	w.require(cluster.Decode(op.Data, record) == nil, "ledger %d has an unreadable record", id)
	w.log("ledger %d is %v", id, summary{record})
	before := h.record
	h.record = record
	w.require(record.State >= before.GetState(), "ledger %d was reopened", id)
	w.require(before.GetState() != protocol.Closed || before.LastEntry == record.LastEntry, "the end of ledger %d has moved", id)
	if before != nil && len(record.Fragments) > len(before.Fragments) {
		w.reach("an ensemble change, published in " + record.State.String())
	}
	if record.State == protocol.Closed {
		h.checkClosed()
	}
}

func (h *history) checkClosed() {
	if h.record.LastEntry > h.promised {
		h.world.reach("an unacknowledged entry that recovery keeps")
	}
	h.promise(h.promised)
	var length int64
	for id := range h.record.LastEntry + 1 {
		h.isDurable(id)
		h.isAccountedFor(id)
		length += int64(len(h.payloads[id]))
	}
	h.world.require(h.record.Length == length, "ledger %d has %d bytes, and its record says %d", h.id, length, h.record.Length)
}

type summary struct{ record *recordsv1.Ledger }

func (s summary) String() string {
	text := strings.TrimPrefix(s.record.State.String(), "LEDGER_STATE_")
	if s.record.State == protocol.Closed {
		text += fmt.Sprint(" at ", s.record.LastEntry)
	}
	for _, fragment := range s.record.Fragments {
		text += fmt.Sprintf(", from %d on %v", fragment.FirstEntry, protocol.Ensemble(fragment))
	}
	return text
}
