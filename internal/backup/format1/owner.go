package format1

import (
	"cmp"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// owner is a segment or a log. Its offsets are addresses in a log.
type owner struct {
	// One of these is set.
	segment *recordsv1.SegmentHead
	log     *recordsv1.LogHead
	// origin is the id by which its ledgers' labels name it.
	origin            uint64
	name              string
	start, chainStart int64
	extents           []*chain.Link
	tail              *recordsv1.Tail
	tails             int64
	// isNew is set if only its ledgers tell of it.
	isNew bool
}

func segmentOwner(id uint64, h *recordsv1.SegmentHead, extents []*chain.Link) *owner {
	return &owner{
		segment: h, origin: cmp.Or(h.Origin, id), name: h.Name, start: h.StartOffset, chainStart: h.ChainOffset, extents: extents, tail: h.Tail, tails: h.Tails,
	}
}

func logOwner(id uint64, h *recordsv1.LogHead, extents []*chain.Link) *owner {
	return &owner{
		log: h, origin: cmp.Or(h.Origin, id), name: h.Name, start: h.FirstAddress, chainStart: h.ChainAddress, extents: extents, tail: h.Tail, tails: h.Tails,
	}
}

// newOwner is one that was made after the backup. Only a ledger's first entry has its name and policy.
func newOwner(ledgers []placed, nowUnixMs int64) *owner {
	label := ledgers[0].label
	for _, l := range ledgers {
		if l.label.Name != "" {
			label = l.label
		}
	}
	copies := len(ledgers[0].holders)
	policy := cmp.Or(label.Policy, &recordsv1.SegmentPolicy{
		Quorum: cluster.QuorumRecord(fencing.Quorum{Ensemble: copies, Write: copies, Ack: copies/2 + 1}), Pool: ledgers[0].holders[0].pool,
	})
	o := segmentOwner(label.Owner, &recordsv1.SegmentHead{FormatVersion: cluster.FormatVersion, Name: label.Name, Policy: policy, CreatedUnixMs: nowUnixMs}, nil)
	if label.Log {
		o = logOwner(label.Owner, &recordsv1.LogHead{
			FormatVersion: cluster.FormatVersion, Name: label.Name, FirstAddress: 1, ChainAddress: 1, CreatedUnixMs: nowUnixMs,
			Quorum: policy.Quorum, Pool: policy.Pool, RolloverBytes: policy.RolloverBytes,
		}, nil)
	}
	o.isNew = true
	return o
}

// kind is also the tag of its ledgers.
func (o *owner) kind() string {
	if o.log != nil {
		return ledgerref.LogTag
	}
	return ledgerref.SegmentTag
}

func (o *owner) quorum() *recordsv1.Quorum {
	return cmp.Or(o.log.GetQuorum(), o.segment.GetPolicy().GetQuorum())
}

// era is that of its head in the backup.
func (o *owner) era() int64 {
	return cmp.Or(o.log.GetRestoration(), o.segment.GetRestoration()).GetEra()
}

func (o *owner) pool() string { return cmp.Or(o.log.GetPool(), o.segment.GetPolicy().GetPool()) }

// span words a range of offsets.
func (o *owner) span(from, to int64) string {
	if o.log != nil {
		return fmt.Sprintf("records %d to %d", from, to-1)
	}
	return fmt.Sprintf("bytes %d to %d", from, to-1)
}

// restored is what an owner has come to.
type restored struct {
	start, chainStart, end int64
	chain                  []*chain.Link
	// tail is set if no bookie can tell where it ends. It is recovered as usual once they are back.
	tail     *recordsv1.Tail
	hasHoles bool
}

// head is to be stored under a fresh id, which ends every handle from before.
func (o *owner) head(now restored, later []placed, era int64) cluster.Record {
	restoration := &recordsv1.Restoration{Era: era, End: now.end}
	if h := o.log; h != nil {
		h.Name, h.Origin, h.Restoration, h.Tails, h.Epoch, h.ClaimToken = o.name, o.origin, restoration, era, era, nil
		h.FirstAddress, h.ChainAddress, h.Chain, h.Tail = now.start, now.chainStart, now.chain, now.tail
		return h
	}
	h := o.segment
	for _, l := range later {
		if cluster.EpochOf(l.label.Epoch).Compare(cluster.EpochOf(h.Epoch)) > 0 {
			h.Epoch = l.label.Epoch
		}
	}
	if now.end > o.chainStart+chain.Length(o.extents) {
		h.Sealed, h.Writers = false, &recordsv1.WriterTable{ForgottenBefore: now.end}
	}
	// The merger would fail at a hole for ever.
	if h.ExtentsSeen = h.ExtentsAdded; now.hasHoles {
		h.MergedBefore = now.end
	}
	h.Name, h.Origin, h.Restoration, h.Tails, h.CreateToken, h.ClaimToken = o.name, o.origin, restoration, era, nil, nil
	h.StartOffset, h.ChainOffset, h.Chain, h.Tail = now.start, now.chainStart, now.chain, now.tail
	return h
}
