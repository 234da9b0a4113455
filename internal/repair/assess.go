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

// Health is the state of a ledger or fragment, as far as the ledger's record and a View show it.
type Health struct {
	// UnderReplicated means that a member has a gap, is down or has lost its disk. Assess also sets it for
	// every ledger that is Unrecoverable.
	UnderReplicated bool
	// Unrecoverable means that some entries may have no copy on a running bookie, or that the ledger is not
	// closed and too few of its bookies run to recover it.
	Unrecoverable bool
	// BadlyPlaced means that a member is outside the ledger's pool, or that a spare would spread a write set
	// over more racks.
	BadlyPlaced bool
	// copies is the number of copies that every entry is sure to have on running bookies.
	copies int
}

// Assess returns a ledger's health. The copies on a bookie that is down count as missing at once, without the
// repair delay.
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

// assessFragment returns the health of one fragment, which is given as the shares of all its slots.
func (v View) assessFragment(record *recordsv1.Ledger, fragment []protocol.Share) Health {
	quorum := cluster.QuorumOf(record.Quorum)
	h := Health{copies: quorum.Write}

	var (
		readable fencing.Slots // a running bookie has the member's disk
		complete fencing.Slots // readable, and without a gap in this fragment
		down     fencing.Slots // the bookie does not answer, but may return with its disk
	)
	for _, share := range fragment {
		slot := fencing.Slot(share.Slot)
		if v.hasEntriesOf(share.Member) {
			readable |= slot
			if gap, found := protocol.GapOf(record, share.Member); !found || share.InGap(gap).IsEmpty() {
				complete |= slot
			}
		} else if !v.isDiskGone(share.Member) {
			down |= slot
		}
		h.BadlyPlaced = h.BadlyPlaced || v.isMisplaced(record, share)
		h.UnderReplicated = h.UnderReplicated || v.isDiskGone(share.Member) || !complete.Has(share.Slot)
	}

	// All shares of a fragment span the same entries. Write sets repeat after as many entries as the ensemble
	// has members, so the first entries stand for all.
	span := fragment[0]
	for i := range min(int64(quorum.Ensemble), span.Last-span.First+1) {
		writeSet := quorum.WriteSet(span.First + i)
		h.copies = min(h.copies, (writeSet & complete).Len())
		noneReadable := writeSet&readable == 0
		onlyCopyMayBeDown := writeSet&complete == 0 && writeSet&down != 0
		h.Unrecoverable = h.Unrecoverable || noneReadable || onlyCopyMayBeDown
	}
	cannotBeFenced := span.Growing && !quorum.Covered(readable)
	h.Unrecoverable = h.Unrecoverable || cannotBeFenced
	return h
}

// layout returns the rack of each slot in a share's fragment.
func (v View) layout(record *recordsv1.Ledger, share protocol.Share) placement.Layout {
	layout := placement.NewLayout(cluster.QuorumOf(record.Quorum))
	for position, member := range record.Fragments[share.Fragment].Ensemble {
		if b := v[member.BookieId]; b != nil {
			layout.Racks[position] = b.Rack
		}
	}
	return layout
}

// spares yields the bookies that could join a share's ensemble: the writable bookies of the ledger's pool that
// are not in the ensemble yet.
func (v View) spares(record *recordsv1.Ledger, share protocol.Share) iter.Seq[*Bookie] {
	return func(yield func(*Bookie) bool) {
		ensemble := record.Fragments[share.Fragment].Ensemble
		for id, b := range v {
			hasID := func(member *recordsv1.Member) bool { return member.BookieId == id }
			if !b.IsWritable() || b.Pool != record.Pool || slices.ContainsFunc(ensemble, hasID) {
				continue
			}
			if !yield(b) {
				return
			}
		}
	}
}

// isMisplaced reports whether a share should move: a spare would spread its write sets over more racks, or its
// bookie is outside the ledger's pool.
func (v View) isMisplaced(record *recordsv1.Ledger, share protocol.Share) bool {
	current := v[share.Member.ID]
	if current == nil || share.IsEmpty() {
		return false
	}
	layout := v.layout(record, share)
	if layout.IsCrowded(share.Slot) {
		for spare := range v.spares(record, share) {
			if spare.Rack != current.Rack && layout.Improves(share.Slot, spare.Rack) {
				return true
			}
		}
	}
	return current.Pool != record.Pool
}

