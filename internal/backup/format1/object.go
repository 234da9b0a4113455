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

// object is a segment or a log, as the backup has it. This package says "offset" for both a segment's byte
// offsets and a log's record addresses.
type object struct {
	// Exactly one of segment and log is set.
	segment *recordsv1.SegmentHead
	log     *recordsv1.LogHead
	// origin is the first id that the head had. Labels name the object by this id, in their Owner field.
	origin uint64
	name   string
	// start is the first readable offset, and chainStart the offset at which the first extent starts.
	start, chainStart int64
	// extents is the chain, with its pages flattened.
	extents []*chain.Link
	tail    *recordsv1.Tail
	// tails is the number of the latest tail.
	tails int64
	// isNew is set if the backup lacks the object, which is then known only from labels.
	isNew bool
}

func segmentObject(id uint64, h *recordsv1.SegmentHead, extents []*chain.Link) *object {
	return &object{
		segment: h, origin: cmp.Or(h.Origin, id), name: h.Name,
		start: h.StartOffset, chainStart: h.ChainOffset, extents: extents, tail: h.Tail, tails: h.Tails,
	}
}

func logObject(id uint64, h *recordsv1.LogHead, extents []*chain.Link) *object {
	return &object{
		log: h, origin: cmp.Or(h.Origin, id), name: h.Name,
		start: h.FirstAddress, chainStart: h.ChainAddress, extents: extents, tail: h.Tail, tails: h.Tails,
	}
}

// objectFromLabels returns an object that was created after the backup, given the ledgers whose labels name
// it. Only the label in a ledger's first entry has the name and policy. If no such label is left, the name is
// empty, and the policy is guessed from the replicas.
func objectFromLabels(ledgers []placedLedger, nowUnixMs int64) *object {
	label := ledgers[0].label
	for _, l := range ledgers {
		if l.label.Name != "" {
			label = l.label
		}
	}
	copies := len(ledgers[0].replicas)
	policy := cmp.Or(label.Policy, &recordsv1.SegmentPolicy{
		Quorum: cluster.QuorumRecord(fencing.Quorum{Ensemble: copies, Write: copies, Ack: copies/2 + 1}),
		Pool:   ledgers[0].replicas[0].pool,
	})

	o := segmentObject(label.Owner, &recordsv1.SegmentHead{
		FormatVersion: cluster.Format1, Name: label.Name, Policy: policy, CreatedUnixMs: nowUnixMs,
	}, nil)
	if label.Log {
		o = logObject(label.Owner, &recordsv1.LogHead{
			FormatVersion: cluster.Format1, Name: label.Name, FirstAddress: 1, ChainAddress: 1, CreatedUnixMs: nowUnixMs,
			Quorum: policy.Quorum, Pool: policy.Pool, RolloverBytes: policy.RolloverBytes,
		}, nil)
	}
	o.isNew = true
	return o
}

// kind returns "segment" or "log". The same word is the key under which a ledger's custom metadata names the
// object.
func (o *object) kind() string {
	if o.log != nil {
		return ledgerref.LogTag
	}
	return ledgerref.SegmentTag
}

func (o *object) quorum() *recordsv1.Quorum {
	return cmp.Or(o.log.GetQuorum(), o.segment.GetPolicy().GetQuorum())
}

// era returns the era of the last restore that the object went through before the backup, or 0.
func (o *object) era() int64 {
	return cmp.Or(o.log.GetRestoration(), o.segment.GetRestoration()).GetEra()
}

func (o *object) pool() string { return cmp.Or(o.log.GetPool(), o.segment.GetPolicy().GetPool()) }

// describeRange words the offsets in [from, to) for the report.
func (o *object) describeRange(from, to int64) string {
	if o.log != nil {
		return fmt.Sprintf("records %d to %d", from, to-1)
	}
	return fmt.Sprintf("bytes %d to %d", from, to-1)
}

// restoredChain is an object's chain and offsets after the restore.
type restoredChain struct {
	start, chainStart, end int64
	chain                  []*chain.Link
	// tail is set if the backup's tail stays open, because the bookies that are present cannot tell where it
	// ends. It is recovered as usual once the others are back.
	tail *recordsv1.Tail
	// hasHoles is set if some range of the chain cannot be read.
	hasHoles bool
}

// head updates the object's head to the restored chain, and returns it. later has the ledgers that were made
// for the object since the backup. The caller must store the head under a new id, which invalidates every
// earlier handle.
func (o *object) head(now restoredChain, later []placedLedger, era int64) cluster.Record {
	restoration := &recordsv1.Restoration{Era: era, End: now.end}
	if h := o.log; h != nil {
		h.Name = o.name
		h.Origin = o.origin
		h.Restoration = restoration
		h.Tails = era
		h.Epoch = era
		h.ClaimToken = nil
		h.FirstAddress = now.start
		h.ChainAddress = now.chainStart
		h.Chain = now.chain
		h.Tail = now.tail
		return h
	}

	h := o.segment
	for _, l := range later {
		if cluster.EpochOf(l.label.Epoch).Compare(cluster.EpochOf(h.Epoch)) > 0 {
			h.Epoch = l.label.Epoch
		}
	}
	// If the segment has grown past the backup's chain, it was unsealed since, and the backup's table of receipts
	// lacks the later writes. Those count as forgotten, so that a retry of one fails and is not stored twice.
	if now.end > o.chainStart+chain.Length(o.extents) {
		h.Sealed = false
		h.Writers = &recordsv1.WriterTable{ForgottenBefore: now.end}
	}
	h.ExtentsSeen = h.ExtentsAdded
	// Keep the merger away from holes, which it would fail to read again and again.
	if now.hasHoles {
		h.MergedBefore = now.end
	}
	h.Name = o.name
	h.Origin = o.origin
	h.Restoration = restoration
	h.Tails = era
	h.CreateToken, h.ClaimToken = nil, nil
	h.StartOffset = now.start
	h.ChainOffset = now.chainStart
	h.Chain = now.chain
	h.Tail = now.tail
	return h
}
