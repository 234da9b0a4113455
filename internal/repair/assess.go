package repair

import (
	"hash/crc32"
	"iter"
	"math/rand/v2"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// Health is what a ledger's record says of it, given the bookies as they are.
type Health struct {
	UnderReplicated, Unrecoverable, BadlyPlaced bool
	// copies is the fewest that any entry is sure to have on running bookies.
	copies int
}

// Assess counts a bookie that is down as missing at once, whatever the repair delay.
func (v View) Assess(record *recordsv1.Ledger) Health {
	quorum := cluster.QuorumOf(record.Quorum)
	h := Health{copies: quorum.Write, Unrecoverable: record.HasLostEntries}
	for fragment := range slices.Chunk(protocol.Shares(record), quorum.Ensemble) {
		part := v.assessFragment(record, fragment)
		h.UnderReplicated = h.UnderReplicated || part.UnderReplicated
		h.Unrecoverable = h.Unrecoverable || part.Unrecoverable
		h.BadlyPlaced = h.BadlyPlaced || part.BadlyPlaced
		h.copies = min(h.copies, part.copies)
	}
	h.UnderReplicated = h.UnderReplicated || h.Unrecoverable
	return h
}

// assessFragment takes the shares of one fragment.
func (v View) assessFragment(record *recordsv1.Ledger, fragment []protocol.Share) Health {
	quorum := cluster.QuorumOf(record.Quorum)
	h := Health{copies: quorum.Write}
	var present, whole, down fencing.Slots
	for _, share := range fragment {
		if gap, found := protocol.GapOf(record, share.Member); v.isHeld(share.Member) {
			if present |= fencing.Slot(share.Slot); !found || share.In(gap).IsEmpty() {
				whole |= fencing.Slot(share.Slot)
			}
		} else if !v.isGone(share.Member) {
			down |= fencing.Slot(share.Slot)
		}
		h.BadlyPlaced = h.BadlyPlaced || v.isMisplaced(record, share)
		h.UnderReplicated = h.UnderReplicated || v.isGone(share.Member) || !whole.Has(share.Slot)
	}
	span := fragment[0]
	for i := range min(int64(quorum.Ensemble), span.Last-span.First+1) {
		writeSet := quorum.WriteSet(span.First + i)
		h.copies = min(h.copies, (writeSet & whole).Len())
		h.Unrecoverable = h.Unrecoverable || writeSet&present == 0 || writeSet&whole == 0 && writeSet&down != 0
	}
	h.Unrecoverable = h.Unrecoverable || span.Growing && !quorum.Covered(present)
	return h
}

func (v View) layout(record *recordsv1.Ledger, share protocol.Share) placement.Layout {
	layout := placement.NewLayout(cluster.QuorumOf(record.Quorum))
	for position, member := range record.Fragments[share.Fragment].Ensemble {
		if b := v[member.BookieId]; b != nil {
			layout.Racks[position] = b.Rack
		}
	}
	return layout
}

// spares yields the bookies that could join a share's ensemble.
func (v View) spares(record *recordsv1.Ledger, share protocol.Share) iter.Seq[*Bookie] {
	return func(yield func(*Bookie) bool) {
		for id, b := range v {
			isIt := func(member *recordsv1.Member) bool { return member.BookieId == id }
			if b.IsWritable() && b.Pool == record.Pool && !slices.ContainsFunc(record.Fragments[share.Fragment].Ensemble, isIt) && !yield(b) {
				return
			}
		}
	}
}

func (v View) isMisplaced(record *recordsv1.Ledger, share protocol.Share) bool {
	holder := v[share.Member.ID]
	if holder == nil || share.IsEmpty() {
		return false
	}
	layout := v.layout(record, share)
	if layout.IsCrowded(share.Slot) {
		for spare := range v.spares(record, share) {
			if spare.Rack != holder.Rack && layout.Improves(share.Slot, spare.Rack) {
				return true
			}
		}
	}
	return holder.Pool != record.Pool
}

// spare makes the same choice each time, so that a copy that was cut short goes on.
func (v View) spare(record *recordsv1.Ledger, share protocol.Share) (*Bookie, bool) {
	spares := slices.Collect(v.spares(record, share))
	if len(spares) == 0 {
		return nil, false
	}
	placement.Shuffle(spares, func(b *Bookie) uint64 { return b.Probe.FreeBytes }, func(b *Bookie) float64 {
		return rand.New(rand.NewPCG(record.Id, uint64(crc32.ChecksumIEEE([]byte(b.Id))))).Float64()
	})
	racks := make([]string, len(spares))
	for i, b := range spares {
		racks[i] = b.Rack
	}
	return spares[v.layout(record, share).Fill([]int{share.Slot}, racks)[0]], true
}

// successor prefers the new disk of a bookie that has lost its old one.
func (v View) successor(record *recordsv1.Ledger, share protocol.Share) (*Bookie, bool) {
	if heir := v[share.Member.ID]; v.isGone(share.Member) && heir.IsWritable() && heir.Pool == record.Pool {
		return heir, true
	}
	return v.spare(record, share)
}

// step is one thing for a worker to do: to move a share to another bookie, or else to fill a gap.
type step struct {
	share protocol.Share
	to    *Bookie
	gap   protocol.Gap
}

// steps lists what can be done for a ledger now.
func (v View) steps(record *recordsv1.Ledger, rebalance bool) (steps []step) {
	shares := protocol.Shares(record)
	for _, stored := range record.Gaps {
		gap, _ := protocol.GapOf(record, protocol.MemberOf(stored.Member))
		if fillable := v.isPresent(gap.Member) && !v.mustGo(gap.Member); gap.IsSettled(record) && (fillable || len(partsIn(shares, gap)) == 0) {
			steps = append(steps, step{gap: gap})
		}
	}
	for _, share := range shares {
		if !share.Growing && (v.mustGo(share.Member) || rebalance && v.isMisplaced(record, share)) {
			if to, found := v.successor(record, share); found {
				steps = append(steps, step{share: share, to: to})
			}
		}
	}
	return steps
}

// partsIn returns the shares that a gap touches.
func partsIn(shares []protocol.Share, gap protocol.Gap) []protocol.Share {
	return slices.DeleteFunc(slices.Clone(shares), func(s protocol.Share) bool { return s.In(gap).IsEmpty() })
}

// needOfWriter says whether an open ledger's repair waits for its writer, and which members that should leave.
func (v View) needOfWriter(record *recordsv1.Ledger) (leave []protocol.Member, needed bool) {
	for _, share := range protocol.Shares(record) {
		gap, found := protocol.GapOf(record, share.Member)
		found = found && v.isPresent(share.Member) && !share.In(gap).IsEmpty()
		writable := v[share.Member.ID].IsWritable()
		if share.Growing && (v.mustGo(share.Member) || found && !writable) {
			if _, replaceable := v.successor(record, share); replaceable {
				leave = append(leave, share.Member)
			}
		}
		needed = needed || found && writable && !gap.IsSettled(record)
	}
	return leave, needed || len(leave) > 0
}