// spare picks the spare to move a share to, by rack and then at random, weighted by free space. The random
// numbers are seeded with the ledger's and the bookie's ids, so that an interrupted copy tends to resume on
// the same bookie.
func (v View) spare(record *recordsv1.Ledger, share protocol.Share) (*Bookie, bool) {
	spares := slices.Collect(v.spares(record, share))
	if len(spares) == 0 {
		return nil, false
	}

	freeBytes := func(b *Bookie) uint64 { return b.Probe.FreeBytes }
	random := func(b *Bookie) float64 {
		return rand.New(rand.NewPCG(record.Id, uint64(crc32.ChecksumIEEE([]byte(b.Id))))).Float64()
	}
	placement.Shuffle(spares, freeBytes, random)

	racks := make([]string, len(spares))
	for i, b := range spares {
		racks[i] = b.Rack
	}
	chosen := v.layout(record, share).Fill([]int{share.Slot}, racks)
	return spares[chosen[0]], true
}

// replacement picks the bookie to move a share to. A bookie that has lost its disk and runs on a new one gets
// its own share back, if it is writable and in the ledger's pool. Any other share goes to a spare.
func (v View) replacement(record *recordsv1.Ledger, share protocol.Share) (*Bookie, bool) {
	if same := v[share.Member.ID]; v.isDiskGone(share.Member) && same.IsWritable() && same.Pool == record.Pool {
		return same, true
	}
	return v.spare(record, share)
}

// step is one piece of a ledger's repair. It either moves a share to another bookie or, if the field to is nil,
// fills a gap.
type step struct {
	share protocol.Share
	to    *Bookie
	gap   protocol.Gap
}

// steps lists what a worker can do for a ledger now: first the gaps to fill, and then the shares to move. With
// rebalance, misplaced shares move too.
func (v View) steps(record *recordsv1.Ledger, rebalance bool) (steps []step) {
	shares := protocol.Shares(record)
	for _, stored := range record.Gaps {
		gap, _ := protocol.GapOf(record, protocol.MemberOf(stored.Member))
		fillable := v.isRunning(gap.Member) && !v.mustBeReplaced(gap.Member)
		// A gap that touches no share, as after its member was replaced, only has to be removed from the
		// record.
		if gap.CanBeFilled(record) && (fillable || len(sharesInGap(shares, gap)) == 0) {
			steps = append(steps, step{gap: gap})
		}
	}

	for _, share := range shares {
		// The last fragment of an unclosed ledger is left to its writer or to recovery; see protocol.Replace.
		if !share.Growing && (v.mustBeReplaced(share.Member) || rebalance && v.isMisplaced(record, share)) {
			if to, found := v.replacement(record, share); found {
				steps = append(steps, step{share: share, to: to})
			}
		}
	}
	return steps
}

// sharesInGap returns the shares that a gap touches.
func sharesInGap(shares []protocol.Share, gap protocol.Gap) []protocol.Share {
	return slices.DeleteFunc(slices.Clone(shares), func(s protocol.Share) bool { return s.InGap(gap).IsEmpty() })
}

// needsWriter reports whether the repair of an open ledger has to wait for its writer. Only the writer can
// replace a member of the last fragment, or give a gap an end so that it can be filled. leave lists the
// members that the writer should replace.
func (v View) needsWriter(record *recordsv1.Ledger) (leave []protocol.Member, needed bool) {
	for _, share := range protocol.Shares(record) {
		gap, found := protocol.GapOf(record, share.Member)
		runsWithGap := found && v.isRunning(share.Member) && !share.InGap(gap).IsEmpty()
		writable := v[share.Member.ID].IsWritable()
		if share.Growing && (v.mustBeReplaced(share.Member) || runsWithGap && !writable) {
			if _, replaceable := v.replacement(record, share); replaceable {
				leave = append(leave, share.Member)
			}
		}
		if runsWithGap && writable && !gap.CanBeFilled(record) {
			needed = true
		}
	}
	return leave, needed || len(leave) > 0
}
